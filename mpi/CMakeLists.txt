# Builds within Nearside, or standalone against an installed one: cmake -S mpi -B FOLDER -DCMAKE_PREFIX_PATH=PREFIX
cmake_minimum_required(VERSION 3.22)
if(NOT TARGET nearside::nearside)
  project(nearside_mpi LANGUAGES C CXX)
  find_package(nearside REQUIRED)
  set(PROJECT_VERSION ${nearside_VERSION})
  set(PROJECT_VERSION_MAJOR ${nearside_VERSION_MAJOR})
  set(NEARSIDE_MPI ON)
  option(NEARSIDE_TESTS "Build the tests" OFF)
  option(NEARSIDE_BENCHMARKS "Build the benchmark" OFF)
  if(NOT CMAKE_BUILD_TYPE)
    set(CMAKE_BUILD_TYPE Release)
  endif()
  set(CMAKE_C_STANDARD 99)
  set(CMAKE_CXX_STANDARD 20)
  set(CMAKE_CXX_EXTENSIONS OFF)
  set(CMAKE_CXX_VISIBILITY_PRESET hidden)
  set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
  set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
  add_compile_options(-Wall -Wextra -Wshadow)
  find_package(Threads REQUIRED)
  enable_testing()
elseif(NOT DEFINED NEARSIDE_MPI)
  # The sanitizers report the MPI library's own leaks and races, and the Python package has no use for it.
  if(NOT NEARSIDE_SANITIZE AND NOT NEARSIDE_PYTHON)
    find_package(MPI QUIET COMPONENTS C)
    if(NOT MPI_C_FOUND)
      message(NOTICE "No MPI, so libnearside_mpi is not built. After installing one, configure with -DNEARSIDE_MPI=ON.")
    endif()
  endif()
  option(NEARSIDE_MPI "Build libnearside_mpi" ${MPI_C_FOUND})
endif()
if(NOT NEARSIDE_MPI)
  return()
endif()

find_package(MPI 3 REQUIRED COMPONENTS C)
include(CMakePackageConfigHelpers)
include(GNUInstallDirs)
cmake_path(GET CMAKE_CURRENT_SOURCE_DIR PARENT_PATH root)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(nearside_mpi SHARED ${sources})
add_library(nearside::mpi ALIAS nearside_mpi)
target_include_directories(nearside_mpi
  PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>
  PRIVATE ${root}
)
# Without these, <mpi.h> gives C++ programs bindings that need another library.
target_compile_definitions(nearside_mpi PUBLIC MPICH_SKIP_MPICXX OMPI_SKIP_MPICXX)
target_link_libraries(nearside_mpi PUBLIC nearside::nearside MPI::MPI_C)

set(exports ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
target_link_options(nearside_mpi PRIVATE LINKER:--version-script=${exports})
if(NOT NEARSIDE_SANITIZE)
  target_link_options(nearside_mpi PRIVATE LINKER:-z,defs)
endif()
set_target_properties(nearside_mpi PROPERTIES
  EXPORT_NAME mpi
  VERSION ${PROJECT_VERSION}
  SOVERSION ${PROJECT_VERSION_MAJOR}
  LINK_DEPENDS ${exports}
  INSTALL_RPATH $ORIGIN
  UNITY_BUILD ON
  UNITY_BUILD_BATCH_SIZE 0
)

set(package ${CMAKE_INSTALL_LIBDIR}/cmake/nearside_mpi)
configure_file(nearside-mpi.pc.in nearside-mpi.pc @ONLY)
write_basic_package_version_file(nearside_mpiConfigVersion.cmake COMPATIBILITY SameMajorVersion)
install(TARGETS nearside_mpi EXPORT nearside_mpi LIBRARY COMPONENT mpi)
install(DIRECTORY include/nearside TYPE INCLUDE COMPONENT mpi)
install(EXPORT nearside_mpi NAMESPACE nearside:: FILE nearside_mpiTargets.cmake DESTINATION ${package} COMPONENT mpi)
install(FILES nearside_mpiConfig.cmake ${CMAKE_CURRENT_BINARY_DIR}/nearside_mpiConfigVersion.cmake
  DESTINATION ${package} COMPONENT mpi
)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/nearside-mpi.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig COMPONENT mpi)

# These need mpirun, so they are kept apart from the programs that do not.
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/mpi)
add_subdirectory(${root}/examples/mpi examples)
if(NEARSIDE_BENCHMARKS)
  add_subdirectory(${root}/bench/mpi bench)
endif()
if(NEARSIDE_TESTS)
  add_subdirectory(${root}/tests/mpi tests)
endif()
