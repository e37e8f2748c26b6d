# All that tools/bundle.sh packs, and for that script a list of the tests among it.
get_property(device_tests GLOBAL PROPERTY kiln_device_tests)
add_custom_target(kiln_bundle)
add_dependencies(kiln_bundle kiln_python ir-eval ir-dump ir-ops ${device_tests})
list(JOIN device_tests "\n" lines)
file(CONFIGURE OUTPUT device_tests.txt CONTENT "${lines}\n")

add_test(NAME bundle COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/check.sh ${PROJECT_BINARY_DIR} ${kiln_python_interpreter})
set_tests_properties(bundle PROPERTIES TIMEOUT 7200 COST 100 PROCESSORS 2)
