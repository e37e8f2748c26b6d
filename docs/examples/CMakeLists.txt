# kiln-generate and kiln-train. They see only kiln's public headers.
set(way_out "Or set KILN_BUILD_EXAMPLES=OFF.")
kiln_need(CLI11 libcli11-dev ${way_out})
find_package(ICU QUIET COMPONENTS uc i18n)
if(NOT ICU_FOUND)
  message(FATAL_ERROR "kiln-generate needs ICU, which was not found\n"
    "Fix: install it (Debian has it in libicu-dev), or add where it is to CMAKE_PREFIX_PATH. ${way_out}")
endif()

add_library(kiln_example_command STATIC command/command.cpp)
target_include_directories(kiln_example_command INTERFACE command)
target_link_libraries(kiln_example_command PUBLIC kiln::kiln PRIVATE CLI11::CLI11)

add_executable(kiln-generate generate/main.cpp generate/checkpoint.cpp generate/decoder.cpp generate/gpt2.cpp generate/llama.cpp
  generate/model.cpp generate/model_folder.cpp generate/model_gguf.cpp generate/sampler.cpp generate/tokenizer.cpp)
target_link_libraries(kiln-generate PRIVATE kiln_example_command ICU::uc ICU::i18n nlohmann_json::nlohmann_json)

add_executable(kiln-train train/main.cpp train/digits.cpp train/network.cpp)
target_link_libraries(kiln-train PRIVATE kiln_example_command)

foreach(target kiln_example_command kiln-generate kiln-train)
  kiln_configure(${target})
  set_target_properties(${target} PROPERTIES INCLUDE_DIRECTORIES "" RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
endforeach()
# Flags are read once, and optimising CLI11 takes far longer than that.
target_compile_options(kiln_example_command PRIVATE -O0)
