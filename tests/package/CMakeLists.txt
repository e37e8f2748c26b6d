# package_test(name seconds script_arguments...). COST starts a long test early, so that no core waits for it.
function(package_test name seconds)
  add_test(NAME package_${name} COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/check.sh ${name} ${ARGN})
  set_tests_properties(package_${name} PROPERTIES TIMEOUT ${seconds} COST 100
    ENVIRONMENT "CXX=${CMAKE_CXX_COMPILER};CC=${CMAKE_C_COMPILER};KILN_VERSION=${PROJECT_VERSION}")
endfunction()

set(KILN_NEIGHBOURS "" CACHE PATH "A prefix with fmt 11 and oneTBB 2022, or later ones, for a client to link beside kiln")
package_test(installed 1800 ${PROJECT_BINARY_DIR} "${KILN_NEIGHBOURS}/")
package_test(from_source 7200 ${kiln_python_interpreter})

# The tools as they are with every back end off, linked from this build's objects. A function that the files
# in backends/absent/ lack is then an error in every build.
file(GLOB absent CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/backends/absent/*.cpp)
add_library(kiln_absent OBJECT ${absent})
kiln_configure(kiln_absent)
target_include_directories(kiln_absent PRIVATE ${PROJECT_SOURCE_DIR}/backends/include)
target_link_libraries(kiln_absent PRIVATE kiln_ir)
foreach(tool ir-eval ir-dump ir-ops)
  add_executable(absent-${tool} $<TARGET_OBJECTS:${tool}> $<TARGET_OBJECTS:kiln_cli> $<TARGET_OBJECTS:kiln_backends>)
  kiln_configure(absent-${tool})
  target_link_libraries(absent-${tool} PRIVATE kiln_absent kiln_export kiln_pipelines kiln::core kiln_minizip)
  set_target_properties(absent-${tool} PROPERTIES OUTPUT_NAME ${tool} RUNTIME_OUTPUT_DIRECTORY absent)
endforeach()
package_test(absent 900 ${CMAKE_CURRENT_BINARY_DIR}/absent)
