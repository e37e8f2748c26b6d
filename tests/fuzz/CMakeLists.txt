add_custom_target(fuzzers)

# kiln_fuzzer(name sources...): NAME_fuzzer.cpp is the program NAME_fuzzer. A build without libFuzzer only
# knows how to compile it, for the linter.
function(kiln_fuzzer name)
  set(target ${name}_fuzzer)
  if(KILN_FUZZERS)
    list(TRANSFORM ARGN PREPEND ${PROJECT_SOURCE_DIR}/)
    add_executable(${target} ${target}.cpp ${ARGN})
    target_compile_options(${target} PRIVATE -fsanitize=fuzzer-no-link)
    target_link_options(${target} PRIVATE -fsanitize=fuzzer)
    add_dependencies(fuzzers ${target})
  else()
    add_library(${target} OBJECT EXCLUDE_FROM_ALL ${target}.cpp)
  endif()
  kiln_configure(${target})
  target_include_directories(${target} PRIVATE ${PROJECT_SOURCE_DIR}/ops/include)
  target_link_libraries(${target} PRIVATE kiln_ir)
endfunction()

kiln_fuzzer(kir)
target_link_libraries(kir_fuzzer PRIVATE kiln_reference kiln_pipelines)
kiln_fuzzer(npy)
kiln_fuzzer(safetensors)
kiln_fuzzer(gguf)
# Just these files, since their libraries are large, and one needs LLVM.
kiln_fuzzer(values tools/cli/values.cpp tools/cli/tensor_file.cpp ops/core/attributes.cpp ops/core/tensor_spec.cpp)
