# Checks that PAGE is what PROGRAM, which is ir-ops, writes from the registry.
file(READ ${PAGE} page)
execute_process(COMMAND ${PROGRAM} list --markdown OUTPUT_VARIABLE output COMMAND_ERROR_IS_FATAL ANY)
if(NOT page STREQUAL output)
  message(FATAL_ERROR "The op reference is out of date. Write it anew, also after a merge conflict in it:\n"
    "  ${PROGRAM} list --markdown > ${PAGE}")
endif()
