add_executable(buffers_bench buffers_bench.cpp)
target_include_directories(buffers_bench PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(buffers_bench PRIVATE nearside CUDA::cudart_static benchmark::benchmark)
