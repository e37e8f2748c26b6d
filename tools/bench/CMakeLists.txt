# The benchmark's native baselines, which it loads from Python.
add_library(kiln_yardsticks MODULE EXCLUDE_FROM_ALL yardsticks.cpp conv2d_loops.cpp)
kiln_configure(kiln_yardsticks)
target_compile_options(kiln_yardsticks PRIVATE -O2)
set_source_files_properties(yardsticks.cpp PROPERTIES COMPILE_OPTIONS "-march=native;-ffp-contract=fast")
set_target_properties(kiln_yardsticks PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)

# The tests check the results of the same programs.
add_library(kiln_large_programs STATIC EXCLUDE_FROM_ALL large_programs.cpp)
add_executable(kiln-cliffs EXCLUDE_FROM_ALL cliffs.cpp)
kiln_configure(kiln_large_programs)
kiln_configure(kiln-cliffs)
target_link_libraries(kiln_large_programs PUBLIC kiln::kiln)
target_link_libraries(kiln-cliffs PRIVATE kiln_large_programs)
set_target_properties(kiln-cliffs PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)

add_executable(kiln-graph-text EXCLUDE_FROM_ALL graph_text.cpp)
kiln_configure(kiln-graph-text)
target_link_libraries(kiln-graph-text PRIVATE kiln::kiln nlohmann_json::nlohmann_json)
set_target_properties(kiln-graph-text PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
