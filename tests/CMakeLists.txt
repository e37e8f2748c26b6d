kiln_need(doctest doctest-dev "Or set KILN_BUILD_TESTS=OFF.")

set(KILN_SECOND_VULKAN_ICD "" CACHE PATH
  "The JSON file of a second Vulkan driver, or its folder. The tests that use Vulkan run on it too.")

if(EXISTS /dev/nvidiactl OR EXISTS /dev/dxg AND EXISTS /usr/lib/wsl/lib/libcuda.so.1)
  set(has_nvidia_gpu ON)
endif()
option(KILN_TEST_CUDA_GPU "Run the device tests on a real NVIDIA GPU, as well as on the simulator" ${has_nvidia_gpu})
if(NOT KILN_TEST_CUDA_GPU)
  message(NOTICE "kiln: the tests skip a real NVIDIA GPU (KILN_TEST_CUDA_GPU is off); CUDA is only simulated")
endif()

# Tests are compiled without optimisation: building them takes far longer than running them. All have the same
# flags, so that they can share one precompiled header.
set(CMAKE_POSITION_INDEPENDENT_CODE OFF)
function(kiln_configure_test target)
  kiln_configure(${target})
  # doctest's macros use __COUNTER__, which Clang calls an extension.
  target_compile_options(${target} PRIVATE -O0 $<$<CXX_COMPILER_ID:Clang>:-Wno-c2y-extensions>)
  target_compile_definitions(${target} PRIVATE DOCTEST_CONFIG_SUPER_FAST_ASSERTS)
  target_link_libraries(${target} PRIVATE doctest::doctest)
endfunction()

