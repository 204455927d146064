add_library(nearside_core STATIC
  accounts.cpp
  batch.cpp
  batcher.cpp
  dispatcher.cpp
  factory.cpp
  filter.cpp
  flat.cpp
  id_list.cpp
  id_map.cpp
  id_table.cpp
  index.cpp
  parallel.cpp
  range_search.cpp
  row_math.cpp
  rw_lock.cpp
  selector.cpp
  threads.cpp
  waiting.cpp
)
target_include_directories(nearside_core PUBLIC ${PROJECT_SOURCE_DIR})
target_link_libraries(nearside_core PUBLIC Threads::Threads)
