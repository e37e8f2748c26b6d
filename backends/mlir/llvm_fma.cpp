// A correctly rounded a * b + c for a processor that has no such instruction, where LLVM would call the C
// library for each lane. The method is Boldo and Melquiond's: a sum that is rounded to odd, in a format with
// two more bits, can be rounded again without harm.

#include <utility>

#include "backends/mlir/llvm_builder.h"

namespace kiln::codegen {

using ir::Op;

namespace {

/// Exact arithmetic on f64s, in as many lanes as it is told.
class Exact {
 public:
  /// A rounded result, and what the rounding lost.
  using Pair = std::pair<Value, Value>;

  Exact(LlvmBuilder& builder, unsigned lanes) : b_(builder), lanes_(lanes) {}

  Value number(double value) { return b_.constant(value, lanes_); }
  Value add(Value x, Value y) { return b_.compute(Op::add, f64, f64, {x, y}); }
  Value sub(Value x, Value y) { return b_.compute(Op::sub, f64, f64, {x, y}); }
  Value mul(Value x, Value y) { return b_.compute(Op::mul, f64, f64, {x, y}); }
  Value test(Op op, Value x, double y) { return b_.compute(op, boolean, f64, {x, number(y)}); }

  Pair sum(Value x, Value y) {
    const Value rounded = add(x, y);
    const Value of_y = sub(rounded, x);
    const Value lost_of_x = sub(x, sub(rounded, of_y));
    return {rounded, add(lost_of_x, sub(y, of_y))};
  }

  Pair product(Value x, Value y) {
    const Value rounded = mul(x, y);
    const auto [x_high, x_low] = halves(x);
    const auto [y_high, y_low] = halves(y);
    Value lost = sub(mul(x_high, y_high), rounded);
    for (const auto& [left, right] : {Pair{x_high, y_low}, {x_low, y_high}, {x_low, y_low}})
      lost = add(lost, mul(left, right));
    return {rounded, lost};
  }

  /// The exact sum if it is an f64, and otherwise its neighbour whose last bit is 1.
  Value odd_sum(Value x, Value y) {
    const auto [rounded, lost] = sum(x, y);
    const Value is_inexact = test(Op::gt, b_.compute(Op::abs, f64, f64, {lost}), 0);
    const Value bits = b_.compute(Op::bitcast, u64, f64, {rounded});
    const Value signs = b_.compute(Op::bit_xor, u64, u64, {bits, b_.compute(Op::bitcast, u64, f64, {lost})});
    const Value towards_zero =
        b_.sub(bits, b_.compute(Op::shr, u64, u64, {signs, b_.number(bits.getType(), 63)}));
    const Value odd = b_.bit_or(towards_zero, b_.number(bits.getType(), 1));
    return b_.select(is_inexact, b_.compute(Op::bitcast, f64, u64, {odd}), rounded);
  }

  /// Whether x is 0, or from 1 / bound to `bound` in size.
  Value is_within(Value x, double bound) {
    const Value size = b_.compute(Op::abs, f64, f64, {x});
    const Value not_large = test(Op::le, size, bound);
    const Value not_small = test(Op::ge, size, 1 / bound);
    return b_.bit_and(not_large, b_.bit_or(not_small, test(Op::eq, x, 0)));
  }

 private:
  Pair halves(Value x) {
    const Value scaled = mul(x, number(0x1p27 + 1));
    const Value high = sub(scaled, sub(scaled, x));
    return {high, sub(x, high)};
  }

  LlvmBuilder& b_;
  unsigned lanes_;
};

}  // namespace

Value LlvmBuilder::unfused_fma(Value a, Value b, Value c) {
  const unsigned lanes = lanes_of(a.getType());
  Exact exact(*this, lanes);
  if (element_of(a.getType()).isF32()) {
    for (Value* operand : {&a, &b, &c}) *operand = cast(f64, f32, *operand);
    const Value product = exact.mul(a, b);
    const auto with_care = [&] { return cast(f32, f64, exact.odd_sum(product, c)); };
    // Rounding twice does harm only where the first gives a tie of the second: its last 29 bits are a 1 and
    // then 0s, or else the result is subnormal.
    const Value sum = exact.add(product, c);
    const Value rounded = cast(f32, f64, sum);
    const Value bits = compute(Op::bitcast, u64, f64, {sum});
    const Type words = compute(Op::bitcast, u32, f32, {rounded}).getType();
    const Value last = compute(Op::shl, u32, u32, {resize(bits, integer(32)), number(words, 3)});
    const Value is_tie = compare(Compare::eq, last, number(words, 0x8000'0000));
    const Value size =
        compute(Op::shl, u32, u32, {compute(Op::bitcast, u32, f32, {rounded}), number(words, 1)});
    const Value is_tiny = compare(Compare::ult, sub(size, number(words, 1)), number(words, 0x100'0000));
    const Value doubt = bit_or(is_tie, is_tiny);
    return choose(
        lanes == 0 ? doubt : intrinsic("llvm.vector.reduce.or", integer(1), {doubt}), with_care,
        [&] { return rounded; }, Odds::unlikely);
  }
  // Near the ends of the range the parts would overflow or underflow.
  Value is_tame = exact.is_within(c, 0x1p900);
  for (const Value factor : {a, b}) is_tame = bit_and(is_tame, exact.is_within(factor, 0x1p400));
  const auto in_parts = [&] {
    const auto [product, product_lost] = exact.product(a, b);
    const auto [sum, sum_lost] = exact.sum(c, product);
    const Value rest = exact.odd_sum(sum_lost, product_lost);
    const Value is_whole = exact.test(Op::eq, rest, 0);  // Adding a 0 could change the sign of one.
    return select(is_whole, sum, exact.add(sum, rest));
  };
  return choose(
      lanes == 0 ? is_tame : intrinsic("llvm.vector.reduce.and", integer(1), {is_tame}), in_parts,
      [&] { return intrinsic("llvm.fma", a.getType(), {a, b, c}); }, Odds::likely);
}

}  // namespace kiln::codegen
