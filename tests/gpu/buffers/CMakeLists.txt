nearside_test(buffers_test
  SOURCES buffers_test.cpp default_streams_test.cpp interchange_test.cpp
  LIBRARIES nearside_abi nearside_fake_runtime ${CMAKE_DL_LIBS}
  PROPERTIES RUN_SERIAL ON  # One measures the free memory of the whole card.
)
