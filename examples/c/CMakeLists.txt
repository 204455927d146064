# A project of its own, for an installed Nearside: cmake -B build -DCMAKE_PREFIX_PATH=PREFIX && cmake --build build
cmake_minimum_required(VERSION 3.22)
project(nearest LANGUAGES C)

find_package(nearside 0.1 REQUIRED)

add_executable(nearest nearest.c)
target_link_libraries(nearest PRIVATE nearside::nearside)
