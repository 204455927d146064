add_library(nearside_core STATIC
  accounts.cpp
  batch.cpp
  batcher.cpp
  coding.cpp
  dispatcher.cpp
  engine.cpp
  factory.cpp
  files/input.cpp
  files/output.cpp
  files/read_index.cpp
  files/tags.cpp
  files/transforms.cpp
  files/write_index.cpp
  filter.cpp
  flat.cpp
  graph.cpp
  graph_walk.cpp
  hnsw.cpp
  id_column.cpp
  id_list.cpp
  id_map.cpp
  id_table.cpp
  index.cpp
  ivf.cpp
  kmeans.cpp
  list_store.cpp
  list_table.cpp
  lsh.cpp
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
  transform_training.cpp
  tuner.cpp
  waiting.cpp
)
target_include_directories(nearside_core PUBLIC ${PROJECT_SOURCE_DIR})
target_link_libraries(nearside_core PUBLIC Threads::Threads)
set_source_files_properties(dispatcher.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)  # Or GCC warns of its local types.
