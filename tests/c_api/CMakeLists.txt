file(GLOB sources CONFIGURE_DEPENDS *.cpp)
list(FILTER sources EXCLUDE REGEX "/(allocation|cuda|streams)_test\\.cpp$")
nearside_test(abi_test SOURCES ${sources} LIBRARIES nearside Threads::Threads)
target_compile_definitions(abi_test PRIVATE NEARSIDE_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
if(NEARSIDE_CUDA)
  target_sources(abi_test PRIVATE cuda_test.cpp streams_test.cpp)
  target_link_libraries(abi_test PRIVATE CUDA::cudart_static)
endif()
nearside_test(allocation_tests SOURCES allocation_test.cpp LIBRARIES nearside)

# Each public header is also compiled by itself, so that it includes what it needs.
file(GLOB_RECURSE headers CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/include/*.h)
set(strict_c99 -std=c99 -pedantic-errors -Wstrict-prototypes -Werror)
add_test(NAME Headers.EachCompilesAloneAsC99
  COMMAND ${CMAKE_C_COMPILER} ${strict_c99} -Wall -Wextra -fsyntax-only -x c ${headers}
  WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}/include
)

# The program takes the address of every function, which it must therefore find declared and exported.
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS exports.txt)
file(STRINGS exports.txt functions)
list(JOIN functions ",\n  (void (*)(void))" addresses)
file(CONFIGURE OUTPUT addresses.c
  CONTENT "#include <nearside/nearside.h>\nvoid (*addresses[])(void) = {\n  (void (*)(void))${addresses}\n};\n")
add_executable(c99_program headers.c ${CMAKE_CURRENT_BINARY_DIR}/addresses.c)
target_compile_options(c99_program PRIVATE ${strict_c99})
target_link_libraries(c99_program PRIVATE nearside)
add_test(NAME Headers.AC99ProgramSearches COMMAND c99_program)

add_test(NAME Exports.MatchTheListAndTheHeaders
  COMMAND ${CMAKE_COMMAND} -DNM=${CMAKE_NM} -DLIBRARY=$<TARGET_FILE:nearside> -DINCLUDE=${PROJECT_SOURCE_DIR}/include
          -P ${CMAKE_CURRENT_SOURCE_DIR}/check_exports.cmake
)
