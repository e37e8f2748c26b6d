#pragma once

#include <map>
#include <utility>
#include <vector>

#include "backends/spirv/builder.h"
#include "ir/core/expr.h"

namespace kiln::spirv {

/// Emits the constants, operators and casts of one entry point.
class Arithmetic {
 public:
  /// `zero` gives a word that holds 0 without the driver's knowing it.
  Arithmetic(Builder& builder, std::function<Value()> zero) : b_(builder), zero_(std::move(zero)) {}

  Value constant(Scalar value);
  /// An operator, function, `select`, cast or bitcast, given the values of its operands.
  Value apply(const ir::Expr& expr, const std::vector<Value>& args);
  /// An operator or function over operands of `type`.
  Value apply(ir::Op op, DType type, const std::vector<Value>& args);
  Value bitcast(DType to, DType from, Value value);
  /// The same number, in a form that the driver cannot see through.
  Value disguise(DType type, Value value);

 private:
  Value test(ir::Op op, DType type, Value x, double number);
  Value magnitude(DType type, Value x);
  Value mend_root(DType type, Value x, Value root);
  Value mend_whole(ir::Op op, DType type, Value x, Value whole);
  Value cast(DType to, DType from, Value value);
  Value cast_integer(DType to, DType from, Value value);
  /// Emits a function of emulation.h, applied to a value of `type`.
  Value emulate(ir::Expr (*definition)(const ir::Expr&), DType type, Value value);
  /// The integer that a float is about to be made from, in a form that the driver cannot fold.
  Value hide(DType type, Value integer);

  Builder& b_;
  std::function<Value()> zero_;
  std::map<std::pair<DType, std::uint64_t>, Value> hidden_;
};

}  // namespace kiln::spirv
