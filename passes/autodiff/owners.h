#pragma once

#include <string>

#include "passes/autodiff/outline.h"

namespace kiln::autodiff {

/// What an element tells of the invocation that reaches it by one access.
struct Owner {
  /// How its place in the workgroup, and its workgroup, follow from the element; empty where they do not. Two
  /// accesses with equal texts find the same.
  std::string local, group;
  bool is_once = false;  ///< One invocation reaches no element twice by it.
};

using Owners = std::unordered_map<const ir::Stmt*, Owner>;

/// For each access to a buffer or a shared array among `wanted`.
Owners find_owners(const ir::Module& module, const Outline& outline, const Symbols& wanted);

}  // namespace kiln::autodiff
