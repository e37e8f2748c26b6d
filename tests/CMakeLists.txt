find_package(doctest REQUIRED)

# Tests are compiled without optimisation: building them takes far longer than running them.
function(kiln_configure_test target)
  kiln_configure(${target})
  # doctest's macros use __COUNTER__, which Clang calls an extension.
  target_compile_options(${target} PRIVATE -O0 $<$<CXX_COMPILER_ID:Clang>:-Wno-c2y-extensions>)
  target_compile_definitions(${target} PRIVATE DOCTEST_CONFIG_SUPER_FAST_ASSERTS
    KILN_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
  target_link_libraries(${target} PRIVATE doctest::doctest)
endfunction()

file(GLOB support CONFIGURE_DEPENDS support/*.cpp)
add_library(kiln_test_support STATIC ${support})
kiln_configure_test(kiln_test_support)
target_include_directories(kiln_test_support PRIVATE ../backends/include ../ops/include)
target_link_libraries(kiln_test_support PUBLIC kiln_reference)

# kiln_tests(folder libraries...): each FOLDER/NAME_test.cpp is the program FOLDER_NAME_test, and one test.
function(kiln_tests folder)
  file(GLOB sources CONFIGURE_DEPENDS ${folder}/*_test.cpp)
  foreach(source ${sources})
    get_filename_component(stem ${source} NAME_WE)
    string(REPLACE "/" "_" name ${folder}_${stem})
    add_executable(${name} ${source})
    kiln_configure_test(${name})
    target_link_libraries(${name} PRIVATE kiln_test_support ${ARGN})
    add_test(NAME ${name} COMMAND ${name})
    set_tests_properties(${name} PROPERTIES TIMEOUT 900)
  endforeach()
endfunction()

kiln_tests(ir kiln_ir)

kiln_tests(reference kiln_reference)

kiln_tests(passes kiln_passes)

kiln_tests(backends kiln::kiln)

kiln_tests(ops kiln::kiln)

kiln_tests(tools kiln::kiln nlohmann_json::nlohmann_json)
