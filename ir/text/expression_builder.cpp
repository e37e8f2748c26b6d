#include "ir/text/expression_builder.h"

#include <fmt/core.h>

#include "ir/core/reject.h"
#include "ir/core/typing.h"

namespace kiln::ir {

namespace {

/// The type of the same kind as `like` that has `bytes` bytes.
DType resized(DType like, std::size_t bytes) {
  for (const DType type : {u8, i8, u16, i16, f16, u32, i32, f32, u64, i64, f64}) {
    if (size_of(type) == bytes && is_float(type) == is_float(like) && is_signed(type) == is_signed(like)) {
      return type;
    }
  }
  return like;
}

Expr make_operation(Op op, std::vector<Expr> args, std::uint64_t run, Span where) {
  if (!is_collective(op)) return apply(op, std::move(args), where);
  return collective(op, std::move(args), static_cast<std::uint32_t>(run), where);
}

}  // namespace

MaybeTyped ExpressionBuilder::literal(const Literal& value, Span where) {
  literals_.push_back(value);
  return {constant(Scalar::from_bits(u64, literals_.size() - 1), where),
          LiteralNeeds{.floating = value.is_float(),
                       .sign = value.is_negative(),
                       .past_32_bits = !value.fit(u32) && !value.fit(i32),
                       .past_i64 = !value.fit(i64) && !value.is_negative()}};
}

MaybeTyped ExpressionBuilder::operation(Op op, const std::vector<MaybeTyped>& operands, Span where,
                                        std::uint32_t run) {
  if (const Literal* bare = bare_literal(operands.front()); bare != nullptr && op == Op::neg)
    return literal(bare->negated(), where);
  const auto [untyped, type] = infer_operation(op, operands, widened(Width::narrow));
  std::vector<Expr> args;
  args.reserve(operands.size());
  for (const MaybeTyped& operand : operands)
    args.push_back(untyped ? operand.node : with_type(operand, type));
  const Expr node = make_operation(op, std::move(args), run, where);
  return {untyped ? node : checked(node), untyped};
}

Expr ExpressionBuilder::conversion(Op op, DType type, const MaybeTyped& operand, Span where) {
  const Literal* bare = bare_literal(operand);
  if (op == Op::cast) {
    return bare != nullptr ? constant(bare->cast(type), where)
                           : checked(convert(op, type, without_context(operand), where));
  }
  const LiteralNeeds needs = operand.untyped.value_or(LiteralNeeds());
  const DType natural = default_type(needs, widened(Width::narrow));
  // 64-bit constants are signed for the sake of arithmetic; a pattern of bits need not be.
  const DType from = natural == i64 && !needs.sign ? u64 : natural;
  Expr result = checked(convert(op, type, with_type(operand, resized(from, size_of(type))), where));
  return bare != nullptr ? constant(Scalar::from_bits(type, result->args[0]->bits), where) : result;
}

Expr ExpressionBuilder::checked(Expr expr) const {
  check_node(module_, expr);
  return expr;
}

Expr ExpressionBuilder::with_type(const MaybeTyped& value, DType type) const {
  if (!value.untyped) return value.node;
  return give_type(value.node, [&](const Expr& old, std::vector<Expr> args) {
    if (!args.empty()) return checked(make_operation(old->op, std::move(args), old->bits, old->where));
    const Literal& number = literals_[old->bits];
    if (const std::optional<Scalar> fitted = number.fit(type)) return constant(*fitted, old->where);
    reject(module_, {ErrorCode::type_mismatch, old->where,
                     fmt::format("this {} does not fit {}, the type that it takes here",
                                 number.is_float() ? "float" : "number", name_of(type)),
                     number.how_to_fit(type)});
  });
}

Expr ExpressionBuilder::without_context(const MaybeTyped& value, Width width) const {
  return with_type(value, common_type({&value, 1}, widened(width)));
}

const Literal* ExpressionBuilder::bare_literal(const MaybeTyped& value) const {
  return value.untyped && value.node->op == Op::constant ? &literals_[value.node->bits] : nullptr;
}

}  // namespace kiln::ir
