add_subdirectory(resources)
if(NOT NEARSIDE_CUDA)
  return()
endif()

add_library(nearside_gpu STATIC
  backend.cpp
  batch_kernels.cpp
  plan.cpp
  search.cpp
  store.cpp
  tile_table.cpp
  workspace.cpp
  kernels/encode.cu
  kernels/exact.cu
  kernels/few.cu
  kernels/move_rows.cu
  kernels/prepare.cu
  kernels/refine.cu
  kernels/screen.cu
)
target_link_libraries(nearside_gpu PUBLIC nearside_core nearside_resources)
if(CMAKE_CUDA_ARCHITECTURES MATCHES "90a")
  target_compile_definitions(nearside_gpu PRIVATE NEARSIDE_HOPPER_LOOP)
endif()
