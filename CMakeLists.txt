cmake_minimum_required(VERSION 3.25)
project(kiln VERSION 0.1.0 LANGUAGES C CXX)

option(KILN_BUILD_TESTS "Build the tests and the manual's examples" ${PROJECT_IS_TOP_LEVEL})
option(KILN_BUILD_BACKENDS "Build the back ends and the tools. Without them, neither LLVM nor Vulkan is needed" ON)
option(KILN_WERROR "Treat warnings as errors" OFF)
set(KILN_SANITIZE "" CACHE STRING "address (ASan, UBSan and, with Clang, the fuzzers), thread (TSan), or empty")

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
# -O3 builds a fifth slower, and the code that must be fast is generated.
string(REPLACE "-O3" "-O2" CMAKE_CXX_FLAGS_RELEASE "${CMAKE_CXX_FLAGS_RELEASE}")
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)

find_package(fmt REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(Threads REQUIRED)

include(CheckLinkerFlag)
check_linker_flag(CXX -fuse-ld=lld KILN_HAVE_LLD)

if(KILN_SANITIZE)
  include(tests/sanitizers.cmake)
endif()

# What every target of ours is built with. Internal headers are included from the root: "ir/module.h".
function(kiln_configure target)
  target_compile_features(${target} PUBLIC cxx_std_20)
  target_include_directories(${target} PRIVATE ${PROJECT_SOURCE_DIR})
  # The reference must round a product and a sum separately. -Wrestrict misfires in GCC 12's std::string.
  target_compile_options(${target} PRIVATE -ffp-contract=off -Wall -Wextra -Wpedantic
    $<$<CXX_COMPILER_ID:GNU>:-Wno-restrict> $<$<BOOL:${KILN_WERROR}>:-Werror>)
  target_link_libraries(${target} PRIVATE fmt::fmt Threads::Threads)
  if(KILN_HAVE_LLD)
    target_link_options(${target} PRIVATE -fuse-ld=lld)
  endif()
endfunction()

# kiln_library(name folder): every source under `folder`, with its include/ as the public headers.
function(kiln_library name folder)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${folder}/*.cpp)
  add_library(kiln_${name} STATIC ${sources})
  kiln_configure(kiln_${name})
  if(KILN_SANITIZE)
    kiln_sanitize_library(kiln_${name})
  endif()
  if(EXISTS ${CMAKE_CURRENT_SOURCE_DIR}/${folder}/include)
    target_include_directories(kiln_${name} PUBLIC ${folder}/include)
  endif()
endfunction()

# Each folder is a target, and links only what it may use.
kiln_library(ir ir)
target_link_libraries(kiln_ir PRIVATE nlohmann_json::nlohmann_json)
kiln_library(reference reference)
target_link_libraries(kiln_reference PUBLIC kiln_ir)
# These let the reference's loops become SIMD instructions, and change no result.
target_compile_options(kiln_reference PRIVATE -fno-math-errno -fno-trapping-math
  $<$<CXX_COMPILER_ID:GNU>:-fvect-cost-model=dynamic> $<$<CXX_COMPILER_ID:Clang>:-Wno-pass-failed>)
kiln_library(passes passes)
target_link_libraries(kiln_passes PUBLIC kiln_ir)
kiln_library(ops ops)
# Ops only call the builder, which does the work. Optimising those calls makes them four times as slow to compile.
target_compile_options(kiln_ops PRIVATE -O0)
target_link_libraries(kiln_ops PUBLIC kiln_ir kiln_passes kiln_reference)

add_library(kiln_core INTERFACE)
target_link_libraries(kiln_core INTERFACE kiln_ops)
add_library(kiln::core ALIAS kiln_core)

if(KILN_BUILD_BACKENDS)
  add_subdirectory(backends)
  add_library(kiln INTERFACE)
  target_link_libraries(kiln INTERFACE kiln_core kiln_backends)
  add_library(kiln::kiln ALIAS kiln)
  add_subdirectory(tools)
endif()
if(KILN_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
