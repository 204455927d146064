add_library(nearside_resources STATIC
  block_cache.cpp
  caller_streams.cpp
  device.cpp
  device_memory.cpp
  fork.cpp
  lane.cpp
  lane_pool.cpp
  lease.cpp
  loans.cpp
  memory.cpp
  resources.cpp
  ring.cpp
  scratch.cpp
  stack.cpp
)
target_link_libraries(nearside_resources PUBLIC nearside_core)

if(NEARSIDE_CUDA)
  target_sources(nearside_resources PRIVATE cublas.cpp cuda_interop.cpp with_cuda.cpp)
  target_link_libraries(nearside_resources PRIVATE CUDA::cudart_static ${CMAKE_DL_LIBS})
  set_source_files_properties(cublas.cpp PROPERTIES
    COMPILE_DEFINITIONS "NEARSIDE_TOOLKIT_LIBRARIES=\"${CUDAToolkit_LIBRARY_DIR}\"")
  list(TRANSFORM CMAKE_CUDA_ARCHITECTURES REPLACE "^([0-9]+[a-z]?)-virtual$" "compute_\\1" OUTPUT_VARIABLE built_for)
  list(TRANSFORM built_for REPLACE "^([0-9]+[a-z]?)(-real)?$" "sm_\\1")
  list(JOIN built_for ", " built_for)
  set_source_files_properties(with_cuda.cpp PROPERTIES COMPILE_DEFINITIONS "NEARSIDE_CUDA_ARCHITECTURES=\"${built_for}\"")
else()
  target_sources(nearside_resources PRIVATE without_cuda.cpp)
endif()
