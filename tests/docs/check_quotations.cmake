# Checks that each `cpp` block of PAGE is a part of the source file, under ROOT, that the page named last.
cmake_minimum_required(VERSION 3.25)
include(${CMAKE_CURRENT_LIST_DIR}/quoted.cmake)

macro(named_file)
  if(prose MATCHES ".*`([a-z_/]+[.](cpp|h))`")
    set(origin ${CMAKE_MATCH_1})
  endif()
  file(READ ${ROOT}/${origin} source)
endmacro()
expect_quoted(cpp named_file)
