nearside_test(abi_test
  SOURCES exact_test.cpp harness.cpp
  LIBRARIES nearside Threads::Threads
)
