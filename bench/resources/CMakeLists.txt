add_executable(resources_bench resources_bench.cpp empty_kernel.cu)
target_link_libraries(resources_bench PRIVATE nearside_resources CUDA::cudart_static benchmark::benchmark)
