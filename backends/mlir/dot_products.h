#pragma once

// `dot4_i8` and its kin are first written as calls, since the best instructions depend on the whole sum that
// they stand in, and on what is known of their operands' bits.

#include <string>
#include <vector>

#include "ir/core/op.h"

namespace llvm {
class Function;
class Module;
class TargetMachine;
}  // namespace llvm

namespace kiln::codegen {

/// The function to call, on two i32s or vectors of them.
std::string dot4_placeholder(ir::Op op, unsigned lanes);
std::vector<llvm::Function*> users_of_dot4(llvm::Module& module);
/// Replaces each such call.
void select_dot_products(llvm::Function& function, const llvm::TargetMachine& machine);

}  // namespace kiln::codegen
