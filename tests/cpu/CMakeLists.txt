file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
nearside_test(cpu_tests SOURCES ${sources} LIBRARIES nearside_cpu)
