nearside_test(buffers_test
  SOURCES buffers_test.cpp interchange_test.cpp ${PROJECT_SOURCE_DIR}/c_api/handle.cpp
  LIBRARIES nearside nearside_fake_runtime ${CMAKE_DL_LIBS}
)
if(NEARSIDE_CUDA)
  target_compile_definitions(buffers_test PRIVATE NEARSIDE_HAS_GPU)
endif()
