cmake_minimum_required(VERSION 3.25)
project(kiln_in_onnxruntime CXX)
if(NOT TARGET kiln::kiln)
  find_package(kiln REQUIRED)
endif()
find_path(ONNXRUNTIME_INCLUDE onnxruntime_cxx_api.h REQUIRED HINTS ${ONNXRUNTIME_ROOT}/include
  PATH_SUFFIXES onnxruntime onnxruntime/core/session)
find_library(ONNXRUNTIME_LIBRARY onnxruntime REQUIRED HINTS ${ONNXRUNTIME_ROOT}/lib)

add_executable(kiln_in_onnxruntime main.cpp custom_op.cpp)
target_include_directories(kiln_in_onnxruntime SYSTEM PRIVATE ${ONNXRUNTIME_INCLUDE})
target_link_libraries(kiln_in_onnxruntime PRIVATE kiln::kiln ${ONNXRUNTIME_LIBRARY})
# The engine may bring a newer C++ library than the compiler's, which is found beside it at run time.
target_link_options(kiln_in_onnxruntime PRIVATE LINKER:--allow-shlib-undefined)
