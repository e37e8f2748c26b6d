find_package(CLI11 REQUIRED)

kiln_library(cli cli)
target_compile_definitions(kiln_cli PRIVATE KILN_VERSION="${PROJECT_VERSION}")
target_link_libraries(kiln_cli PUBLIC kiln::kiln PRIVATE CLI11::CLI11 nlohmann_json::nlohmann_json)

foreach(name eval dump ops)
  add_executable(ir-${name} ir_${name}.cpp)
  kiln_configure(ir-${name})
  target_link_libraries(ir-${name} PRIVATE kiln_cli)
  set_target_properties(ir-${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
endforeach()
add_subdirectory(bench)
add_subdirectory(bundle)
