#pragma once

#include <functional>
#include <unordered_set>

#include "ir/core/module.h"

namespace kiln::cpu {

/// Which values of a lowered kernel may differ within some set of invocations. It errs towards "may".
class Divergence {
 public:
  /// `is_source` says which ids, loads, atomics and collectives differ whatever their operands are.
  Divergence(const ir::Kernel& kernel, const std::function<bool(const ir::Expr&)>& is_source);

  /// Of a `let`, a variable or a counter.
  bool varies(const ir::Symbol& symbol) const { return varying_.contains(&symbol); }
  /// Whether the invocations may take different ways through an `if` or a loop.
  bool diverges(const ir::Stmt& control) const { return varying_.contains(&control); }

 private:
  std::unordered_set<const void*> varying_;
};

}  // namespace kiln::cpu
