add_executable(images_bench images_bench.cpp)
target_include_directories(images_bench PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(images_bench PRIVATE nearside CUDA::cudart_static benchmark::benchmark)
