#pragma once

#include "passes/autodiff/accumulations.h"
#include "passes/autodiff/declarations.h"

namespace kiln::autodiff {

/// The type in which a value's gradient is added up.
constexpr DType adjoint_type(DType type) { return type == f64 ? f64 : f32; }

/// What the reverse of a kernel is written in terms of.
struct Reversal {
  const ir::Module& module;
  const Symbols& active;
  Declarations& declarations;
  /// By the forward's buffer: where its contents are as the kernel starts, and where its gradient is.
  std::unordered_map<const ir::Symbol*, ir::SymbolRef> primals = {}, adjoints = {};
  Symbols fixed = {};  ///< The buffers whose gradients are only read, since no element is stored twice.
};

/// The body of the kernel that takes the gradients of what this one wrote to those of what it read.
ir::Block reverse_kernel(const Reversal& reversal, const Outline& outline, const Owners& owners);

}  // namespace kiln::autodiff
