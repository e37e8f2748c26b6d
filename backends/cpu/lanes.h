#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "backends/mlir/llvm_builder.h"

namespace kiln::cpu {

using codegen::Compare;
using codegen::LlvmBuilder;
using codegen::Odds;
using codegen::Type;
using codegen::Value;

/// One value of the language across the lanes of a strip. Unless it is `varying`, it is held as one scalar.
struct Lanes {
  DType type = u32;
  bool varying = false;
  /// The vector, or the scalar. For integers that are not varying, lane i holds root + offset + stride * i,
  /// wrapped, and a null root is 0. The offset is kept apart so that it can go into an address.
  Value root = {};
  std::int64_t offset = 0;
  std::int64_t stride = 0;
  unsigned root_zeros = 0;  ///< Low bits of the root that are known to be 0.
  bool ascends = false;     ///< A u32 id: no lane that runs has wrapped.
  /// For a varying bool, scalars that imply that it is true in every lane, or in none. Either may be null.
  Value all = {};
  Value none = {};

  bool is_uniform() const { return !varying && stride == 0; }
  bool is_affine() const { return !varying && stride != 0; }
  std::optional<std::int64_t> constant() const {
    return is_uniform() && !root ? std::optional(offset) : std::nullopt;
  }
};

/// Arithmetic on Lanes, which keeps a value scalar for as long as it can.
class LaneOps {
 public:
  LaneOps(LlvmBuilder& builder, unsigned width) : b_(builder), width_(width) {}

  LlvmBuilder& builder() const { return b_; }
  unsigned width() const { return width_; }

  Lanes constant(Scalar value);
  static Lanes uniform(DType type, Value scalar) { return {type, false, scalar}; }
  static Lanes varying(DType type, Value vector) { return {type, true, vector}; }
  /// 0, 1, 2, ... as u32.
  Lanes lane_numbers() const { return {u32, false, {}, 0, width_ == 1 ? 0 : 1}; }

  /// Lane 0 of a value that is not varying.
  Value scalar(const Lanes& value);
  Value vector(const Lanes& value);
  /// The vector or the scalar, as `as_vector` says.
  Value materialize(const Lanes& value, bool as_vector) { return as_vector ? vector(value) : scalar(value); }

  Lanes compute(ir::Op op, DType type, const std::vector<Lanes>& operands);
  /// For an operator whose result type follows from its operands.
  Lanes apply(ir::Op op, const Lanes& a, const Lanes& b);
  Lanes negate(const Lanes& condition) { return compute(ir::Op::logical_not, boolean, {condition}); }

  /// A division in a strip that lies between two multiples of the divisor.
  struct SharedQuotient {
    Value holds;  ///< Whether the strip does. Otherwise the rest mean nothing.
    Lanes quotient;
    Lanes remainder;
  };
  /// Whether that is worth a test at run time: `a` counts up, and `b` is uniform but not known.
  bool may_share_quotient(const Lanes& a, const Lanes& b) const;
  SharedQuotient share_quotient(const Lanes& a, const Lanes& b);

  // A mask is a vector of i1, or null where every lane runs.
  /// The lanes of `mask` in which `condition` holds.
  Value narrow(Value mask, const Lanes& condition);
  /// Lane i as bit i of an integer.
  Value bits(Value mask) { return b_.bitcast(mask, b_.integer(width_)); }
  Value any(Value mask);
  Value all(Value mask);
  /// A scalar that implies that a varying condition holds in every lane.
  Value surely_all(const Lanes& condition) { return condition.all ? condition.all : all(condition.root); }

 private:
  std::optional<Lanes> linear(ir::Op op, DType type, const std::vector<Lanes>& operands);
  Lanes sum(const Lanes& a, const Lanes& b, bool subtract);
  Lanes scaled(const Lanes& a, std::int64_t factor);
  Lanes divide(const Lanes& a, const Lanes& b, bool remainder);
  Lanes divide_wide(const Lanes& a, const Lanes& b, bool remainder);
  std::optional<Lanes> split(const Lanes& a, std::int64_t divisor, bool remainder);
  void summarize_order(Lanes& result, ir::Op op, const Lanes& a, const Lanes& b);
  void summarize_equality(Lanes& result, ir::Op op, const Lanes& a, const Lanes& b);
  void summarize_logic(Lanes& result, ir::Op op, const Lanes& a, const Lanes& b);

  LlvmBuilder& b_;
  unsigned width_;
};

}  // namespace kiln::cpu
