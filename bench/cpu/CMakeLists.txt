set(BLA_VENDOR OpenBLAS)
find_package(BLAS REQUIRED)

add_executable(cpu_bench kernels_bench.cpp)
target_link_libraries(cpu_bench PRIVATE nearside_cpu benchmark::benchmark BLAS::BLAS)
