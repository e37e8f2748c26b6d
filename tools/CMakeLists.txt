if(KILN_BUILD_TOOLS)
  kiln_need(CLI11 libcli11-dev "Or set KILN_BUILD_TOOLS=OFF.")

  kiln_library(cli cli)
  target_compile_definitions(kiln_cli PRIVATE KILN_VERSION="${PROJECT_VERSION}")
  target_link_libraries(kiln_cli PUBLIC kiln::kiln PRIVATE CLI11::CLI11 nlohmann_json::nlohmann_json)

  # For `.npz`. It is linked in, so that the tools need no more at run time.
  find_library(KILN_MINIZIP_LIBRARY libminizip.a)
  find_library(KILN_ZLIB_LIBRARY NAMES libz.a z)
  if(KILN_MINIZIP_LIBRARY AND KILN_ZLIB_LIBRARY)
    set_source_files_properties(cli/tensor_file.cpp PROPERTIES COMPILE_DEFINITIONS KILN_HAS_MINIZIP)
    target_link_libraries(kiln_cli PRIVATE ${KILN_MINIZIP_LIBRARY} ${KILN_ZLIB_LIBRARY})
  else()
    message(STATUS "kiln: minizip was not found, so the tools will not read .npz files")
  endif()

  foreach(name eval dump ops)
    add_executable(ir-${name} ir_${name}.cpp)
    add_executable(kiln::ir-${name} ALIAS ir-${name})
    kiln_configure(ir-${name})
    target_link_libraries(ir-${name} PRIVATE kiln_cli)
    set_target_properties(ir-${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
  endforeach()
endif()

if(kiln_has_everything AND (KILN_BUILD_TESTS OR KILN_BUILD_EXAMPLES))
  add_subdirectory(bench)
endif()

if(KILN_BUILD_EXAMPLES AND (KILN_BACKEND_CPU OR KILN_BACKEND_VULKAN OR KILN_BACKEND_CUDA))
  add_subdirectory(${PROJECT_SOURCE_DIR}/docs/examples ${PROJECT_BINARY_DIR}/examples)
endif()
