# Also a project of its own, for an installed Nearside: cmake -B build -DCMAKE_PREFIX_PATH=PREFIX && cmake --build build
cmake_minimum_required(VERSION 3.22)
if(NOT TARGET nearside::mpi)
  project(sharded_search LANGUAGES C)
  find_package(nearside_mpi 0.1 REQUIRED)
endif()

add_executable(sharded_search sharded_search.c)
target_link_libraries(sharded_search PRIVATE nearside::mpi)
