# The PTX simulator, as a stand-in for NVIDIA's driver. It uses nothing of kiln's, and unlike the tests it is
# optimised.
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(kiln_simulator SHARED ${sources})
kiln_configure(kiln_simulator)
kiln_precompile(kiln_simulator)
target_compile_options(kiln_simulator PRIVATE -O2)
set_source_files_properties(matrix.cpp warpgroup.cpp PROPERTIES COMPILE_OPTIONS -O3 SKIP_PRECOMPILE_HEADERS ON)
set_target_properties(kiln_simulator PROPERTIES OUTPUT_NAME cuda SOVERSION 1 POSITION_INDEPENDENT_CODE ON CXX_VISIBILITY_PRESET hidden)
