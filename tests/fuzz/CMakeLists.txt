# The parsers are in core. Its coverage alone guides the fuzzers, which spares the tests slow arithmetic.
target_compile_options(nearside_core PRIVATE -fsanitize=fuzzer-no-link)
foreach(program IN ITEMS factory_fuzzer file_fuzzer log_fuzzer)
  add_executable(${program} ${program}.cpp)
  target_link_libraries(${program} PRIVATE nearside_cpu)
  target_link_options(${program} PRIVATE -fsanitize=fuzzer)
endforeach()
