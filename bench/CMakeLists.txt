find_package(benchmark REQUIRED)

add_executable(live_bench live_bench.cpp)
target_include_directories(live_bench PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(live_bench PRIVATE nearside benchmark::benchmark)

add_subdirectory(cpu)
if(NEARSIDE_CUDA)
  add_subdirectory(resources)
  add_subdirectory(buffers)
  add_subdirectory(gpu)
endif()
