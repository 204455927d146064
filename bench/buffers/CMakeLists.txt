add_executable(buffers_bench buffers_bench.cpp)
target_link_libraries(buffers_bench PRIVATE nearside CUDA::cudart_static benchmark::benchmark)
