#include "ir/eval/formulas.h"

#include <algorithm>
#include <cmath>

#include "ir/core/operators.h"
#include "ir/eval/arithmetic.h"

namespace kiln::ir {

namespace {

Expr cast_changes(const Expr& from, const Expr& to) {
  const DType type = to->type;
  if (is_float(from->type)) {
    const double past_top = std::ldexp(1.0, static_cast<int>(width_of(type)) - (is_signed(type) ? 1 : 0));
    const Expr whole = call(Op::trunc, {cast(f64, from)});
    return logical_not((whole >= (is_signed(type) ? -past_top : 0.0)) & (whole < past_top));
  }
  const Expr wide = cast(i64, from);
  const Expr differs = ne(wide, cast(i64, to));
  return (from->type == u64) == (type == u64) ? differs : differs | (wide < 0);
}

Expr either(const Expr& a, const Expr& b) {
  return as_constant(a) == Scalar(false) ? b : as_constant(b) == Scalar(false) ? a : a | b;
}

}  // namespace

Expr overflows(const Expr& operation) {
  if (!is_integer(operation->type)) return constant(false);
  const Expr& a = operation->args.front();
  const Expr& b = operation->args.back();
  if (operation->op == Op::cast) return cast_changes(a, operation);
  const bool sign = is_signed(operation->type);
  const unsigned width = width_of(operation->type);
  switch (operation->op) {
    case Op::add: return sign ? ((a ^ operation) & (b ^ operation)) < 0 : operation < a;
    case Op::sub: return sign ? ((a ^ b) & (a ^ operation)) < 0 : a < b;
    case Op::mul: return ne(call(Op::mul_hi, {a, b}), sign ? operation >> (width - 1) : constant(a->type, 0));
    case Op::neg: return sign ? (a & operation) < 0 : ne(a, 0);
    case Op::abs: return operation < 0;
    case Op::div:
    case Op::ceil_div: return sign ? eq(b, -1) & ((a & operation) < 0) : constant(false);
    case Op::shl: return ne(a, 0) & ((cast(word_for(b->type), b) >= width) | ne(operation >> b, a));
    default: return constant(false);
  }
}

void Formulas::define(const Symbol& name, const Expr& value) {
  add_overflow(value);
  definitions_.emplace(&name, value);
}

Expr Formulas::add(const Expr& root) {
  for (const Expr& expr : post_order(root, [&](const Expr& each) { return added_.contains(each.get()); }))
    added_.try_emplace(expr.get(), Added{expr, intern(expr)});
  return values_[position_of(root)];
}

std::uint32_t Formulas::intern(const Expr& expr) {
  if (const auto found = definitions_.find(expr->symbol.get()); found != definitions_.end())
    return added_.at(found->second.get()).position;
  std::vector<Expr> args;
  for (const Expr& arg : expr->args) args.push_back(values_[position_of(arg)]);
  const Expr value = fold_constants(without_short_circuit(with_args(expr, std::move(args))));
  Operands operands = {};
  for (std::size_t i = 0; i < value->args.size(); ++i)
    operands.at(i) = added_.at(value->args[i].get()).position;
  const auto [entry, is_new] = entries_.try_emplace(
      {operands, value->bits, value->symbol.get(), value->op, value->type}, values_.size());
  if (is_new) {
    values_.push_back(value);
    operands_.push_back(operands);
    added_.try_emplace(value.get(), Added{value, entry->second});
  }
  return entry->second;
}

Expr Formulas::add_overflow(const Expr& root) {
  add(root);
  for (const Expr& expr :
       post_order(root, [&](const Expr& each) { return !!added_.at(each.get()).overflow; }))
    added_.at(expr.get()).overflow = add(overflow_of(expr));
  return added_.at(root.get()).overflow;
}

Expr Formulas::overflow_of(const Expr& expr) const {
  if (const auto found = definitions_.find(expr->symbol.get()); found != definitions_.end())
    return added_.at(found->second.get()).overflow;
  static const Expr never = constant(false);
  if (expr->args.empty()) return never;
  const auto of = [&](std::size_t operand) { return added_.at(expr->args[operand].get()).overflow; };
  // What is not evaluated cannot overflow.
  if (expr->op == Op::select) return either(of(0), select(expr->args[0], of(1), of(2)));
  if (is_lazy(expr->op))
    return of(0) | ((expr->op == Op::logical_and ? expr->args[0] : logical_not(expr->args[0])) & of(1));
  Expr any = overflows(expr);
  for (std::size_t i = 0; i < expr->args.size(); ++i) any = either(of(i), any);
  return any;
}

std::vector<Scalar> Formulas::evaluate(const Params& params) const {
  std::vector<Scalar> results;
  evaluate(params, results);
  return results;
}

void Formulas::evaluate(const Params& params, std::vector<Scalar>& results) const {
  results.resize(values_.size());
  for (std::size_t i = 0; i < values_.size(); ++i) {
    const Node& node = *values_[i];
    const std::array operands = {results[operands_[i][0]], results[operands_[i][1]],
                                 results[operands_[i][2]]};
    results[i] = node.op == Op::constant ? Scalar::from_bits(node.type, node.bits)
                 : node.op == Op::ref    ? params.at(node.symbol.get())
                                         : compute(node.op, node.type, {operands.data(), node.args.size()});
  }
}

Expr Formulas::first_overflow(Expr root, const std::vector<Scalar>& values) const {
  const auto holds = [&](const Expr& condition) { return values[position_of(condition)].bits() != 0; };
  const auto has_overflowed = [&](const Expr& expr) { return holds(added_.at(expr.get()).overflow); };
  while (has_overflowed(root)) {
    auto operand = std::ranges::find_if(root->args, has_overflowed);
    if (!root->symbol && operand == root->args.end()) return root;
    if (root->op == Op::select && operand != root->args.begin() && !holds(root->args[0]))
      operand = root->args.begin() + 2;
    root = Expr(root->symbol ? definitions_.at(root->symbol.get()) : *operand);
  }
  return {};
}

}  // namespace kiln::ir
