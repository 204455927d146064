file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
add_library(nearside_core STATIC ${sources})
target_include_directories(nearside_core PUBLIC ${PROJECT_SOURCE_DIR})
target_link_libraries(nearside_core PUBLIC Threads::Threads)
# Or GCC warns of its local types.
set_source_files_properties(serving/dispatcher.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
