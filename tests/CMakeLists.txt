find_package(GTest REQUIRED)
include(GoogleTest)

# The plain loop that tests compare with runs at full speed in every build.
add_library(nearside_reference STATIC support/reference.cpp)
target_include_directories(nearside_reference PUBLIC ${PROJECT_SOURCE_DIR})
target_compile_options(nearside_reference PRIVATE -O3 -fno-sanitize=all)

# nearside_test(<name> SOURCES <files> LIBRARIES <targets> [PROPERTIES <those of each test>])
function(nearside_test name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;LIBRARIES;PROPERTIES")
  add_executable(${name} ${arg_SOURCES})
  target_compile_options(${name} PRIVATE $<$<AND:$<COMPILE_LANGUAGE:CXX>,$<CONFIG:Release>>:-O1>)  # Halves the time to compile a test.
  target_link_libraries(${name} PRIVATE ${arg_LIBRARIES} nearside_reference GTest::gmock GTest::gtest_main)
  gtest_discover_tests(${name} DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60 PROPERTIES ${arg_PROPERTIES})
endfunction()

add_subdirectory(c_api)
add_subdirectory(core)
add_subdirectory(cpu)
add_subdirectory(durable)
add_subdirectory(formats)
add_subdirectory(gpu)
configure_file(.clang-tidy .clang-tidy COPYONLY)  # For the joined sources of a unity build.
