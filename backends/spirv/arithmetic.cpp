#include "backends/spirv/arithmetic.h"

#include <algorithm>
#include <array>

#include <fmt/core.h>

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
    {Op::abs, "", "GL.SAbs", "", ""},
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
  if (ir::is_dot4(op)) return b_.dot4(op, args[0], args[1]);
  if (op == Op::abs && is_integer(type) && !is_signed(type)) return args[0];
  return b_.op(instruction(op, type), ir::info(op).result(type), args);
}

Value Arithmetic::bitcast(DType to, DType from, Value value) {
  if (to == boolean || from == boolean) return cast_integer(to, from, value);
  if (is_real(to) == is_real(from)) return value;
  return b_.op("Bitcast", to, {value});
}

Value Arithmetic::cast(DType to, DType from, Value value) {
  if (to == from) return value;
  if (is_real(to) && is_real(from)) return b_.op("FConvert", to, {value});
  if (is_real(to)) return b_.op(is_signed(from) ? "ConvertSToF" : "ConvertUToF", to, {value});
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
  if ((size_of(from) == 8) != (size_of(to) == 8))
    value = b_.op(is_signed(from) ? "SConvert" : "UConvert", to, {value});
  return size_of(to) < 4 ? apply(Op::bit_and, u32, {value, b_.word(~0U >> spare_bits(to))}) : value;
}

}  // namespace kiln::spirv
