add_library(nearside_cpu STATIC
  backend.cpp
  block.cpp
  convert.cpp
  kernels.cpp
  kernels_avx2.cpp
  kernels_avx512.cpp
  memory.cpp
  scanner.cpp
  search.cpp
  store.cpp
  table.cpp
)
target_link_libraries(nearside_cpu PUBLIC nearside_core)
# Honours `omp simd`, which lets a marked sum be reordered. It links no OpenMP runtime.
target_compile_options(nearside_cpu PRIVATE -fopenmp-simd)
