include(CMakeFindDependencyMacro)
find_dependency(nearside HINTS ${CMAKE_CURRENT_LIST_DIR}/../nearside)
enable_language(C)  # FindMPI finds MPI's C interface only with a C compiler.
find_dependency(MPI COMPONENTS C)
include(${CMAKE_CURRENT_LIST_DIR}/nearside_mpiTargets.cmake)