file(GLOB support CONFIGURE_DEPENDS support/*.cpp)
add_library(kiln_test_support STATIC ${support})
kiln_configure_test(kiln_test_support)
# A test links it with either the core's static libraries or the shared one.
target_include_directories(kiln_test_support PRIVATE ../ir/include ../reference/include ../ops/include)
kiln_precompile(kiln_test_support <doctest/doctest.h> <kiln/evaluate.h> <kiln/graph.h> <random>)
set_source_files_properties(support/doctest.cpp support/main.cpp PROPERTIES SKIP_PRECOMPILE_HEADERS ON)
target_link_libraries(kiln_test_support PRIVATE ${CMAKE_DL_LIBS})
set_property(SOURCE support/folder.cpp APPEND PROPERTY COMPILE_DEFINITIONS KILN_SOURCE_DIR="${PROJECT_SOURCE_DIR}")

add_subdirectory(simulator)
add_dependencies(kiln_test_support kiln_simulator)
set_property(SOURCE support/devices.cpp APPEND PROPERTY COMPILE_DEFINITIONS
  KILN_SIMULATOR="$<TARGET_SONAME_FILE:kiln_simulator>")

# Whatever a test runs on Vulkan runs under the validation layer, whose first complaint ends it.
function(kiln_add_test name program)
  add_test(NAME ${name} COMMAND ${program})
  set_tests_properties(${name} PROPERTIES TIMEOUT 900 ENVIRONMENT "KILN_VULKAN_VALIDATE=1;KILN_CACHE_DIR=;${ARGN}")
endfunction()

# kiln_tests(folder libraries...): each FOLDER/NAME_test.cpp is the program FOLDER_NAME_test, and one test.
# The target FOLDER_tests builds them all.
function(kiln_tests folder)
  add_custom_target(${folder}_tests)
  file(GLOB sources CONFIGURE_DEPENDS ${folder}/*_test.cpp)
  foreach(source ${sources})
    get_filename_component(stem ${source} NAME_WE)
    string(REPLACE "/" "_" name ${folder}_${stem})
    add_executable(${name} ${source})
    kiln_configure_test(${name})
    target_precompile_headers(${name} REUSE_FROM kiln_test_support)
    target_include_directories(${name} PRIVATE ../ops/include)
    target_link_libraries(${name} PRIVATE kiln_test_support ${ARGN})
    kiln_add_test(${name} ${name})
    add_dependencies(${folder}_tests ${name})
    file(STRINGS ${source} uses_vulkan REGEX "\"vulkan\"|backend (vulkan|all)|\"all\"|devices.h|places.h")
    if(KILN_SECOND_VULKAN_ICD AND uses_vulkan AND folder MATCHES "^(backends|ops|tools)$")
      kiln_add_test(${name}_second_vulkan ${name} KILN_TEST_DEVICE=vulkan
        VK_DRIVER_FILES=${KILN_SECOND_VULKAN_ICD} VK_ICD_FILENAMES=${KILN_SECOND_VULKAN_ICD})
    endif()
    file(STRINGS ${source} uses_devices REGEX "[^.]devices\\(\\)|check_everywhere|in_each_place|\"cuda\"")
    if(uses_devices AND folder MATCHES "^(backends|ops|export)$" AND NOT stem MATCHES "^(borrow|cuda|simulator|vulkan|files|plan)_")
      set_property(GLOBAL APPEND PROPERTY kiln_device_tests ${name})
      if(KILN_TEST_CUDA_GPU)
        kiln_add_test(${name}_cuda_gpu ${name} KILN_TEST_DEVICE=cuda KILN_TEST_CUDA_GPU=1)
      endif()
    endif()
  endforeach()
endfunction()

add_test(NAME layers COMMAND ${CMAKE_COMMAND} -DROOT=${PROJECT_SOURCE_DIR} -P ${CMAKE_CURRENT_SOURCE_DIR}/layers.cmake)

kiln_tests(ir kiln_reference)

kiln_tests(reference kiln_reference)
target_sources(reference_mutation_test PRIVATE reference/mutants.cpp reference/naive_checker.cpp)
set_source_files_properties(reference/naive_checker.cpp PROPERTIES COMPILE_OPTIONS -O1 SKIP_PRECOMPILE_HEADERS ON)

kiln_tests(passes kiln_pipelines kiln_reference)

add_subdirectory(fuzz)

if(NOT kiln_has_everything)
  message(STATUS "kiln: with a back end or the tools off, only the core is tested")
  return()
endif()

kiln_tests(backends kiln::kiln)
find_program(KILN_PTXAS ptxas HINTS /usr/local/cuda/bin DOC "NVIDIA's assembler, without which the PTX test fails")
target_compile_definitions(backends_ptx_test PRIVATE KILN_PTXAS="${KILN_PTXAS}")
add_library(kiln_vulkan_card MODULE backends/vulkan_card.cpp)
kiln_configure(kiln_vulkan_card)
target_include_directories(kiln_vulkan_card SYSTEM PRIVATE ${KILN_VULKAN_INCLUDE_DIR})
target_link_libraries(kiln_vulkan_card PRIVATE ${CMAKE_DL_LIBS})
target_include_directories(backends_vulkan_test SYSTEM PRIVATE ${KILN_VULKAN_INCLUDE_DIR})
foreach(name backends_radv_test backends_vulkan_adopt_test)
  target_include_directories(${name} SYSTEM PRIVATE ${KILN_VULKAN_INCLUDE_DIR})
endforeach()
add_subdirectory(vulkan_host)
set(KILN_NEW_VULKAN_LAYER "" CACHE PATH "The prefix of a validation layer that knows cooperative matrices")
if(KILN_SECOND_VULKAN_ICD AND KILN_NEW_VULKAN_LAYER)
  # Its own JSON file leaves the library to be found by its name, which is the system's layer's too.
  file(READ ${KILN_NEW_VULKAN_LAYER}/share/vulkan/explicit_layer.d/VkLayer_khronos_validation.json layer)
  string(JSON layer SET "${layer}" layer library_path "\"${KILN_NEW_VULKAN_LAYER}/lib/libVkLayer_khronos_validation.so\"")
  file(WRITE ${CMAKE_CURRENT_BINARY_DIR}/new_layer/validation.json "${layer}")
  kiln_add_test(backends_cooperative_matrices backends_vulkan_matrices_test KILN_TEST_MATRIX_UNITS=1
    VK_LAYER_PATH=${CMAKE_CURRENT_BINARY_DIR}/new_layer LD_PRELOAD=${KILN_NEW_VULKAN_LAYER}/lib/libstdc++.so.6
    VK_DRIVER_FILES=${KILN_SECOND_VULKAN_ICD} VK_ICD_FILENAMES=${KILN_SECOND_VULKAN_ICD})
endif()
set(KILN_RADV_ICD /usr/share/vulkan/icd.d/radeon_icd.${CMAKE_SYSTEM_PROCESSOR}.json CACHE FILEPATH
  "The JSON file of Mesa's RADV, without which the test of AMD's compiler fails")
target_compile_definitions(backends_radv_test PRIVATE KILN_RADV_ICD="${KILN_RADV_ICD}")
add_dependencies(backends_vulkan_test kiln_vulkan_card)
target_compile_definitions(backends_vulkan_test PRIVATE KILN_VULKAN_CARD="$<TARGET_FILE:kiln_vulkan_card>")
target_link_libraries(backends_large_test PRIVATE kiln_large_programs)
target_link_libraries(backends_guest_test PRIVATE kiln_large_programs)
target_compile_definitions(backends_gpu_test PRIVATE KILN_PTXAS="${KILN_PTXAS}")
target_compile_definitions(backends_traffic_test PRIVATE KILN_PTXAS="${KILN_PTXAS}")
# Lavapipe's subgroups are as wide as its vectors.
foreach(bits 128 512)
  kiln_add_test(backends_subgroups_${bits} "backends_gpu_test;-tc=shuffles*" KILN_TEST_DEVICE=vulkan
    LP_NATIVE_VECTOR_WIDTH=${bits})
endforeach()
target_compile_definitions(backends_tiles_test PRIVATE KILN_PTXAS="${KILN_PTXAS}")

kiln_tests(ops kiln::kiln)

# For tests/pytorch.
add_executable(kiln_run_graph pytorch/run_graph.cpp)
kiln_configure_test(kiln_run_graph)
target_link_libraries(kiln_run_graph PRIVATE kiln::kiln nlohmann_json::nlohmann_json)

add_subdirectory(export)
kiln_tests(export kiln_export_support)
add_dependencies(export_files_test docs_export_graph)
target_compile_definitions(export_files_test PRIVATE KILN_EXPORT_GRAPH="$<TARGET_FILE:docs_export_graph>")
if(KILN_SECOND_VULKAN_ICD)
  kiln_add_test(export_second_vulkan "export_clients_test;-tc=*Vulkan*"
    VK_DRIVER_FILES=${KILN_SECOND_VULKAN_ICD} VK_ICD_FILENAMES=${KILN_SECOND_VULKAN_ICD})
endif()

kiln_tests(tools kiln_cli nlohmann_json::nlohmann_json)
kiln_tests(compat kiln::kiln nlohmann_json::nlohmann_json)
target_include_directories(compat_formats_test PRIVATE support/released)
target_compile_definitions(compat_formats_test PRIVATE KILN_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
foreach(name tools_cli_test tools_checker_test tools_bad_input_test tools_tune_test tools_inspect_test
    compat_formats_test compat_later_cases_test)
  add_dependencies(${name} ir-eval ir-dump ir-ops)
  target_compile_definitions(${name} PRIVATE KILN_BIN_DIR="$<TARGET_FILE_DIR:ir-eval>")
endforeach()

# These see only the public headers. One whose name starts with core_ links only kiln::core.
file(GLOB clients CONFIGURE_DEPENDS compat/clients/*.cpp)
foreach(source ${clients})
  get_filename_component(stem ${source} NAME_WE)
  add_executable(compat_${stem} ${source})
  target_compile_options(compat_${stem} PRIVATE -O0)
  target_compile_definitions(compat_${stem} PRIVATE KILN_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
  if(stem MATCHES ^core_)
    target_link_libraries(compat_${stem} PRIVATE kiln::core)
  else()
    target_link_libraries(compat_${stem} PRIVATE kiln::kiln)
  endif()
  kiln_add_test(compat_${stem} compat_${stem})
  add_dependencies(compat_tests compat_${stem})
endforeach()
target_compile_definitions(tools_inspect_test PRIVATE KILN_PTXAS="${KILN_PTXAS}")
add_subdirectory(compat/export)
add_subdirectory(compat/export_by_name)
add_subdirectory(compat/export_constants)

if(KILN_INSTALL AND NOT KILN_SANITIZE)
  add_subdirectory(package)
endif()

if(kiln_has_python)
  add_subdirectory(python)
  add_subdirectory(bundle)
else()
  message(NOTICE "kiln: with no nanobind, the Python module and the GPU bundle are not tested; tools/test.sh installs it")
endif()

# kiln_example(name [page [EXCERPTS]]): docs/examples/NAME.cpp is built on the public headers alone, and run. The page
# must show the whole of it and of its output; or, with EXCERPTS, nothing but parts of them.
function(kiln_example name)
  set(source ${PROJECT_SOURCE_DIR}/docs/examples/${name}.cpp)
  add_executable(docs_${name} ${source})
  target_link_libraries(docs_${name} PRIVATE kiln::kiln)
  target_compile_options(docs_${name} PRIVATE -O0)
  if(KILN_HAVE_LLD)
    target_link_options(docs_${name} PRIVATE -fuse-ld=lld)
  endif()
  if(ARGC EQUAL 1)
    kiln_add_test(docs_${name} docs_${name})
    return()
  endif()
  set(check example)
  if(EXCERPTS IN_LIST ARGN)
    set(check excerpts)
  endif()
  add_test(NAME docs_${name} COMMAND ${CMAKE_COMMAND} -DPAGE=${PROJECT_SOURCE_DIR}/docs/${ARGV1} -DSOURCE=${source}
    -DPROGRAM=$<TARGET_FILE:docs_${name}> -P ${CMAKE_CURRENT_SOURCE_DIR}/docs/check_${check}.cmake)
endfunction()

kiln_example(first_kernel first-kernel.md)
kiln_example(api api.md EXCERPTS)
kiln_example(radix_sort)
kiln_example(fft)
kiln_example(own_op ops.md)
kiln_example(fit graphs.md)
kiln_example(serve serving.md EXCERPTS)
kiln_example(kernel_in_graph gradients.md)
set_tests_properties(docs_kernel_in_graph PROPERTIES WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}/docs/examples)

set(ONNXRUNTIME_ROOT "" CACHE PATH "A prefix with ONNX Runtime 1.24 or later, without which its example's test fails")
if(ONNXRUNTIME_ROOT)
  add_subdirectory(${PROJECT_SOURCE_DIR}/docs/examples/onnxruntime onnxruntime)
  kiln_configure(kiln_in_onnxruntime)
  target_compile_options(kiln_in_onnxruntime PRIVATE -O0)
endif()
kiln_add_test(docs_onnxruntime "kiln_in_onnxruntime;${PROJECT_SOURCE_DIR}/docs/examples/onnxruntime/rms_norm.kir")
add_test(NAME docs_guest COMMAND ${CMAKE_COMMAND} -DPAGE=${PROJECT_SOURCE_DIR}/docs/guest.md -DROOT=${PROJECT_SOURCE_DIR}
  -P ${CMAKE_CURRENT_SOURCE_DIR}/docs/check_quotations.cmake)

add_test(NAME docs_adding COMMAND ${CMAKE_COMMAND} -DPAGE=${PROJECT_SOURCE_DIR}/docs/adding.md -DROOT=${PROJECT_SOURCE_DIR}
  -P ${CMAKE_CURRENT_SOURCE_DIR}/docs/check_quotations.cmake)

add_test(NAME docs_op_reference COMMAND ${CMAKE_COMMAND} -DPAGE=${PROJECT_SOURCE_DIR}/docs/op-reference.md
  -DPROGRAM=$<TARGET_FILE:ir-ops> -P ${CMAKE_CURRENT_SOURCE_DIR}/docs/check_op_reference.cmake)
