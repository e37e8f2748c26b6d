# Checks that each `cpp` block of PAGE is a part of SOURCE, and each `text` block a part of what PROGRAM prints.
cmake_minimum_required(VERSION 3.25)
include(${CMAKE_CURRENT_LIST_DIR}/quoted.cmake)

macro(the_source)
  set(origin ${SOURCE})
  file(READ ${SOURCE} source)
endmacro()
expect_quoted(cpp the_source)

execute_process(COMMAND ${PROGRAM} OUTPUT_VARIABLE output COMMAND_ERROR_IS_FATAL ANY)
macro(the_output)
  set(origin "the example's output")
  set(source "${output}")
endmacro()
expect_quoted(text the_output)
