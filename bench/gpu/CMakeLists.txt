add_executable(kernels_bench kernels_bench.cpp)
target_link_libraries(kernels_bench PRIVATE nearside_cpu nearside_gpu benchmark::benchmark CUDA::cudart_static CUDA::cublas)

foreach(program IN ITEMS lists_bench search_bench shards_bench)
  add_executable(${program} ${program}.cpp)
  target_include_directories(${program} PRIVATE ${PROJECT_SOURCE_DIR})
  target_link_libraries(${program} PRIVATE nearside benchmark::benchmark)
endforeach()
