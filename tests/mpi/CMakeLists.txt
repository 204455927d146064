find_package(GTest REQUIRED)

add_executable(mpi_test
  documents_test.cpp failure_test.cpp faults.cpp files_test.cpp lateness_test.cpp main.cpp search_test.cpp training_test.cpp
)
target_compile_definitions(mpi_test PRIVATE NEARSIDE_FORMATS_DIR="${root}/tests/formats")
target_include_directories(mpi_test PRIVATE ${root})
target_compile_options(mpi_test PRIVATE -O0)  # The data is small, so compiling would take longer than running.
target_link_libraries(mpi_test PRIVATE nearside::mpi GTest::gtest Threads::Threads)
set_target_properties(mpi_test PROPERTIES UNITY_BUILD ON)
configure_file(../.clang-tidy .clang-tidy COPYONLY)

# Open MPI on this machine alone, as any user, and with more ranks than cores. Another MPI ignores these.
set(one_machine
  HWLOC_COMPONENTS=-gl,-opencl  # These look for displays and drivers, which takes time.
  OMPI_ALLOW_RUN_AS_ROOT=1
  OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1
  OMPI_MCA_btl=self,vader
  OMPI_MCA_btl_vader_single_copy_mechanism=none  # Containers often forbid reading another process's memory.
  OMPI_MCA_hwloc_base_binding_policy=none
  OMPI_MCA_mpi_yield_when_idle=1
  OMPI_MCA_oob_tcp_if_include=lo
  OMPI_MCA_plm=isolated
  OMPI_MCA_pml=ob1
  OMPI_MCA_rmaps_base_oversubscribe=1
)

# mpi_job(<name> <ranks> <target> <arguments>...)
function(mpi_job name ranks target)
  add_test(NAME Mpi.${name}
    COMMAND ${MPIEXEC_EXECUTABLE} ${MPIEXEC_NUMPROC_FLAG} ${ranks} ${MPIEXEC_PREFLAGS} $<TARGET_FILE:${target}> ${ARGN})
  set_tests_properties(Mpi.${name} PROPERTIES ENVIRONMENT "${one_machine}" PROCESSORS ${ranks} TIMEOUT 120)
endfunction()

foreach(ranks RANGE 1 4)
  mpi_job(Ranks${ranks} ${ranks} mpi_test)
endforeach()
mpi_job(ExampleFindsItsQueries 3 sharded_search ${CMAKE_CURRENT_BINARY_DIR}/example-index)

add_test(NAME Mpi.HeaderCompilesAloneAsC99
  COMMAND ${CMAKE_C_COMPILER} -std=c99 -pedantic-errors -Wall -Wextra -Wstrict-prototypes -Werror -fsyntax-only
          "-I$<JOIN:$<TARGET_PROPERTY:sharded_search,INCLUDE_DIRECTORIES>,;-I>" -x c ${root}/mpi/include/nearside/mpi.h
  COMMAND_EXPAND_LISTS
)
add_test(NAME Mpi.ExportsMatchTheListAndTheHeader
  COMMAND ${CMAKE_COMMAND} -DNM=${CMAKE_NM} -DLIBRARY=$<TARGET_FILE:nearside_mpi> -DINCLUDE=${root}/mpi/include
          -P ${CMAKE_CURRENT_BINARY_DIR}/check_exports.cmake
)
# check_exports.cmake reads exports.txt from its own folder.
configure_file(../c_api/check_exports.cmake check_exports.cmake COPYONLY)
configure_file(exports.txt exports.txt COPYONLY)
