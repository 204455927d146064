add_subdirectory(resources)
