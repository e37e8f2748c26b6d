#include "backends/export/watched.h"

#include <cmath>

#include "ir/core/operators.h"
#include "passes/legalize/casts.h"
#include "passes/support/helpers.h"

namespace kiln::exporting {

using namespace ir;

namespace {

Expr cast_changes(const Expr& from, const Expr& to) {
  const DType type = to->type;
  if (is_float(from->type)) {
    const double past_top =
        std::ldexp(1.0, static_cast<int>(passes::width_of(type)) - (is_signed(type) ? 1 : 0));
    const Expr whole = call(Op::trunc, {cast(f64, from)});
    return logical_not((whole >= (is_signed(type) ? -past_top : 0.0)) & (whole < past_top));
  }
  const Expr wide = cast(i64, from);
  const Expr differs = ne(wide, cast(i64, to));
  return (from->type == u64) == (type == u64) ? differs : differs | (wide < 0);
}

/// Whether `result`, an operation on integers, differs from what unbounded integers would give.
Expr overflows(const Expr& result) {
  if (!is_integer(result->type)) return constant(false);
  const Expr& a = result->args.front();
  const Expr& b = result->args.back();
  if (result->op == Op::cast) return cast_changes(a, result);
  const bool sign = is_signed(result->type);
  const unsigned width = passes::width_of(result->type);
  switch (result->op) {
    case Op::add: return sign ? ((a ^ result) & (b ^ result)) < 0 : result < a;
    case Op::sub: return sign ? ((a ^ b) & (a ^ result)) < 0 : a < b;
    case Op::mul: return ne(call(Op::mul_hi, {a, b}), sign ? result >> (width - 1) : passes::zero(a->type));
    case Op::neg: return sign ? (a & result) < 0 : ne(a, 0);
    case Op::abs: return result < 0;
    case Op::div:
    case Op::ceil_div: return sign ? eq(b, -1) & ((a & result) < 0) : constant(false);
    case Op::shl: return ne(a, 0) & ((cast(passes::word_for(b->type), b) >= width) | ne(result >> b, a));
    default: return constant(false);
  }
}

}  // namespace

Watcher::Watcher(const Module& module) {
  for (const Decl& decl : module.decls) {
    if (decl.kind == DeclKind::param)
      uniforms_.emplace(decl.symbol.get(), Watched{ref(decl.symbol), constant(false)});
    if (decl.kind == DeclKind::let) uniforms_.emplace(decl.symbol.get(), (*this)(decl.value));
  }
}

const Watched& Watcher::operator()(const Expr& root) {
  for (const Expr& expr : post_order(root, [&](const Expr& each) { return nodes_.contains(each.get()); }))
    nodes_.emplace(expr.get(), std::pair(expr, watch(expr)));
  return nodes_.at(root.get()).second;
}

Watched Watcher::watch(const Expr& expr) const {
  if (expr->op == Op::constant) return {expr, constant(false)};
  if (expr->op == Op::ref) return uniforms_.at(expr->symbol.get());
  std::vector<Expr> values;
  std::vector<Expr> flags;
  for (const Expr& arg : expr->args) {
    values.push_back(nodes_.at(arg.get()).second.value);
    flags.push_back(nodes_.at(arg.get()).second.overflows);
  }
  const Expr value = passes::without_short_circuit(with_args(expr, values));
  // What is not evaluated cannot overflow.
  Expr flag = flags[0];
  if (expr->op == Op::select) {
    flag = flag | select(values[0], flags[1], flags[2]);
  } else if (is_lazy(expr->op)) {
    flag = flag | ((expr->op == Op::logical_and ? values[0] : logical_not(values[0])) & flags[1]);
  } else {
    for (std::size_t i = 1; i < flags.size(); ++i) flag = flag | flags[i];
    flag = flag | overflows(value);
  }
  return {passes::fold_constants(value), flag};
}

}  // namespace kiln::exporting
