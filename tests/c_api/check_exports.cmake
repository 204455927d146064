# Holds the exports of LIBRARY against the committed list, and that against the headers under INCLUDE.
# A name may be added to the list, and never removed: programs in the field link to it.
cmake_minimum_required(VERSION 3.22)
file(STRINGS ${CMAKE_CURRENT_LIST_DIR}/exports.txt listed)

execute_process(COMMAND ${NM} --dynamic --defined-only ${LIBRARY} OUTPUT_VARIABLE table COMMAND_ERROR_IS_FATAL ANY)
string(REGEX MATCHALL "[^ \n]+\n" exported "${table}")
list(TRANSFORM exported STRIP)

file(GLOB_RECURSE headers ${INCLUDE}/*.h)
foreach(header IN LISTS headers)
  file(READ ${header} text)
  string(REGEX MATCHALL "\n(FAISS_C_API|NEARSIDE_API) [^(]*" declarations "${text}")
  list(TRANSFORM declarations REPLACE ".*[ *\n]" "")
  list(APPEND declared ${declarations})
endforeach()

function(require_subset names others complaint)
  list(REMOVE_ITEM names ${others})
  if(names)
    message(SEND_ERROR "${complaint}: ${names}")
  endif()
endfunction()

require_subset("${listed}" "${exported}" "In exports.txt, but not exported")
require_subset("${exported}" "${listed}" "Exported, but not in exports.txt")
require_subset("${listed}" "${declared}" "In exports.txt, but in no header")
require_subset("${declared}" "${listed}" "In a header, but not in exports.txt")
