add_subdirectory(runtime)
add_subdirectory(resources)
add_subdirectory(buffers)
add_subdirectory(images)
if(NOT NEARSIDE_CUDA)
  return()
endif()

file(GLOB sources CONFIGURE_DEPENDS *.cpp codes/*.cpp dense/*.cpp device/*.cpp documents/*.cpp flat/*.cpp graph/*.cpp ivf/*.cpp select/*.cpp store/*.cpp)
add_library(nearside_gpu STATIC ${sources})
target_link_libraries(nearside_gpu PUBLIC nearside_buffers nearside_core nearside_resources PRIVATE CUDA::cudart_static)

# Five cards' machine code would otherwise be most of the library's size.
target_compile_options(nearside_gpu PRIVATE $<$<COMPILE_LANGUAGE:CUDA>:-Xfatbin=-compress-all>)

# CMake's unity build leaves CUDA out, though the toolkit's headers are much of the time that a kernel file takes.
function(add_kernels unit)
  list(TRANSFORM ARGN REPLACE ".+" "${CMAKE_CURRENT_SOURCE_DIR}/\\0.cu" OUTPUT_VARIABLE files)
  list(JOIN files "\"\n#include \"" includes)
  file(CONFIGURE OUTPUT ${CMAKE_CURRENT_BINARY_DIR}/${unit}_kernels.cu CONTENT "#include \"${includes}\"\n")
  target_sources(nearside_gpu PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/${unit}_kernels.cu)
endfunction()
# CUDA loads a unit when the first of its kernels runs, so each holds what is used together.
add_kernels(flat exact/exact flat/few screen/prepare flat/refine select/slot_masks store/encode store/move_rows)
add_kernels(screen screen/screen exact/tiled_scan)
add_kernels(minima exact/minima)
add_kernels(nearest flat/nearest)
add_kernels(cell screen/cell_order screen/cell_screen screen/cell_visits)
add_kernels(list ivf/int8_screen ivf/list_choice ivf/list_probes ivf/list_rank ivf/list_screen ivf/list_selection)
add_kernels(page ivf/list_rows)
add_kernels(centroid ivf/centroid_screen)
add_kernels(code codes/code_prepare codes/code_rank codes/code_screen)
add_kernels(graph graph/choose_links graph/node_rows graph/walk)
add_kernels(rabitq dense/rotate ivf/rabitq_scan rabitq/rabitq_rows)
add_kernels(document documents/document_bounds documents/document_scores)
add_kernels(training dense/cross dense/dense dense/group select/pick)

# No kernel tells a card apart from the PTX on its left, so one pass of nvcc's front end serves both.
set(own_passes ${CMAKE_CUDA_ARCHITECTURES})
foreach(pair IN ITEMS 80-real:89 90-virtual:100 90-virtual:120)
  string(REGEX MATCH "^(([0-9]+)-[a-z]+):([0-9]+)$" pair ${pair})
  if(CMAKE_MATCH_1 IN_LIST own_passes AND ${CMAKE_MATCH_3}-real IN_LIST own_passes)
    list(REMOVE_ITEM own_passes ${CMAKE_MATCH_3}-real)
    target_compile_options(nearside_gpu PRIVATE
      "$<$<COMPILE_LANGUAGE:CUDA>:--generate-code=arch=compute_${CMAKE_MATCH_2},code=sm_${CMAKE_MATCH_3}>")
  endif()
endforeach()
set_target_properties(nearside_gpu PROPERTIES CUDA_ARCHITECTURES "${own_passes}")
