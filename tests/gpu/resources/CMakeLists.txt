add_library(nearside_fake_runtime STATIC fake_runtime.cpp)
target_link_libraries(nearside_fake_runtime PUBLIC nearside_resources)

nearside_test(resources_test SOURCES lanes_test.cpp memory_test.cpp LIBRARIES nearside_fake_runtime)
nearside_test(resources_api_test SOURCES c_api_test.cpp LIBRARIES nearside)

if(NEARSIDE_CUDA)
  target_sources(resources_test PRIVATE cuda_test.cpp foreign_kernel.cu)
  target_link_libraries(resources_test PRIVATE CUDA::cudart_static)
  set_target_properties(resources_test PROPERTIES CUDA_ARCHITECTURES 75-real)  # Older than any supported card.
  list(JOIN CMAKE_CUDA_ARCHITECTURES " " configured)
  set_source_files_properties(cuda_test.cpp PROPERTIES COMPILE_DEFINITIONS "CONFIGURED_ARCHITECTURES=\"${configured}\"")
endif()
