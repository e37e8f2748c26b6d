#pragma once

// How the adjoint of each load adds to its array's gradient, and which loops may be reversed in their own
// order.

#include "passes/autodiff/owners.h"

namespace kiln::autodiff {

struct Accumulation {
  /// If set, it adds to a variable throughout this statement, and to memory once after it.
  const ir::Stmt* across = nullptr;
  bool is_summed = false;  ///< The workgroup adds its parts up, and its first invocation adds that to memory.
  bool is_atomic = false;
  /// Short loops within `across` whose counters choose the element. The variable is an array with an axis for
  /// each.
  std::vector<const ir::Stmt*> axes = {};
};

/// For each active load from a buffer or a shared array.
std::unordered_map<const ir::Stmt*, Accumulation> plan_accumulations(const Outline& outline,
                                                                     const Owners& owners,
                                                                     const Symbols& active);

/// Whether the kernel stores no element of the buffer twice by these accesses, and makes no others to it.
bool stores_once(const Outline& outline, const Owners& owners, const std::vector<const ir::Stmt*>& accesses);

/// Whether the adjoints of the loop's trips give the same in any order. `fixed` are the buffers whose
/// gradients are only read.
bool is_order_free(const Outline& outline, const ir::Stmt& loop, const Symbols& active, const Symbols& fixed);

}  // namespace kiln::autodiff
