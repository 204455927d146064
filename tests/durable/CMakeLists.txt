add_executable(durable_writer writer.cpp)
target_link_libraries(durable_writer PRIVATE nearside Threads::Threads)

# A program of its own, since it stands in for the C library's writes, flushes and renames.
nearside_test(durable_tests
  SOURCES checksum_test.cpp crash_test.cpp durable_test.cpp faults.cpp mapping_test.cpp ../c_api/harness.cpp
  LIBRARIES nearside Threads::Threads
)
add_dependencies(durable_tests durable_writer)
set_source_files_properties(faults.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
