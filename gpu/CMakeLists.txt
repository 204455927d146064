add_subdirectory(resources)
add_subdirectory(buffers)
if(NOT NEARSIDE_CUDA)
  return()
endif()

add_library(nearside_gpu STATIC
  backend.cpp
  batch_kernels.cpp
  dense.cpp
  distance_search.cpp
  list_plan.cpp
  lists.cpp
  plan.cpp
  search.cpp
  shared_index.cpp
  store.cpp
  store_search.cpp
  tile_table.cpp
  workspace.cpp
  kernels/dense.cu
  kernels/encode.cu
  kernels/exact.cu
  kernels/few.cu
  kernels/group.cu
  kernels/list_probes.cu
  kernels/list_rank.cu
  kernels/list_rows.cu
  kernels/list_screen.cu
  kernels/move_rows.cu
  kernels/pick.cu
  kernels/prepare.cu
  kernels/refine.cu
  kernels/screen.cu
)
target_link_libraries(nearside_gpu PUBLIC nearside_buffers nearside_core nearside_resources PRIVATE CUDA::cudart_static)
if(CMAKE_CUDA_ARCHITECTURES MATCHES "90a")
  target_compile_definitions(nearside_gpu PRIVATE NEARSIDE_HOPPER_LOOP)
endif()
