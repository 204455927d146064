nearside_test(images_test
  SOURCES gl_test.cpp images_test.cpp link_test.cpp pipes_test.cpp sampling_test.cpp
  LIBRARIES nearside_abi nearside_fake_runtime ${CMAKE_DL_LIBS}
)
