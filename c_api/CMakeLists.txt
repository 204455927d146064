include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

# Objects of their own, so that a test can link them to a fake runtime.
file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
if(NEARSIDE_CUDA)
  list(FILTER sources EXCLUDE REGEX "/without_kernels\\.cpp$")
else()
  list(FILTER sources EXCLUDE REGEX "/shared_index\\.cpp$")
endif()
add_library(nearside_abi OBJECT ${sources})
target_include_directories(nearside_abi PUBLIC ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/include/nearside/compat)
target_link_libraries(nearside_abi PUBLIC nearside_buffers nearside_core nearside_cpu nearside_images nearside_resources)
if(TARGET nearside_gpu)
  target_link_libraries(nearside_abi PUBLIC nearside_gpu)
  target_compile_definitions(nearside_abi PUBLIC NEARSIDE_HAS_GPU)
endif()
target_compile_definitions(nearside_abi PRIVATE NEARSIDE_VERSION="${PROJECT_VERSION}")

add_library(nearside SHARED)
target_include_directories(nearside PUBLIC
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include/nearside/compat>
  $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>
  $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}/nearside/compat>
)
add_library(nearside::nearside ALIAS nearside)
target_link_libraries(nearside PRIVATE nearside_abi)

# nodelete: the library's threads are never joined, so dlclose must leave their code mapped.
set(exports ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
target_link_options(nearside PRIVATE LINKER:--version-script=${exports} LINKER:-z,nodelete)
if(NOT NEARSIDE_SANITIZE)  # Clang leaves a sanitizer's runtime for the program to supply.
  target_link_options(nearside PRIVATE LINKER:-z,defs)
endif()
set_target_properties(nearside PROPERTIES
  VERSION ${PROJECT_VERSION}
  SOVERSION ${PROJECT_VERSION_MAJOR}
  LINK_DEPENDS ${exports}
)

# The library under Faiss's name, in a folder of its own so that it shadows Faiss only when asked to. A program
# linked there asks the loader for our soname, so that is in the folder too.
set(links ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/nearside)
set(soname libnearside.so.${PROJECT_VERSION_MAJOR})
add_custom_command(TARGET nearside POST_BUILD
  COMMAND ${CMAKE_COMMAND} -E make_directory ${links}
  COMMAND ${CMAKE_COMMAND} -E create_symlink ../${soname} ${links}/libfaiss_c.so
  COMMAND ${CMAKE_COMMAND} -E create_symlink ../${soname} ${links}/${soname}
  VERBATIM
)

install(TARGETS nearside EXPORT nearside LIBRARY)
install(FILES ${links}/libfaiss_c.so ${links}/${soname} DESTINATION ${CMAKE_INSTALL_LIBDIR}/nearside)
install(DIRECTORY ${PROJECT_SOURCE_DIR}/include/nearside TYPE INCLUDE)

set(package ${CMAKE_INSTALL_LIBDIR}/cmake/nearside)
write_basic_package_version_file(nearsideConfigVersion.cmake COMPATIBILITY SameMajorVersion)
install(EXPORT nearside NAMESPACE nearside:: FILE nearsideConfig.cmake DESTINATION ${package})
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/nearsideConfigVersion.cmake DESTINATION ${package})

# Their paths are relative, so that an installed tree can be moved.
function(install_pkg_config pc_name pc_description pc_libs)
  file(RELATIVE_PATH pc_to_includes ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_FULL_INCLUDEDIR})
  configure_file(nearside.pc.in ${pc_name}.pc @ONLY)
  install(FILES ${CMAKE_CURRENT_BINARY_DIR}/${pc_name}.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
endfunction()
install_pkg_config(nearside "Exact similarity search on the GPU and the CPU" [[-L${libdir} -lnearside]])
install_pkg_config(nearside-faiss "Nearside in place of libfaiss_c" [[-L${libdir}/nearside -lfaiss_c]])
