find_package(MLIR 22.1 REQUIRED CONFIG HINTS /usr/lib/llvm-22/lib/cmake/mlir)

add_library(kiln_backends STATIC open.cpp)
kiln_configure(kiln_backends)
target_include_directories(kiln_backends PUBLIC include)
target_link_libraries(kiln_backends PUBLIC kiln_ir)

foreach(name mlir cpu spirv ptx)
  kiln_library(${name} ${name})
  target_include_directories(kiln_${name} PRIVATE include)
  target_include_directories(kiln_${name} SYSTEM PRIVATE ${LLVM_INCLUDE_DIRS} ${MLIR_INCLUDE_DIRS})
  target_link_libraries(kiln_${name} PRIVATE kiln_ir kiln_passes MLIR LLVM)
endforeach()

find_package(TBB REQUIRED)
target_link_libraries(kiln_cpu PRIVATE TBB::tbb)

# Only Vulkan's headers: its loader is opened at run time.
find_path(KILN_VULKAN_INCLUDE_DIR vulkan/vulkan_core.h REQUIRED)
find_package(SPIRV-Tools-opt REQUIRED CONFIG)
find_package(spirv_cross_c_shared REQUIRED CONFIG)
target_include_directories(kiln_spirv SYSTEM PRIVATE ${KILN_VULKAN_INCLUDE_DIR})
target_link_libraries(kiln_spirv PRIVATE SPIRV-Tools-opt spirv-cross-c-shared ${CMAKE_DL_LIBS})

target_link_libraries(kiln_ptx PRIVATE ${CMAKE_DL_LIBS})

foreach(name cpu spirv ptx)
  target_link_libraries(kiln_${name} PRIVATE kiln_mlir)
  target_link_libraries(kiln_backends PRIVATE kiln_${name})
endforeach()
