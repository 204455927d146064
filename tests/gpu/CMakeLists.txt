nearside_test(gpu_test
  SOURCES caller_arrays_test.cpp card_test.cpp failure_test.cpp kernels_test.cpp plan_test.cpp
  LIBRARIES nearside_cpu nearside_gpu nearside_fake_runtime
)
