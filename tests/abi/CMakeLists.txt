nearside_test(abi_test
  SOURCES bad_input_test.cpp exact_test.cpp families_test.cpp files_test.cpp groups_test.cpp harness.cpp
          index_test.cpp ivf_test.cpp lists_test.cpp memory_test.cpp repeats_test.cpp stopping_test.cpp
          threads_test.cpp training_test.cpp
          special_values_test.cpp
  LIBRARIES nearside Threads::Threads
)
if(NEARSIDE_CUDA)
  target_sources(abi_test PRIVATE cuda_test.cpp streams_test.cpp)
  target_link_libraries(abi_test PRIVATE CUDA::cudart_static)
endif()
target_sources(abi_test PRIVATE descriptions_test.cpp released_formats_test.cpp transforms_test.cpp)
target_compile_definitions(abi_test PRIVATE NEARSIDE_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
