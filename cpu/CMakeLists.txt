add_library(nearside_cpu STATIC
  backend.cpp
  blas.cpp
  block.cpp
  code_distances_avx2.cpp
  convert.cpp
  dense.cpp
  kernels.cpp
  kernels_avx2.cpp
  kernels_avx512.cpp
  list_search.cpp
  lists.cpp
  memory.cpp
  query_table.cpp
  scanner.cpp
  search.cpp
  store.cpp
  table.cpp
)
target_link_libraries(nearside_cpu PUBLIC nearside_core PRIVATE ${CMAKE_DL_LIBS})
# Honours `omp simd`, which lets a marked sum be reordered. It links no OpenMP runtime.
target_compile_options(nearside_cpu PRIVATE -fopenmp-simd)
# It repeats the names of the AVX2 kernels.
set_source_files_properties(kernels_avx512.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
