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
)
target_link_libraries(nearside_gpu PUBLIC nearside_buffers nearside_core nearside_resources PRIVATE CUDA::cudart_static)

# CMake's unity build leaves CUDA out, though the toolkit's headers are much of the time that a kernel file takes.
function(add_kernels unit)
  list(TRANSFORM ARGN REPLACE ".+" "${CMAKE_CURRENT_SOURCE_DIR}/kernels/\\0.cu" OUTPUT_VARIABLE files)
  if(CMAKE_UNITY_BUILD)
    list(JOIN files "\"\n#include \"" includes)
    set(files ${CMAKE_CURRENT_BINARY_DIR}/${unit}_kernels.cu)
    file(CONFIGURE OUTPUT ${files} CONTENT "#include \"${includes}\"\n")
  endif()
  target_sources(nearside_gpu PRIVATE ${files})
endfunction()
# CUDA loads a unit when the first of its kernels runs, so each holds what is used together.
add_kernels(flat encode exact few move_rows prepare refine)
add_kernels(screen screen)
add_kernels(list list_probes list_rank list_rows list_screen)
add_kernels(training dense group pick)

# No kernel tells these two cards apart, so one pass of nvcc's front end serves both.
if("80-real" IN_LIST CMAKE_CUDA_ARCHITECTURES AND "89-real" IN_LIST CMAKE_CUDA_ARCHITECTURES)
  set(others ${CMAKE_CUDA_ARCHITECTURES})
  list(REMOVE_ITEM others 89-real)
  set_target_properties(nearside_gpu PROPERTIES CUDA_ARCHITECTURES "${others}")
  target_compile_options(nearside_gpu PRIVATE "$<$<COMPILE_LANGUAGE:CUDA>:--generate-code=arch=compute_80,code=sm_89>")
endif()
if(CMAKE_CUDA_ARCHITECTURES MATCHES "90a")
  target_compile_definitions(nearside_gpu PRIVATE NEARSIDE_HOPPER_LOOP)
endif()
