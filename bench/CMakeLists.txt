find_package(benchmark REQUIRED)

foreach(program IN ITEMS durable_bench live_bench)
  add_executable(${program} ${program}.cpp)
  target_include_directories(${program} PRIVATE ${PROJECT_SOURCE_DIR})
  target_link_libraries(${program} PRIVATE nearside benchmark::benchmark)
endforeach()

add_subdirectory(cpu)
if(NEARSIDE_CUDA)
  add_subdirectory(resources)
  add_subdirectory(buffers)
  add_subdirectory(gpu)
endif()
