# The target kiln_python puts the package `kiln` in python/ of the build folder. A wheel installs it.

find_package(Python 3.11 QUIET COMPONENTS Interpreter Development.Module)
if(Python_FOUND)
  execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir OUTPUT_VARIABLE nanobind_hint
    OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
  find_package(nanobind QUIET CONFIG HINTS ${nanobind_hint})
endif()
if(NOT nanobind_FOUND OR nanobind_VERSION VERSION_LESS 2.10)
  set(problem "kiln's Python module needs Python 3.11 or later, with its headers, and nanobind 2.10 or later.")
  set(fix "Fix: install nanobind with pip, and configure again with Python_EXECUTABLE set to that Python.")
  if(SKBUILD)
    message(FATAL_ERROR "${problem}\n${fix}")
  endif()
  add_custom_target(kiln_python COMMAND ${CMAKE_COMMAND} -E echo ${problem} COMMAND ${CMAKE_COMMAND} -E echo ${fix}
    COMMAND ${CMAKE_COMMAND} -E false VERBATIM)
  return()
endif()

set(package ${PROJECT_BINARY_DIR}/python/kiln)
file(GLOB files CONFIGURE_DEPENDS kiln/*.py kiln/*.pyi kiln/py.typed)
file(MAKE_DIRECTORY ${package})
foreach(file IN LISTS files)
  configure_file(${file} ${package}/ COPYONLY)
endforeach()

nanobind_add_module(kiln_python NB_SUPPRESS_WARNINGS native.cpp tensors.cpp)
kiln_configure(kiln_python)
target_compile_definitions(kiln_python PRIVATE KILN_VERSION="${PROJECT_VERSION}")
target_link_libraries(kiln_python PRIVATE kiln::kiln)
# A RUNPATH would hide the interpreter's own search path. The system's C++ library would then be loaded in place of
# conda's, and be too old for whatever is imported next.
target_link_options(kiln_python PRIVATE LINKER:--disable-new-dtags)
set_target_properties(kiln_python PROPERTIES OUTPUT_NAME _native LIBRARY_OUTPUT_DIRECTORY ${package}
  INSTALL_RPATH "$ORIGIN/lib")
set(kiln_python_interpreter ${Python_EXECUTABLE} PARENT_SCOPE)
set(kiln_has_python ON PARENT_SCOPE)

if(SKBUILD)
  set_target_properties(ir-eval ir-dump ir-ops PROPERTIES INSTALL_RPATH "$ORIGIN/../lib")
  install(TARGETS kiln_python DESTINATION kiln)
  install(TARGETS kiln DESTINATION kiln/lib)
  install(TARGETS ir-eval ir-dump ir-ops DESTINATION kiln/bin)
endif()
