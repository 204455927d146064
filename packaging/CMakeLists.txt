# `cpack` makes a .deb and a tarball, and a second pair for libnearside_mpi so that the first needs no MPI.
include(GNUInstallDirs)

cmake_path(GET CMAKE_CURRENT_SOURCE_DIR PARENT_PATH root)
install(FILES ${root}/LICENSE TYPE DOC RENAME copyright)

set(CPACK_GENERATOR DEB TGZ)
set(CPACK_PACKAGE_VENDOR "The Nearside authors")
set(CPACK_PACKAGE_CONTACT ${CPACK_PACKAGE_VENDOR} CACHE STRING "The Maintainer of the .deb, as: Name <address>")
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "similarity search on NVIDIA GPUs and the CPU")
set(CPACK_PACKAGE_FILE_NAME nearside-${PROJECT_VERSION}-linux-${CMAKE_SYSTEM_PROCESSOR})
set(CPACK_PROJECT_CONFIG_FILE ${CMAKE_CURRENT_SOURCE_DIR}/each_format.cmake)
set(CPACK_RESOURCE_FILE_LICENSE ${root}/LICENSE)
set(CPACK_SOURCE_GENERATOR TGZ)
set(CPACK_SOURCE_IGNORE_FILES [[/\.git/]] /build/)
set(CPACK_STRIP_FILES ON)
set(CPACK_VERBATIM_VARIABLES ON)
set(CPACK_INSTALL_DEFAULT_DIRECTORY_PERMISSIONS
  OWNER_READ OWNER_WRITE OWNER_EXECUTE GROUP_READ GROUP_EXECUTE WORLD_READ WORLD_EXECUTE)

# "Unspecified" is CMake's name for all that is installed with no component.
set(CPACK_COMPONENTS_ALL Unspecified)
set(CPACK_ARCHIVE_COMPONENT_INSTALL ON)
set(CPACK_ARCHIVE_UNSPECIFIED_FILE_NAME ${CPACK_PACKAGE_FILE_NAME})

set(CPACK_DEB_COMPONENT_INSTALL ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION libs)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS ON)
set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS_POLICY ">=")
set(CPACK_DEBIAN_UNSPECIFIED_PACKAGE_NAME nearside)
# Of what is loaded on demand, only this comes from the distribution: the driver, cuBLAS and NVRTC are NVIDIA's.
set(CPACK_DEBIAN_UNSPECIFIED_PACKAGE_RECOMMENDS libopenblas0)
set(CPACK_DEBIAN_UNSPECIFIED_DESCRIPTION
"The library, its headers and the nearside command. It has the C interface and
the index files of Faiss. A GPU needs NVIDIA's driver; without one, everything
runs on the CPU.")

if(TARGET nearside_mpi)
  list(APPEND CPACK_COMPONENTS_ALL mpi)
  install(FILES ${root}/LICENSE DESTINATION ${CMAKE_INSTALL_DOCDIR}-mpi RENAME copyright COMPONENT mpi)
  set(CPACK_ARCHIVE_MPI_FILE_NAME nearside-mpi-${PROJECT_VERSION}-linux-${CMAKE_SYSTEM_PROCESSOR})
  set(CPACK_DEBIAN_MPI_PACKAGE_DEPENDS "nearside (= ${PROJECT_VERSION})")
  set(CPACK_DEBIAN_MPI_DESCRIPTION "The library and the header for using Nearside across the ranks of an MPI job.")
  # There dpkg-shlibdeps finds libnearside, which is in the other package.
  set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS_PRIVATE_DIRS ${CMAKE_LIBRARY_OUTPUT_DIRECTORY})
endif()

include(CPack)
