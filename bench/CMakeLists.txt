find_package(benchmark REQUIRED)

add_subdirectory(cpu)
if(NEARSIDE_CUDA)
  add_subdirectory(resources)
  add_subdirectory(buffers)
  add_subdirectory(gpu)
endif()
