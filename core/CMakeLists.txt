file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
add_library(nearside_core STATIC ${sources})
target_include_directories(nearside_core PUBLIC ${PROJECT_SOURCE_DIR})
target_link_libraries(nearside_core PUBLIC Threads::Threads)
find_path(XXHASH_INCLUDE_DIR xxhash.h)
if(NOT XXHASH_INCLUDE_DIR)
  message(FATAL_ERROR "xxhash.h was not found. Install xxHash 0.8 or later, which is libxxhash-dev on Debian and Ubuntu.")
endif()
target_include_directories(nearside_core SYSTEM PRIVATE ${XXHASH_INCLUDE_DIR})
# xxHash is compiled into this file, and is many times slower unless it is optimised.
set_source_files_properties(durable/checksum.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON COMPILE_OPTIONS -O3)
# Or GCC warns of its local types.
set_source_files_properties(serving/dispatcher.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
