add_library(nearside_images STATIC gl_object.cpp image.cpp image_transfer.cpp)
target_link_libraries(nearside_images PUBLIC nearside_buffers)
