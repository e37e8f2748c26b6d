# Sets kiln_llvm_libraries to the static archives of the parts of MLIR and LLVM that the back ends use.

kiln_need(MLIR "libmlir-22-dev, mlir-22-tools and llvm-22-dev" "It must be 22.1. Or set KILN_BUILD_BACKENDS=OFF."
  22.1 HINTS /usr/lib/llvm-22/lib/cmake/mlir)

block(PROPAGATE kiln_llvm_libraries)
  llvm_map_components_to_libnames(wanted X86CodeGen X86AsmParser AArch64CodeGen NVPTXCodeGen OrcJIT Passes)
  # An LLVM that was built without the second has no such target, which the loop below passes over.
  list(APPEND wanted LLVMExecutionEngine LLVMPerfJITEvents)
  list(APPEND wanted MLIRBuiltinToLLVMIRTranslation MLIRLLVMToLLVMIRTranslation MLIRNVVMToLLVMIRTranslation
    MLIRSPIRVSerialization MLIRBytecodeWriter)

  # Linking those targets would bring in the shared LLVM, which Debian's MLIR archives name, and Z3.
  set(archives "")
  while(wanted)
    list(POP_FRONT wanted name)
    if(TARGET ${name} AND name MATCHES "^(LLVM|MLIR)." AND NOT $<TARGET_FILE:${name}> IN_LIST archives)
      list(APPEND archives $<TARGET_FILE:${name}>)
      get_property(needs TARGET ${name} PROPERTY INTERFACE_LINK_LIBRARIES)
      list(APPEND wanted ${needs})
    endif()
  endwhile()

  find_library(KILN_ZLIB_LIBRARY NAMES libz.a z)
  find_library(KILN_ZSTD_LIBRARY NAMES libzstd.a zstd libzstd.so.1)
  set(kiln_llvm_libraries -Wl,--start-group ${archives} -Wl,--end-group)
  foreach(name ZLIB ZSTD)
    if(KILN_${name}_LIBRARY)
      list(APPEND kiln_llvm_libraries ${KILN_${name}_LIBRARY})
    endif()
  endforeach()
endblock()
