# docs/examples/vulkan_host, a program that uses Vulkan by itself.

find_library(KILN_VULKAN_LOADER vulkan HINTS $ENV{VULKAN_SDK}/lib)
find_program(KILN_GLSLANG glslangValidator HINTS $ENV{VULKAN_SDK}/bin)
if(NOT KILN_VULKAN_LOADER OR NOT KILN_GLSLANG)
  message(NOTICE "kiln: docs_vulkan_host will fail without Vulkan's loader and glslang (Debian: libvulkan-dev, glslang-tools)")
  add_test(NAME docs_vulkan_host COMMAND ${CMAKE_COMMAND} -E false)
  return()
endif()

set(folder ${PROJECT_SOURCE_DIR}/docs/examples/vulkan_host)
# At configure time, so that a linter finds it in a folder that has not been built.
execute_process(COMMAND ${KILN_GLSLANG} --quiet -V -x -o ${CMAKE_CURRENT_BINARY_DIR}/add_one.inc ${folder}/add_one.comp
  COMMAND_ERROR_IS_FATAL ANY)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${folder}/add_one.comp)

add_executable(docs_vulkan_host ${folder}/main.cpp)
target_compile_options(docs_vulkan_host PRIVATE -O0)
target_include_directories(docs_vulkan_host SYSTEM PRIVATE ${CMAKE_CURRENT_BINARY_DIR} ${KILN_VULKAN_INCLUDE_DIR})
target_link_libraries(docs_vulkan_host PRIVATE kiln::kiln ${KILN_VULKAN_LOADER})
kiln_add_test(docs_vulkan_host docs_vulkan_host)
if(KILN_SECOND_VULKAN_ICD)
  kiln_add_test(docs_vulkan_host_second_vulkan docs_vulkan_host
    VK_DRIVER_FILES=${KILN_SECOND_VULKAN_ICD} VK_ICD_FILENAMES=${KILN_SECOND_VULKAN_ICD})
endif()
