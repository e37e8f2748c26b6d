cmake_minimum_required(VERSION 3.25)

file(STRINGS ir/include/kiln/version.h version REGEX "^#define KILN_VERSION_(MAJOR|MINOR|PATCH) ")
list(TRANSFORM version REPLACE "^.* " "")
list(JOIN version . version)
if(CMAKE_SOURCE_DIR STREQUAL CMAKE_CURRENT_SOURCE_DIR)
  project(kiln VERSION ${version} LANGUAGES C CXX)
else()
  # A VERSION here would become that of a parent which has none.
  project(kiln LANGUAGES C CXX)
  set(PROJECT_VERSION ${version})
endif()

include(CMakeDependentOption)
option(KILN_BUILD_BACKENDS "OFF switches every back end off, so that LLVM and Vulkan are not needed" ON)
cmake_dependent_option(KILN_BACKEND_CPU "Build the CPU back end" ON KILN_BUILD_BACKENDS OFF)
cmake_dependent_option(KILN_BACKEND_VULKAN "Build the Vulkan back end" ON KILN_BUILD_BACKENDS OFF)
cmake_dependent_option(KILN_BACKEND_CUDA "Build the CUDA back end" ON KILN_BUILD_BACKENDS OFF)
option(KILN_BUILD_TOOLS "Build ir-eval, ir-dump and ir-ops" ON)
option(KILN_BUILD_EXAMPLES "Build the programs that run and train a model" ${PROJECT_IS_TOP_LEVEL})
option(KILN_BUILD_TESTS "Build the tests and the manual's examples" ${PROJECT_IS_TOP_LEVEL})
option(KILN_INSTALL "Have `cmake --install` install kiln" ${PROJECT_IS_TOP_LEVEL})
option(KILN_WERROR "Treat warnings as errors" OFF)
set(KILN_SANITIZE "" CACHE STRING "address (ASan, UBSan and, with Clang, the fuzzers), thread (TSan), or empty")

if(PROJECT_IS_TOP_LEVEL)
  set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
  if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
    set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
  endif()
endif()
# -O3 builds a fifth slower, and the code that must be fast is generated.
string(REPLACE "-O3" "-O2" CMAKE_CXX_FLAGS_RELEASE "${CMAKE_CXX_FLAGS_RELEASE}")
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
# A change to the library relinks none of the programs that share it, and they find it wherever the folder is copied.
set(CMAKE_LINK_DEPENDS_NO_SHARED ON)
set(CMAKE_BUILD_RPATH_USE_ORIGIN ON)

# kiln_need(package debian_package way_out find_package_arguments...). A parent project may have made the target.
macro(kiln_need package debian_package way_out)
  if(NOT TARGET ${package}::${package})
    find_package(${package} ${ARGN} QUIET CONFIG)
  endif()
  if(NOT ${package}_FOUND AND NOT TARGET ${package}::${package})
    message(FATAL_ERROR "kiln needs the CMake package ${package}, which was not found\n"
      "Fix: install it (Debian has it in ${debian_package}), or add where it is to CMAKE_PREFIX_PATH. ${way_out}")
  endif()
endmacro()

kiln_need(fmt libfmt-dev "")
kiln_need(nlohmann_json nlohmann-json3-dev "")
# It is all headers, so the installed libraries do not need it.
set(kiln_json $<BUILD_INTERFACE:nlohmann_json::nlohmann_json>)
find_package(Threads REQUIRED)

include(CheckLinkerFlag)
check_linker_flag(CXX -fuse-ld=lld KILN_HAVE_LLD)

if(KILN_SANITIZE)
  include(tests/sanitizers.cmake)
endif()

# What every target of ours is built with. Internal headers are included from the root: "ir/core/module.h".
function(kiln_configure target)
  target_compile_features(${target} PUBLIC cxx_std_20)
  target_include_directories(${target} PRIVATE ${PROJECT_SOURCE_DIR})
  # The reference must round a product and a sum separately. -Wrestrict misfires in GCC 12's std::string.
  target_compile_options(${target} PRIVATE -ffp-contract=off -Wall -Wextra -Wpedantic
    $<$<CXX_COMPILER_ID:GNU>:-Wno-restrict> $<$<BOOL:${KILN_WERROR}>:-Werror>)
  target_link_libraries(${target} PRIVATE Threads::Threads)
  if(NOT target STREQUAL "kiln_fmt")
    target_link_libraries(${target} PRIVATE kiln_fmt)
  endif()
  if(KILN_HAVE_LLD)
    target_link_options(${target} PRIVATE -fuse-ld=lld)
  endif()
