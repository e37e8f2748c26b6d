# The GPU bundle's runner. Its packer draws on the tests, and is in tests/bundle.
add_library(kiln_bundle STATIC case.cpp code.cpp)
kiln_configure(kiln_bundle)
target_include_directories(kiln_bundle PRIVATE ${PROJECT_SOURCE_DIR}/backends/include)
target_link_libraries(kiln_bundle PUBLIC kiln_ir PRIVATE nlohmann_json::nlohmann_json)

add_executable(kiln_bundle_run run.cpp trial.cpp workers.cpp)
kiln_configure(kiln_bundle_run)
target_link_libraries(kiln_bundle_run PRIVATE kiln_bundle kiln_cli)
# It calls nothing of LLVM's, so that is left out. What else it needs beyond C and C++ is packed beside it.
target_link_options(kiln_bundle_run PRIVATE LINKER:--as-needed)
set_target_properties(kiln_bundle_run PROPERTIES BUILD_RPATH "$ORIGIN/lib")
