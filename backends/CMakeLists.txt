# The back ends, and the one shared library that holds all of kiln and every library that it uses.

add_library(kiln_pipelines STATIC pipelines.cpp)
kiln_configure(kiln_pipelines)
target_link_libraries(kiln_pipelines PUBLIC kiln_passes)

add_library(kiln_backends STATIC dump.cpp export.cpp memory_report.cpp open.cpp report.cpp source_lines.cpp)
kiln_configure(kiln_backends)
target_include_directories(kiln_backends PUBLIC include)
target_link_libraries(kiln_backends PRIVATE kiln_reference kiln_passes)
kiln_precompile(kiln_backends <ir/launch/plan.h>)

kiln_library(export export <ir/launch/plan.h>)
target_link_libraries(kiln_export PRIVATE kiln_ir kiln_passes ${kiln_json})

set(any_backend OFF)
set(third_party "")
if(KILN_BACKEND_CPU OR KILN_BACKEND_VULKAN OR KILN_BACKEND_CUDA)
  set(any_backend ON)
  include(${PROJECT_SOURCE_DIR}/tools/cmake/llvm.cmake)
  list(APPEND third_party ${kiln_llvm_libraries})
endif()

# kiln_backend(name is_on headers...): the folder NAME, or else absent/NAME.cpp, whose functions say that it is off.
function(kiln_backend name is_on)
  if(is_on)
    kiln_library(${name} ${name} <ir/runtime/driver.h> ${ARGN})
    target_include_directories(kiln_${name} SYSTEM PRIVATE ${LLVM_INCLUDE_DIRS} ${MLIR_INCLUDE_DIRS})
    target_link_libraries(kiln_${name} PRIVATE kiln_ir kiln_passes)
  else()
    add_library(kiln_${name} STATIC absent/${name}.cpp)
    kiln_configure(kiln_${name})
    target_link_libraries(kiln_${name} PRIVATE kiln_ir)
  endif()
  target_include_directories(kiln_${name} PRIVATE include)
endfunction()

kiln_backend(mlir ${any_backend})
kiln_backend(cpu ${KILN_BACKEND_CPU} <mlir/IR/Value.h>)
kiln_backend(spirv ${KILN_BACKEND_VULKAN})
kiln_backend(ptx ${KILN_BACKEND_CUDA})
if(any_backend)
  kiln_backend(cache ON)
endif()

if(KILN_BACKEND_VULKAN)
  set(way_out "Or set KILN_BACKEND_VULKAN=OFF.")
  # Only Vulkan's headers: its loader is opened at run time.
  find_path(KILN_VULKAN_INCLUDE_DIR vulkan/vulkan_core.h HINTS $ENV{VULKAN_SDK}/include)
  if(NOT KILN_VULKAN_INCLUDE_DIR)
    message(FATAL_ERROR "kiln needs Vulkan's headers, which were not found\n"
      "Fix: install them (Debian has them in libvulkan-dev), or set KILN_VULKAN_INCLUDE_DIR. ${way_out}")
  endif()
  kiln_need(SPIRV-Tools-opt spirv-tools ${way_out})
  foreach(part core glsl hlsl msl)
    kiln_need(spirv_cross_${part} libspirv-cross-c-shared-dev ${way_out})
  endforeach()
  target_include_directories(kiln_spirv SYSTEM PRIVATE ${KILN_VULKAN_INCLUDE_DIR})
  target_link_libraries(kiln_spirv PRIVATE SPIRV-Tools-opt spirv-cross-hlsl spirv-cross-msl spirv-cross-glsl)
  list(APPEND third_party SPIRV-Tools-opt spirv-cross-hlsl spirv-cross-msl spirv-cross-glsl)
endif()

# Their functions take LLVM's or MLIR's types, so nothing outside the library could call them.
set_source_files_properties(cpu/access.cpp cpu/frame.cpp cpu/lanes.cpp cpu/strip.cpp cpu/strip_control.cpp
  cpu/division.cpp cpu/strip_scalar.cpp
  cpu/transposing.cpp mlir/llvm_arithmetic.cpp mlir/llvm_builder.cpp mlir/llvm_fma.cpp mlir/llvm_lines.cpp
  mlir/masked_stores.cpp mlir/annotate.cpp mlir/dot_products.cpp
  ptx/nvvm_builder.cpp ptx/warpgroups.cpp spirv/arithmetic.cpp spirv/builder.cpp spirv/resources.cpp
  PROPERTIES COMPILE_OPTIONS -fvisibility=hidden)

set(parts ir reference passes graph pipelines backends export mlir cpu spirv ptx ops)
if(any_backend)
  list(APPEND parts cache)
endif()
list(TRANSFORM parts PREPEND kiln_)
add_library(kiln SHARED)
add_library(kiln::kiln ALIAS kiln)
kiln_configure(kiln)
# The first copy of an inline function is the one that is kept, so optimised code comes first.
foreach(part IN LISTS parts)
  target_sources(kiln PRIVATE $<TARGET_OBJECTS:${part}>)
endforeach()
target_link_libraries(kiln PRIVATE ${third_party} ${CMAKE_DL_LIBS})
foreach(folder ir reference passes ops backends)
  target_include_directories(kiln INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/${folder}/include>)
endforeach()
# Its threads outlive a dlclose, so it is never unloaded.
set(exports ${CMAKE_CURRENT_SOURCE_DIR}/kiln.map)
target_link_options(kiln PRIVATE LINKER:--version-script=${exports} LINKER:-Bsymbolic-functions,--gc-sections,--as-needed
  LINKER:-z,nodelete $<$<NOT:$<BOOL:${KILN_SANITIZE}>>:LINKER:--no-undefined>)
set_target_properties(kiln PROPERTIES LINK_DEPENDS ${exports} LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
# The compile cache tells builds apart by it.
target_link_options(kiln PRIVATE LINKER:--build-id)
# A wheel cannot hold symbolic links.
if(NOT SKBUILD)
  set_target_properties(kiln PROPERTIES SOVERSION ${PROJECT_VERSION})
endif()
