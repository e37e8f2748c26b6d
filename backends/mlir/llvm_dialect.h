#pragma once

// For the files that implement LlvmBuilder.

#include <mlir/Dialect/LLVMIR/LLVMDialect.h>
#include <mlir/IR/Builders.h>

#include "backends/mlir/llvm_builder.h"

namespace kiln::codegen {

namespace LLVM = mlir::LLVM;

template <class Operation, class... Args>
Operation LlvmBuilder::make(Args&&... args) {
  return Operation::create(*builder_, location_, std::forward<Args>(args)...);
}

}  // namespace kiln::codegen
