#include "backends/spirv/arithmetic.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <unordered_map>

#include <fmt/core.h>

#include "backends/spirv/emulation.h"
#include "ir/support/messages.h"

namespace kiln::spirv {

namespace {

using ir::Op;

/// An operation's instruction for each class of operand. An empty one has been lowered away.
struct Instructions {
  Op op;
  std::string_view for_float, for_signed, for_unsigned, for_bool;
};

constexpr auto table = std::to_array<Instructions>({
    {Op::neg, "FNegate", "SNegate", "SNegate", ""},
    {Op::logical_not, "", "", "", "LogicalNot"},
    {Op::bit_not, "", "Not", "Not", ""},
    {Op::mul, "FMul", "IMul", "IMul", ""},
    {Op::div, "FDiv", "SDiv", "UDiv", ""},
    {Op::rem, "", "", "UMod", ""},  // SRem is undefined for negative operands on Vulkan.
    {Op::add, "FAdd", "IAdd", "IAdd", ""},
    {Op::sub, "FSub", "ISub", "ISub", ""},
    {Op::shl, "", "ShiftLeftLogical", "ShiftLeftLogical", ""},
    {Op::shr, "", "ShiftRightArithmetic", "ShiftRightLogical", ""},
    {Op::bit_and, "", "BitwiseAnd", "BitwiseAnd", "LogicalAnd"},
    {Op::bit_xor, "", "BitwiseXor", "BitwiseXor", "LogicalNotEqual"},
    {Op::bit_or, "", "BitwiseOr", "BitwiseOr", "LogicalOr"},
    {Op::eq, "FOrdEqual", "IEqual", "IEqual", "LogicalEqual"},
    {Op::ne, "FUnordNotEqual", "INotEqual", "INotEqual", "LogicalNotEqual"},
    {Op::lt, "FOrdLessThan", "SLessThan", "ULessThan", ""},
    {Op::le, "FOrdLessThanEqual", "SLessThanEqual", "ULessThanEqual", ""},
    {Op::gt, "FOrdGreaterThan", "SGreaterThan", "UGreaterThan", ""},
    {Op::ge, "FOrdGreaterThanEqual", "SGreaterThanEqual", "UGreaterThanEqual", ""},
    {Op::popcount, "", "BitCount", "BitCount", ""},
    {Op::min, "", "GL.SMin", "GL.UMin", ""},
    {Op::max, "", "GL.SMax", "GL.UMax", ""},
    {Op::abs, "GL.FAbs", "GL.SAbs", "", ""},
    {Op::sqrt, "GL.Sqrt", "", "", ""},
    {Op::fma, "GL.Fma", "", "", ""},
    {Op::floor, "GL.Floor", "", "", ""},
    {Op::ceil, "GL.Ceil", "", "", ""},
    {Op::round, "GL.RoundEven", "", "", ""},
});

std::string_view instruction(Op op, DType type) {
  const auto* row = std::ranges::find(table, op, &Instructions::op);
  std::string_view name;
  if (row != table.end()) {
    name = type == boolean   ? row->for_bool
           : is_float(type)  ? row->for_float
           : is_signed(type) ? row->for_signed
                             : row->for_unsigned;
  }
  if (name.empty()) ir::bug(fmt::format("`{}` of {} reached SPIR-V", ir::info(op).name, name_of(type)));
  return name;
}

bool is_real(DType type) { return type == f32 || type == f64; }

}  // namespace

Value Arithmetic::constant(Scalar value) {
  // A zero is hidden from every driver: it costs nothing, and the module may be run on any.
  const DType type = value.type();
  if (!is_real(type) || !(b_.profile().hide_floats || value.to_double() == 0)) return b_.constant(value);
  Value& hidden = hidden_[{type, value.bits()}];
  if (hidden) return hidden;
  return hidden = b_.hoist([&] {
    const auto half = [&](unsigned shift) {
      return b_.op("BitwiseXor", u32, {b_.word(static_cast<std::uint32_t>(value.bits() >> shift)), zero_()});
    };
    if (type == f32) return b_.op("Bitcast", f32, {half(0)});
    const Value low = half(0);
    return b_.join_words(f64, low, half(32));
  });
}

Value Arithmetic::apply(const ir::Expr& expr, const std::vector<Value>& args) {
  const DType operands = expr->args.front()->type;
  switch (expr->op) {
    case Op::select: return b_.op("Select", expr->type, args);
    case Op::cast: return cast(expr->type, operands, args[0]);
    case Op::bitcast: return bitcast(expr->type, operands, args[0]);
    default: return apply(expr->op, operands, args);
  }
}

Value Arithmetic::apply(Op op, DType type, const std::vector<Value>& args) {
  if (op == Op::mul_hi) return b_.mul_hi(is_signed(type), args[0], args[1]);
  if (op == Op::abs && is_integer(type) && !is_signed(type)) return args[0];
  if (op == Op::round && type == f64 && b_.profile().emulate_round)
    return emulate(round_double, f64, args[0]);
  if (op == Op::abs && is_real(type)) return magnitude(type, args[0]);
  const Value result = b_.op(instruction(op, type), ir::info(op).gives_bool ? boolean : type, args);
  if (ir::is_comparison(op) && size_of(type) == 8 && b_.profile().hide_origins)
    return cast_integer(boolean, u32, disguise(u32, cast_integer(u32, boolean, result)));
  if (op == Op::sqrt) return mend_root(type, args[0], result);
  if (op == Op::floor || op == Op::ceil || op == Op::round) return mend_whole(op, type, args[0], result);
  return result;
}

// Without float_controls2, GLSL's functions need not keep signed zeros, infinities and NaNs. Even with it
// they may flush subnormals. Comparisons, selects, sums and products keep all four, and so can mend them.

Value Arithmetic::test(Op op, DType type, Value x, double number) {
  return apply(op, type, {x, constant(Scalar(number).cast(type))});
}

Value Arithmetic::magnitude(DType type, Value x) {
  if (type == f32)
    return bitcast(f32, u32, apply(Op::bit_and, u32, {bitcast(u32, f32, x), b_.word(0x7fff'ffff)}));
  // A device with f64 may have no 64-bit integers.
  const Value negated = apply(Op::sub, f64, {constant(0.0), x});
  return b_.op("Select", f64, {test(Op::le, f64, x, 0), negated, x});
}

Value Arithmetic::mend_root(DType type, Value x, Value root) {
  // Such a driver also takes every root to be positive, but that of -0 is -0.
  if (b_.profile().hide_floats) root = disguise(type, root);
  if (!b_.profile().float_controls2) {
    const Value is_positive = test(Op::gt, type, x, 0);
    const Value is_plain = apply(Op::bit_and, boolean, {is_positive, test(Op::lt, type, x, HUGE_VAL)});
    root = b_.op("Select", type, {is_plain, root, x});
  }
  // SPIR-V leaves the root of a negative number undefined.
  return b_.op("Select", type, {test(Op::lt, type, x, 0), constant(Scalar(std::nan("")).cast(type)), root});
}

Value Arithmetic::mend_whole(Op op, DType type, Value x, Value whole) {
  if (op != Op::round) {  // Only after a subnormal was flushed is it on the wrong side.
    const Value is_wrong = apply(op == Op::floor ? Op::gt : Op::lt, type, {whole, x});
    whole = b_.op("Select", type, {is_wrong, constant(Scalar(op == Op::floor ? -1 : 1).cast(type)), whole});
  }
  if (b_.profile().float_controls2) return whole;
  const Value zero = apply(Op::mul, type, {x, constant(Scalar(0).cast(type))});
  whole = b_.op("Select", type, {test(Op::eq, type, whole, 0), zero, whole});
  return b_.op("Select", type, {test(Op::lt, type, magnitude(type, x), HUGE_VAL), whole, x});
}

Value Arithmetic::bitcast(DType to, DType from, Value value) {
  if (to == boolean || from == boolean) return cast_integer(to, from, value);
  if (is_real(to) == is_real(from)) return value;
  return b_.op("Bitcast", to, {is_real(to) ? hide(from, value) : value});
}

Value Arithmetic::cast(DType to, DType from, Value value) {
  if (to == from) return value;
  if (from == f16) return emulate(half_to_float, u32, value);
  if (to == f16) return emulate(float_to_half, f32, value);
  if (is_real(to) && is_real(from)) return b_.op("FConvert", to, {value});
  if (is_real(to)) return b_.op(is_signed(from) ? "ConvertSToF" : "ConvertUToF", to, {hide(from, value)});
  if (is_real(from)) return b_.op(is_signed(to) ? "ConvertFToS" : "ConvertFToU", to, {value});
  return cast_integer(to, from, value);
}

Value Arithmetic::cast_integer(DType to, DType from, Value value) {
  if (to == from) return value;
  const auto number = [&](DType type, std::uint64_t bits) {
    return b_.constant(Scalar::from_bits(type, bits));
  };
  if (to == boolean) return b_.op("INotEqual", boolean, {value, number(from, 0)});
  if (from == boolean) return b_.op("Select", to, {value, number(to, 1), number(to, 0)});
  const auto spare_bits = [](DType type) { return 32 - 8 * static_cast<std::uint32_t>(size_of(type)); };
  if (size_of(from) < 4 && is_signed(from)) {
    const Value spare = b_.word(spare_bits(from));
    value = apply(Op::shr, i32, {apply(Op::shl, i32, {value, spare}), spare});
  }
  if ((size_of(from) == 8) != (size_of(to) == 8)) {
    value = b_.op(is_signed(from) ? "SConvert" : "UConvert", to, {value});
    if (size_of(to) == 8 && is_signed(from) && b_.profile().hide_origins) value = disguise(to, value);
  }
  return size_of(to) < 4 ? apply(Op::bit_and, u32, {value, b_.word(~0U >> spare_bits(to))}) : value;
}

Value Arithmetic::emulate(ir::Expr (*definition)(const ir::Expr&), DType type, Value value) {
  const ir::Expr input = ir::constant(type, 0);  // It only stands for `value`.
  const ir::Expr graph = definition(input);
  std::unordered_map<const ir::Node*, Value> values = {{input.get(), value}};
  for (const ir::Expr& node : ir::post_order(graph)) {
    if (node.get() == input.get()) continue;
    std::vector<Value> args;
    for (const ir::Expr& arg : node->args) args.push_back(values.at(arg.get()));
    values[node.get()] = args.empty() ? constant(*ir::as_constant(node)) : apply(node, args);
  }
  return values.at(graph.get());
}

Value Arithmetic::hide(DType type, Value integer) {
  return b_.profile().hide_floats ? disguise(type, integer) : integer;
}

Value Arithmetic::disguise(DType type, Value value) {
  const DType bits = size_of(type) == 8 ? u64 : u32;
  if (is_real(type)) return b_.op("Bitcast", type, {disguise(bits, b_.op("Bitcast", bits, {value}))});
  return apply(Op::bit_xor, bits, {value, cast_integer(bits, u32, zero_())});
}

}  // namespace kiln::spirv
