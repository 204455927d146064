nearside_test(cpu_tests SOURCES kernels_test.cpp parallel_test.cpp store_test.cpp LIBRARIES nearside_cpu)
