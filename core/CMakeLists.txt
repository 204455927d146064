add_library(nearside_core STATIC
  accounts.cpp
  parallel.cpp
)
target_include_directories(nearside_core PUBLIC ${PROJECT_SOURCE_DIR})
target_link_libraries(nearside_core PUBLIC Threads::Threads)
