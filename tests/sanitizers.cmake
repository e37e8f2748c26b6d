# What KILN_SANITIZE turns on.

if(KILN_SANITIZE STREQUAL "address")
  set(kiln_sanitizers -fsanitize=address,undefined,float-cast-overflow -fno-sanitize-recover=all)
elseif(KILN_SANITIZE STREQUAL "thread")
  set(kiln_sanitizers -fsanitize=thread)
else()
  message(FATAL_ERROR "KILN_SANITIZE cannot be `${KILN_SANITIZE}`\nFix: use `address` or `thread`, or leave it empty.")
endif()
add_compile_options(${kiln_sanitizers} -O1 -g1 -UNDEBUG -fno-omit-frame-pointer)
add_compile_definitions(_GLIBCXX_ASSERTIONS KILN_SANITIZED)
add_link_options(${kiln_sanitizers})

if(KILN_SANITIZE STREQUAL "address" AND CMAKE_CXX_COMPILER_ID STREQUAL "Clang")
  set(KILN_FUZZERS ON)
endif()

# The tests and the fuzzers share the libraries, so that they are compiled once.
function(kiln_sanitize_library target)
  if(KILN_FUZZERS)
    target_compile_options(${target} PRIVATE -fsanitize=fuzzer-no-link)
    # Tracing comparisons helps a fuzzer through a parser. Elsewhere it only slows the tests.
    if(NOT target STREQUAL "kiln_ir")
      target_compile_options(${target} PRIVATE -fno-sanitize-coverage=trace-cmp)
    endif()
  endif()
endfunction()
