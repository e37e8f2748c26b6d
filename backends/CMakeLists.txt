add_library(kiln_backends STATIC export.cpp open.cpp)
kiln_configure(kiln_backends)
target_include_directories(kiln_backends PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>)
target_link_libraries(kiln_backends PUBLIC kiln_ir PRIVATE kiln_export)

kiln_library(export export)
target_link_libraries(kiln_export PRIVATE kiln_ir kiln_passes ${kiln_json})

set(any_backend OFF)
if(KILN_BACKEND_CPU OR KILN_BACKEND_VULKAN OR KILN_BACKEND_CUDA)
  set(any_backend ON)
  kiln_need(MLIR "libmlir-22-dev, mlir-22-tools and llvm-22-dev" "It must be 22.1. Or set KILN_BUILD_BACKENDS=OFF."
    22.1 HINTS /usr/lib/llvm-22/lib/cmake/mlir)
endif()

# kiln_backend(name is_on): the folder NAME, or else absent/NAME.cpp, whose functions say that it is off.
function(kiln_backend name is_on)
  if(is_on)
    kiln_library(${name} ${name})
    target_include_directories(kiln_${name} SYSTEM PRIVATE ${LLVM_INCLUDE_DIRS} ${MLIR_INCLUDE_DIRS})
    target_link_libraries(kiln_${name} PRIVATE kiln_ir kiln_passes $<BUILD_INTERFACE:MLIR> $<BUILD_INTERFACE:LLVM>
      $<INSTALL_INTERFACE:kiln::libMLIR> $<INSTALL_INTERFACE:kiln::libLLVM>)
  else()
    add_library(kiln_${name} STATIC absent/${name}.cpp)
    kiln_configure(kiln_${name})
    target_link_libraries(kiln_${name} PRIVATE kiln_ir)
  endif()
  target_include_directories(kiln_${name} PRIVATE include)
endfunction()

kiln_backend(mlir ${any_backend})
kiln_backend(cpu ${KILN_BACKEND_CPU})
kiln_backend(spirv ${KILN_BACKEND_VULKAN})
kiln_backend(ptx ${KILN_BACKEND_CUDA})

if(KILN_BACKEND_CPU)
  kiln_need(TBB libtbb-dev "Or set KILN_BACKEND_CPU=OFF.")
  target_link_libraries(kiln_cpu PRIVATE TBB::tbb)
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
  kiln_need(spirv_cross_c_shared libspirv-cross-c-shared-dev ${way_out})
  target_include_directories(kiln_spirv SYSTEM PRIVATE ${KILN_VULKAN_INCLUDE_DIR})
  target_link_libraries(kiln_spirv PRIVATE SPIRV-Tools-opt spirv-cross-c-shared ${CMAKE_DL_LIBS})
endif()

target_link_libraries(kiln_ptx PRIVATE ${CMAKE_DL_LIBS})

foreach(name cpu spirv ptx)
  target_link_libraries(kiln_${name} PRIVATE kiln_mlir)
  target_link_libraries(kiln_backends PRIVATE kiln_${name})
endforeach()

# For the installed package, which links these two without loading LLVM's CMake files.
if(any_backend)
  foreach(name MLIR LLVM)
    get_target_property(configurations ${name} IMPORTED_CONFIGURATIONS)
    list(GET configurations 0 configuration)
    get_target_property(file ${name} IMPORTED_LOCATION_${configuration})
    get_target_property(soname ${name} IMPORTED_SONAME_${configuration})
    cmake_path(GET file PARENT_PATH folder)
    cmake_path(GET soname FILENAME soname)
    set(kiln_${name}_soname ${soname} PARENT_SCOPE)
    set(kiln_${name}_folder ${folder} PARENT_SCOPE)
  endforeach()
endif()
