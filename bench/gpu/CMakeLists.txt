add_executable(kernels_bench kernels_bench.cpp)
target_link_libraries(kernels_bench PRIVATE nearside_gpu benchmark::benchmark CUDA::cudart_static CUDA::cublas)

add_executable(search_bench search_bench.cpp)
target_include_directories(search_bench PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(search_bench PRIVATE nearside benchmark::benchmark)
