file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
nearside_test(core_tests SOURCES ${sources} LIBRARIES nearside_cpu)
