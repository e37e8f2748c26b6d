# Checks that PAGE shows the whole of SOURCE, and the whole of what PROGRAM, built from it, prints.
file(READ ${PAGE} page)
file(READ ${SOURCE} source)
execute_process(COMMAND ${PROGRAM} OUTPUT_VARIABLE output COMMAND_ERROR_IS_FATAL ANY)

string(FIND "${page}" "```cpp\n${source}```" at)
if(at EQUAL -1)
  message(FATAL_ERROR "${PAGE} does not show ${SOURCE} as it is")
endif()
string(FIND "${page}" "```text\n${output}```" at)
if(at EQUAL -1)
  message(FATAL_ERROR "${PAGE} does not show what the example prints:\n${output}")
endif()
