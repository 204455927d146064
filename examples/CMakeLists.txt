find_package(ZLIB)
if(NOT ZLIB_FOUND)
  message(NOTICE "No zlib, so the fashion_mnist example is not built.")
  return()
endif()

add_executable(fashion_mnist fashion_mnist.c)
target_link_libraries(fashion_mnist PRIVATE nearside ZLIB::ZLIB)
