#pragma once

// An export may hold code for several processors, and finds out which of them it runs on.

#include <string>
#include <vector>

#include "backends/mlir/llvm_builder.h"

namespace kiln::cpu {

/// The processors of a list such as "x86-64-v3,x86-64-v4", the most demanding first. "" is the host's.
std::vector<codegen::Machine> machines_named(const std::string& list);

/// Writes code that asks the processor what it has. It gives the u32 position of the first of `machines`
/// whose code can run there, or their number.
codegen::Value find_runnable(codegen::LlvmBuilder& builder, const std::vector<codegen::Machine>& machines);

}  // namespace kiln::cpu
