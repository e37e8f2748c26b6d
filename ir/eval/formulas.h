#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <tuple>
#include <unordered_map>
#include <vector>

#include "ir/core/expr.h"

namespace kiln::ir {

using Params = std::unordered_map<const Symbol*, Scalar>;

/// Whether one operation on integers gives another result than unbounded integers would.
Expr overflows(const Expr& operation);

/// Pure expressions over params, as one list in which each distinct value stands once, after its operands.
/// Constants are folded, and `&&` and `||` become `&` and `|`.
class Formulas {
 public:
  /// From now on, the name stands for this value. Any other name is a param.
  void define(const Symbol& name, const Expr& value);
  /// Returns the entry that equals `root`.
  Expr add(const Expr& root);
  /// Adds `root`, and returns the entry that says whether an operation on the way to it overflows.
  Expr add_overflow(const Expr& root);

  const std::vector<Expr>& values() const { return values_; }
  /// Of anything that has been added.
  std::size_t position_of(const Expr& expr) const { return added_.at(expr.get()).position; }

  /// The value of each entry.
  std::vector<Scalar> evaluate(const Params& params) const;
  void evaluate(const Params& params, std::vector<Scalar>& results) const;
  /// The first operation that overflowed on the way to `root`, given those values; or null.
  Expr first_overflow(Expr root, const std::vector<Scalar>& values) const;

 private:
  using Operands = std::array<std::uint32_t, 3>;
  struct Added {
    Expr node;  // Keeps the key's address from being reused.
    std::uint32_t position = 0;
    Expr overflow = {};
  };

  std::uint32_t intern(const Expr& expr);
  Expr overflow_of(const Expr& expr) const;

  std::vector<Expr> values_;
  std::vector<Operands> operands_;
  std::map<std::tuple<Operands, std::uint64_t, const Symbol*, Op, DType>, std::uint32_t> entries_;
  std::unordered_map<const Node*, Added> added_;
  std::unordered_map<const Symbol*, Expr> definitions_;
};

}  // namespace kiln::ir
