#pragma once

#include <vector>

#include "backends/spirv/builder.h"
#include "ir/core/expr.h"

namespace kiln::spirv {

/// Emits operators and casts.
class Arithmetic {
 public:
  explicit Arithmetic(Builder& builder) : b_(builder) {}

  /// An operator, function, `select`, cast or bitcast, given the values of its operands.
  Value apply(const ir::Expr& expr, const std::vector<Value>& args);
  /// An operator or function over operands of `type`.
  Value apply(ir::Op op, DType type, const std::vector<Value>& args);
  Value bitcast(DType to, DType from, Value value);

 private:
  Value cast(DType to, DType from, Value value);
  Value cast_integer(DType to, DType from, Value value);

  Builder& b_;
};

}  // namespace kiln::spirv
