file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
add_library(nearside_cpu STATIC ${sources})
target_link_libraries(nearside_cpu PUBLIC nearside_core PRIVATE ${CMAKE_DL_LIBS})
# Honours `omp simd`, which lets a marked sum be reordered. It links no OpenMP runtime.
target_compile_options(nearside_cpu PRIVATE -fopenmp-simd)
# It repeats the names of the AVX2 kernels.
set_source_files_properties(simd/kernels_avx512.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
