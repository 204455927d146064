add_library(nearside_core STATIC
  accounts.cpp
  batch.cpp
  batcher.cpp
  coding.cpp
  dispatcher.cpp
  engine.cpp
  factory.cpp
  filter.cpp
  flat.cpp
  id_column.cpp
  id_list.cpp
  id_map.cpp
  id_table.cpp
  index.cpp
  ivf.cpp
  kmeans.cpp
  list_store.cpp
  list_table.cpp
  page_pool.cpp
  parallel.cpp
  pre_transform.cpp
  range_search.cpp
  refined.cpp
  row_math.cpp
  rw_lock.cpp
  selector.cpp
  source.cpp
  threads.cpp
  transform.cpp
  tuner.cpp
  waiting.cpp
)
target_include_directories(nearside_core PUBLIC ${PROJECT_SOURCE_DIR})
target_link_libraries(nearside_core PUBLIC Threads::Threads)
