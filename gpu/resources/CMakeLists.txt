file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
add_library(nearside_resources STATIC ${sources})
target_link_libraries(nearside_resources PUBLIC nearside_runtime)
