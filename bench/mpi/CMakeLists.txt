add_executable(mpi_bench mpi_bench.cpp)
target_include_directories(mpi_bench PRIVATE ${root})
target_link_libraries(mpi_bench PRIVATE nearside::mpi Threads::Threads)