endfunction()

# Only fmt's headers are used, so that kiln's users may link any fmt of their own, or none.
add_library(kiln_fmt STATIC ir/support/fmt_library.cpp)
kiln_configure(kiln_fmt)
target_include_directories(kiln_fmt SYSTEM PUBLIC
  $<BUILD_INTERFACE:$<TARGET_PROPERTY:fmt::fmt,INTERFACE_INCLUDE_DIRECTORIES>>)

# kiln_precompile(target headers...): parsing these would be a third of the build. clang-tidy runs without them, and
# so notices a missing include.
function(kiln_precompile target)
  target_precompile_headers(${target} PRIVATE <algorithm> <array> <cmath> <filesystem> <functional> <map> <memory> <mutex>
    <optional> <set> <span> <string> <unordered_map> <unordered_set> <variant> <vector> <fmt/core.h> ${ARGN})
endfunction()

# kiln_library(name folder headers...): every source under `folder`, with its include/ as the public headers.
function(kiln_library name folder)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${folder}/*.cpp)
  list(FILTER sources EXCLUDE REGEX "/${folder}/(support/fmt_library.cpp|graph/[^/]*)$")
  add_library(kiln_${name} STATIC ${sources})
  kiln_configure(kiln_${name})
  kiln_precompile(kiln_${name} ${ARGN})
  # Nothing replaces a function of kiln's at run time, so the compiler may inline any of them.
  target_compile_options(kiln_${name} PRIVATE -fno-semantic-interposition)
  if(KILN_SANITIZE)
    kiln_sanitize_library(kiln_${name})
  endif()
  if(EXISTS ${CMAKE_CURRENT_SOURCE_DIR}/${folder}/include)
    target_include_directories(kiln_${name} PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/${folder}/include>)
  endif()
endfunction()

# Each folder is a target, and links only what it may use.
kiln_library(ir ir <kiln/builder.h>)
target_link_libraries(kiln_ir PRIVATE ${kiln_json})
kiln_library(reference reference <ir/core/module.h>)
target_link_libraries(kiln_reference PUBLIC kiln_ir)
# These let the reference's loops become SIMD instructions, and change no result.
target_compile_options(kiln_reference PRIVATE -fno-math-errno -fno-trapping-math
  $<$<CXX_COMPILER_ID:GNU>:-fvect-cost-model=dynamic> $<$<CXX_COMPILER_ID:Clang>:-Wno-pass-failed>)
kiln_library(passes passes <ir/core/rewriter.h>)
target_link_libraries(kiln_passes PUBLIC kiln_ir)
kiln_library(ops ops <kiln/registry.h>)
# Ops only call the builder, which does the work. Optimising those calls makes them four times as slow to compile.
target_compile_options(kiln_ops PRIVATE -O0)
set_source_files_properties(ops/core/expr_pool.cpp PROPERTIES COMPILE_OPTIONS -O2 SKIP_PRECOMPILE_HEADERS ON)
target_link_libraries(kiln_ops PUBLIC kiln_ir kiln_passes kiln_reference PRIVATE ${kiln_json})
kiln_library(graph ops/graph <kiln/graph.h>)
target_link_libraries(kiln_graph PUBLIC kiln_ops)

add_library(kiln_core INTERFACE)
target_link_libraries(kiln_core INTERFACE kiln_graph)
add_library(kiln::core ALIAS kiln_core)

set(kiln_has_everything OFF)
if(KILN_BACKEND_CPU AND KILN_BACKEND_VULKAN AND KILN_BACKEND_CUDA AND KILN_BUILD_TOOLS)
  set(kiln_has_everything ON)
endif()

# A parent project builds only what it links or runs.
set(on_demand "")
if(NOT PROJECT_IS_TOP_LEVEL AND NOT KILN_INSTALL)
  set(on_demand EXCLUDE_FROM_ALL)
endif()

add_subdirectory(backends ${on_demand})
add_subdirectory(tools ${on_demand})
if(SKBUILD)
  add_subdirectory(tools/python)
elseif(PROJECT_IS_TOP_LEVEL AND NOT KILN_SANITIZE)
  add_subdirectory(tools/python EXCLUDE_FROM_ALL)
endif()
include(tools/cmake/KilnAddKernel.cmake)
if(KILN_INSTALL)
  include(tools/cmake/install.cmake)
endif()
if(KILN_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
