# A part of the project, or one of its own for an installed library: cmake -S cli -B FOLDER -DCMAKE_PREFIX_PATH=PREFIX
cmake_minimum_required(VERSION 3.22)
if(NOT TARGET nearside::nearside)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Debug, Release, RelWithDebInfo or MinSizeRel")
  project(nearside LANGUAGES CXX)
  find_package(nearside 0.1 REQUIRED)
  find_package(CLI11 2.1 REQUIRED)
  set(CMAKE_INSTALL_RPATH_USE_LINK_PATH ON)
endif()
include(GNUInstallDirs)

find_package(CLI11 2.1 QUIET)
if(NOT CLI11_FOUND)
  message(NOTICE "No CLI11 2.1 or later, so the nearside command is not built.")
  return()
endif()

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(nearside_command ${sources})
target_compile_features(nearside_command PRIVATE cxx_std_20)
target_include_directories(nearside_command PRIVATE ${CMAKE_CURRENT_SOURCE_DIR}/..)
target_link_libraries(nearside_command PRIVATE nearside::nearside CLI11::CLI11 ${CMAKE_DL_LIBS})

# Two units. The command line is parsed once, and optimising CLI11 would take longer than compiling all the rest.
set_target_properties(nearside_command PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
set_source_files_properties(command_line.cpp PROPERTIES COMPILE_OPTIONS -O0 SKIP_UNITY_BUILD_INCLUSION ON)

if(NEARSIDE_CUDA)
  set(cuda_version ${CUDAToolkit_VERSION})
  list(JOIN CMAKE_CUDA_ARCHITECTURES " " architectures)
endif()
target_compile_definitions(nearside_command PRIVATE
  NEARSIDE_COMPILER="${CMAKE_CXX_COMPILER_ID} ${CMAKE_CXX_COMPILER_VERSION}"
  NEARSIDE_CUDA_VERSION="${cuda_version}"
  NEARSIDE_ARCHITECTURES="${architectures}"
)

# The path to the library is relative, so that an installed tree can be moved.
file(RELATIVE_PATH to_libraries ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
set_target_properties(nearside_command PROPERTIES OUTPUT_NAME nearside INSTALL_RPATH $ORIGIN/${to_libraries})
install(TARGETS nearside_command RUNTIME)

# CLI11 is compiled in, and its licence asks for its notice to go with the program.
find_file(NEARSIDE_CLI11_LICENSE
  NAMES share/doc/libcli11-dev/copyright share/licenses/cli11/LICENSE
  PATHS ${CMAKE_PREFIX_PATH} ${CMAKE_SYSTEM_PREFIX_PATH} NO_DEFAULT_PATH
  DOC "CLI11's licence, to install with the command"
)
if(NEARSIDE_CLI11_LICENSE)
  install(FILES ${NEARSIDE_CLI11_LICENSE} TYPE DOC RENAME copyright.CLI11)
else()
  message(NOTICE "CLI11's licence was not found. Set NEARSIDE_CLI11_LICENSE before you pass the command on.")
endif()
