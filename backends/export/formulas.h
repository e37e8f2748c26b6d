#pragma once

// Expressions over params, in a form that C and other languages can evaluate line by line.

#include <cstddef>
#include <map>
#include <span>
#include <unordered_map>
#include <vector>

#include "ir/core/module.h"

namespace kiln::exporting {

/// Expressions that share their nodes. They have no math function and nothing lazy, and are in the form
/// that passes/pipeline.h leaves for Vulkan: each operation is defined in C for the operands that it gets.
class Formulas {
 public:
  Formulas() = default;
  /// Replaces each of `roots`, which are over the params of `module` and have no `&&` or `||`.
  Formulas(const ir::Module& module, std::span<ir::Expr* const> roots);

  /// Every distinct node, each after its operands.
  const std::vector<ir::Expr>& values() const { return values_; }
  std::size_t position_of(const ir::Expr& value) const { return positions_.at(value.get()); }

 private:
  void number(const ir::Expr& root);

  std::vector<ir::Expr> values_;
  std::unordered_map<const ir::Node*, std::size_t> positions_;
  std::map<std::tuple<const ir::Symbol*, DType, std::uint64_t>, std::size_t> leaves_;
};

}  // namespace kiln::exporting
