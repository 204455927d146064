# The root adds this folder when pip builds the package. Configured alone, it takes a library that is already built.
cmake_minimum_required(VERSION 3.22)
project(nearside_python LANGUAGES CXX)

if(NOT TARGET nearside)
  set(NEARSIDE_LIBRARY "" CACHE FILEPATH "The libnearside.so to bundle")
  if(NOT EXISTS "${NEARSIDE_LIBRARY}")
    message(FATAL_ERROR "Set NEARSIDE_LIBRARY to the absolute path of a built libnearside.so.")
  endif()
  add_library(nearside SHARED IMPORTED)
  set_target_properties(nearside PROPERTIES
    IMPORTED_LOCATION ${NEARSIDE_LIBRARY}
    INTERFACE_INCLUDE_DIRECTORIES ${CMAKE_CURRENT_SOURCE_DIR}/../../include
  )
  file(REAL_PATH ${NEARSIDE_LIBRARY} library)
  set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
else()
  set(library $<TARGET_FILE:nearside>)
endif()

find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(nanobind CONFIG REQUIRED)

set(CMAKE_UNITY_BUILD OFF)  # As when this folder is configured alone, which is what CI compiles.
nanobind_add_module(nearside_python NB_SUPPRESS_WARNINGS native/indexes.cpp native/memory.cpp native/module.cpp)
target_compile_features(nearside_python PRIVATE cxx_std_20)
target_compile_options(nearside_python PRIVATE -Wall -Wextra -Wshadow)
target_link_libraries(nearside_python PRIVATE nearside)
set_target_properties(nearside_python PROPERTIES OUTPUT_NAME _native INSTALL_RPATH $ORIGIN)

install(TARGETS nearside_python LIBRARY DESTINATION nearside COMPONENT python)
# A wheel holds no links, so the library goes in once, under its soname.
install(PROGRAMS ${library} DESTINATION nearside RENAME libnearside.so.0 COMPONENT python)
