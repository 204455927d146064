file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
nearside_test(cpu_tests SOURCES ${sources} LIBRARIES nearside_cpu)
target_compile_options(cpu_tests PRIVATE -fopenmp-simd)  # For the loops that it includes.
