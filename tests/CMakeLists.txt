find_package(GTest REQUIRED)
include(GoogleTest)

# nearside_test(<name> SOURCES <files> LIBRARIES <targets>)
function(nearside_test name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;LIBRARIES")
  add_executable(${name} ${arg_SOURCES})
  target_include_directories(${name} PRIVATE ${PROJECT_SOURCE_DIR})
  target_compile_options(${name} PRIVATE $<$<COMPILE_LANGUAGE:CXX>:-O1>)  # Halves the time to compile a test.
  target_link_libraries(${name} PRIVATE ${arg_LIBRARIES} GTest::gmock GTest::gtest_main)
  gtest_discover_tests(${name} DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60)
endfunction()

add_subdirectory(core)
add_subdirectory(cpu)
add_subdirectory(resources)
add_subdirectory(buffers)
add_subdirectory(abi)
if(NEARSIDE_CUDA)
  add_subdirectory(gpu)
endif()
configure_file(.clang-tidy .clang-tidy COPYONLY)  # For the joined sources of a unity build.
