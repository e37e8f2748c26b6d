#include "backends/cpu/lanes.h"

#include <algorithm>
#include <bit>

#include "ir/support/messages.h"

namespace kiln::cpu {

using ir::Op;

namespace {

bool is_index_type(DType type) { return is_integer(type) && is_arithmetic(type); }

unsigned bits_of(DType type) { return static_cast<unsigned>(size_of(type)) * 8; }

std::uint64_t raw(std::int64_t value) { return static_cast<std::uint64_t>(value); }

/// The number nearest to 0 that is the same as `value` in `type`.
std::int64_t centred(std::uint64_t value, DType type) {
  return size_of(type) == 4 ? static_cast<std::int32_t>(value) : static_cast<std::int64_t>(value);
}

unsigned zeros_of(std::int64_t value) { return static_cast<unsigned>(std::countr_zero(raw(value))); }

unsigned zeros_of_root(const Lanes& value) { return value.root ? value.root_zeros : 64; }

Op mirrored(Op op) {
  switch (op) {
    case Op::lt: return Op::gt;
    case Op::le: return Op::ge;
    case Op::gt: return Op::lt;
    default: return Op::le;
  }
}

}  // namespace

Lanes LaneOps::constant(Scalar value) {
  if (!is_index_type(value.type())) return uniform(value.type(), b_.constant(value));
  return {value.type(), false, {}, centred(value.bits(), value.type())};
}

Value LaneOps::scalar(const Lanes& value) {
  if (value.varying) ir::bug("a value that was found to be the same in every lane is not");
  return value.root ? b_.add(value.root, value.offset) : b_.number(b_.type(value.type), value.offset);
}

Value LaneOps::vector(const Lanes& value) {
  if (value.varying) return value.root;
  const Value first = b_.splat(scalar(value), width_);
  return value.stride == 0 ? first : b_.add(first, b_.ramp(b_.type(value.type), width_, value.stride));
}

Lanes LaneOps::apply(Op op, const Lanes& a, const Lanes& b) {
  return compute(op, ir::info(op).result(a.type), {a, b});
}

Lanes LaneOps::compute(Op op, DType type, const std::vector<Lanes>& operands) {
  if (std::optional<Lanes> result = linear(op, type, operands)) return *result;
  const bool varies = !std::ranges::all_of(operands, &Lanes::is_uniform);
  const bool divides = (op == Op::div || op == Op::rem) && is_integer(type);
  if (varies && divides && !operands[1].constant()) return divide(operands[0], operands[1], op == Op::rem);
  std::vector<Value> values;
  for (const Lanes& operand : operands) {
    const bool scalar_condition = op == Op::select && values.empty() && operand.is_uniform();
    values.push_back(materialize(operand, varies && !scalar_condition));
  }
  Lanes result{type, varies, b_.compute(op, type, operands.back().type, values)};
  if (varies && type == boolean) {
    summarize_order(result, op, operands.front(), operands.back());
    summarize_equality(result, op, operands.front(), operands.back());
    summarize_logic(result, op, operands.front(), operands.back());
  }
  return result;
}

std::optional<Lanes> LaneOps::linear(Op op, DType type, const std::vector<Lanes>& operands) {
  const Lanes& a = operands.front();
  const Lanes& b = operands.back();
  if (!is_index_type(type) || !is_index_type(a.type) || a.varying || b.varying) return std::nullopt;
  const std::optional<std::int64_t> number = b.constant();
  const auto power = [&] {
    return static_cast<std::int64_t>(std::uint64_t{1} << (raw(*number) % bits_of(type)));
  };
  switch (op) {
    case Op::add:
    case Op::sub: return sum(a, b, op == Op::sub);
    case Op::neg: return scaled(a, -1);
    case Op::mul:
      if (number) return scaled(a, *number);
      return a.constant() ? std::optional(scaled(b, *a.constant())) : std::nullopt;
    case Op::shl: return number ? std::optional(scaled(a, power())) : std::nullopt;
    case Op::shr: return number ? split(a, power(), false) : std::nullopt;
    case Op::div:
    case Op::rem: return number ? split(a, *number, op == Op::rem) : std::nullopt;
    case Op::bit_and:
      return number ? split(a, static_cast<std::int64_t>(raw(*number) + 1), true) : std::nullopt;
    case Op::cast:
    case Op::bitcast:
      if (size_of(type) <= size_of(a.type)) {
        const Value root = a.root ? b_.resize(a.root, b_.type(type)) : Value();
        return Lanes{type,        false, root, centred(raw(a.offset), type), centred(raw(a.stride), type),
                     a.root_zeros};
      }
      if (a.ascends) return Lanes{type, false, b_.resize(scalar(a), b_.type(type)), 0, a.stride};
      return std::nullopt;
    default: return std::nullopt;
  }
}

Lanes LaneOps::sum(const Lanes& a, const Lanes& b, bool subtract) {
  const auto combine = [&](std::int64_t x, std::int64_t y) {
    return centred(subtract ? raw(x) - raw(y) : raw(x) + raw(y), a.type);
  };
  Value root = a.root;
  if (b.root && subtract) {
    root = b_.sub(a.root ? a.root : b_.zero(b.root.getType()), b.root);
  } else if (b.root) {
    root = a.root ? b_.add(a.root, b.root) : b.root;
  }
  return {a.type,
          false,
          root,
          combine(a.offset, b.offset),
          combine(a.stride, b.stride),
          std::min(zeros_of_root(a), zeros_of_root(b))};
}

Lanes LaneOps::scaled(const Lanes& a, std::int64_t factor) {
  const auto times = [&](std::int64_t x) { return centred(raw(x) * raw(factor), a.type); };
  return {a.type,          false,           a.root ? b_.mul(a.root, factor) : Value(),
          times(a.offset), times(a.stride), std::min(64U, a.root_zeros + zeros_of(factor))};
}

// Where a strip lies within one multiple of the divisor, as for `local_index / 32` and `local_index % 32`,
// the quotient is uniform and the remainder affine.
std::optional<Lanes> LaneOps::split(const Lanes& a, std::int64_t divisor, bool remainder) {
  if (a.stride != 1 || is_signed(a.type) || divisor < width_ || !std::has_single_bit(raw(divisor)))
    return std::nullopt;
  if (std::min(zeros_of_root(a), zeros_of(a.offset)) < zeros_of(width_)) return std::nullopt;
  const Value by = b_.number(b_.type(a.type), divisor);
  if (!remainder) return uniform(a.type, b_.udiv(scalar(a), by));
  return Lanes{a.type, false, b_.urem(scalar(a), by), 0, 1, zeros_of(width_)};
}

// If an affine value does not wrap within the strip, its two ends tell how it compares with a uniform one.
void LaneOps::summarize_order(Lanes& result, Op op, const Lanes& a, const Lanes& b) {
  constexpr std::int64_t longest_stride = 1 << 20;
  if (!ir::is_comparison(op) || op == Op::eq || op == Op::ne) return;
  if (a.is_uniform() && b.is_affine()) return summarize_order(result, mirrored(op), b, a);
  if (!a.is_affine() || !b.is_uniform() || a.stride > longest_stride || a.stride < -longest_stride) return;
  Value low = scalar(a);
  Value high = b_.add(low, a.stride * (width_ - 1));
  if (a.stride < 0) std::swap(low, high);
  const Value ordered = b_.compare(codegen::predicate(Op::le, a.type), low, high);
  const auto holds = [&](Value end) { return b_.compare(codegen::predicate(op, a.type), end, scalar(b)); };
  const bool less = op == Op::lt || op == Op::le;
  result.all = b_.bit_and(ordered, holds(less ? high : low));
  result.none = b_.bit_and(ordered, b_.bit_not(holds(less ? low : high)));
}

// No two consecutive lanes are equal to one value, and its distance from lane 0 tells whether any is.
void LaneOps::summarize_equality(Lanes& result, Op op, const Lanes& a, const Lanes& b) {
  if ((op != Op::eq && op != Op::ne) || a.varying || b.varying) return;
  if (a.is_uniform() && b.is_affine()) return summarize_equality(result, op, b, a);
  if (a.stride != 1 || !b.is_uniform()) return;
  result.all = b_.constant(false);
  result.none = b_.compare(Compare::uge, scalar(sum(b, a, true)), b_.number(b_.type(a.type), width_));
  if (op == Op::ne) std::swap(result.all, result.none);
}

void LaneOps::summarize_logic(Lanes& result, Op op, const Lanes& a, const Lanes& b) {
  if (op == Op::logical_not) {
    result.all = a.none;
    result.none = a.all;
  }
  if (op != Op::bit_and && op != Op::bit_or) return;
  // Only where both sides have a summary: one that rests on a single side would fail needlessly.
  if ((a.varying && !a.all) || (b.varying && !b.all)) return;
  const auto everywhere = [&](const Lanes& x) { return x.varying ? x.all : x.root; };
  const auto nowhere = [&](const Lanes& x) { return x.varying ? x.none : b_.bit_not(x.root); };
  const bool both = op == Op::bit_and;
  result.all = both ? b_.bit_and(everywhere(a), everywhere(b)) : b_.bit_or(everywhere(a), everywhere(b));
  result.none = both ? b_.bit_or(nowhere(a), nowhere(b)) : b_.bit_and(nowhere(a), nowhere(b));
}

Value LaneOps::narrow(Value mask, const Lanes& condition) {
  return mask ? b_.bit_and(mask, vector(condition)) : vector(condition);
}

Value LaneOps::any(Value mask) {
  return b_.compare(Compare::ne, bits(mask), b_.number(b_.integer(width_), 0));
}

Value LaneOps::all(Value mask) {
  return b_.compare(Compare::eq, bits(mask), b_.number(b_.integer(width_), -1));
}

}  // namespace kiln::cpu
