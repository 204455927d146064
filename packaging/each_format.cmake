# CPack reads this once for each format. A tarball unpacks into one folder, which a .deb must not have.
if(CPACK_GENERATOR STREQUAL "TGZ")
  set(CPACK_COMPONENT_INCLUDE_TOPLEVEL_DIRECTORY ON)
endif()
