# No file may include a header of a layer above its own. ROOT is the project's folder.
cmake_minimum_required(VERSION 3.25)

# From the bottom up. A file belongs to the first that its path starts with.
set(layers ir/support ir/core ir/math ir/eval ir/text ir/builder ir/launch ir/runtime ir/files reference
  passes/passes.h passes/support passes/analysis passes/optimize passes/legalize passes/autodiff passes/pipeline
  ops/core ops/tiling ops/library ops/graph backends tools)

function(find_layer path result)
  foreach(layer IN LISTS layers)
    if(path MATCHES "^${layer}")
      list(FIND layers ${layer} position)
      set(${result} ${position} PARENT_SCOPE)
      return()
    endif()
  endforeach()
  message(FATAL_ERROR "${path} is in no layer\nFix: move it into one of the folders in tests/layers.cmake.")
endfunction()

foreach(folder ir reference passes ops backends tools)
  file(GLOB_RECURSE paths RELATIVE ${ROOT} ${ROOT}/${folder}/*.h ${ROOT}/${folder}/*.cpp)
  if(NOT paths)
    message(FATAL_ERROR "${ROOT}/${folder} has no sources")
  endif()
  list(FILTER paths EXCLUDE REGEX /include/kiln/)
  foreach(path IN LISTS paths)
    find_layer(${path} own)
    file(STRINGS ${ROOT}/${path} lines REGEX "^#include \".*/")
    foreach(line IN LISTS lines)
      string(REGEX REPLACE "^#include \"([^\"]*).*" "\\1" header "${line}")
      find_layer(${header} used)
      if(used GREATER own)
        message(SEND_ERROR "${path} includes ${header}, which is above it\nFix: move what it needs down.")
      endif()
    endforeach()
  endforeach()
endforeach()
