#include "passes/optimize/simplify.h"

#include "ir/core/operators.h"
#include "passes/support/helpers.h"

namespace kiln::passes {

using namespace ir;

namespace {

bool is(const Expr& expr, int value) { return as_constant(expr) == Scalar(value).cast(expr->type); }

/// The comparison of integers that is true exactly where `op` is false.
Op opposite(Op op) {
  switch (op) {
    case Op::eq: return Op::ne;
    case Op::ne: return Op::eq;
    case Op::lt: return Op::ge;
    case Op::le: return Op::gt;
    case Op::gt: return Op::le;
    default: return Op::lt;
  }
}

/// `x op x`, for integers and bools.
Expr with_itself(Op op, const Expr& x) {
  switch (op) {
    case Op::sub:
    case Op::bit_xor: return zero(x->type);
    case Op::bit_and:
    case Op::bit_or:
    case Op::min:
    case Op::max: return x;
    default: return is_comparison(op) ? constant(op == Op::eq || op == Op::le || op == Op::ge) : Expr();
  }
}

/// `x op c`, for integers and bools, where the constant decides the result or leaves `x` as it is.
Expr with_constant(Op op, const Expr& x, const Expr& c) {
  const auto by_case = [&](bool is_x, bool is_c) { return is_x ? x : is_c ? c : Expr(); };
  const bool is_least = is(c, 0) && !is_signed(c->type);
  switch (op) {
    case Op::add:
    case Op::sub:
    case Op::shl:
    case Op::shr:
    case Op::bit_xor: return by_case(is(c, 0), false);
    case Op::mul:
    case Op::div:
    case Op::ceil_div: return by_case(is(c, 1), is(c, 0));
    case Op::rem: return is(c, 0) || is(c, 1) ? zero(c->type) : Expr();
    case Op::bit_and: return by_case(is(c, -1), is(c, 0));
    case Op::bit_or: return by_case(is(c, 0), is(c, -1));
    case Op::min: return by_case(false, is_least);
    case Op::max: return by_case(is_least, false);
    case Op::lt:
    case Op::ge: return is_least ? constant(op == Op::ge) : Expr();
    default: return {};
  }
}

/// Each rule gives null where it does not apply.
class Rules {
 public:
  explicit Rules(const Definitions& definitions) : definitions_(definitions) {}

  Expr rewrite(const Expr& expr) const {
    if (expr->op == Op::select) return selection(expr->args[0], expr->args[1], expr->args[2]);
    if (expr->args.size() == 1) return unary(expr->op, expr->type, expr->args[0]);
    if (expr->args.size() == 2) return binary(expr->op, expr->args[0], expr->args[1]);
    return {};
  }

 private:
  /// The operation that made `atom`, or else the atom.
  const Expr& source(const Expr& atom) const {
    const auto found = definitions_.find(atom->symbol);
    return found == definitions_.end() ? atom : found->second;
  }

  Expr selection(const Expr& condition, const Expr& a, const Expr& b) const {
    if (is_constant(condition)) return is(condition, 0) ? b : a;
    if (same_atom(a, b)) return a;
    if (a->type == boolean && is(b, 0)) return condition & a;
    if (a->type == boolean && is(a, 1)) return condition | b;
    const Expr& test = source(condition);
    return test->op == Op::logical_not ? select(test->args[0], b, a) : Expr();
  }

  Expr unary(Op op, DType type, const Expr& x) const {
    if ((op == Op::cast || op == Op::bitcast) && type == x->type) return x;
    const Expr& inner = source(x);
    if (op == Op::logical_not && is_comparison(inner->op) && !is_float(inner->args[0]->type)) {
      return ir::apply(opposite(inner->op), inner->args);
    }
    if (inner->op != op || inner->args[0]->type != type) return {};
    const bool widened = is_float(type)
                             ? is_float(x->type) && size_of(x->type) > size_of(type)
                             : is_integer(type) && is_integer(x->type) && size_of(x->type) >= size_of(type);
    const bool undoes = op == Op::neg || op == Op::logical_not || op == Op::bit_not || op == Op::bitcast ||
                        (op == Op::cast && widened);
    return undoes ? inner->args[0] : Expr();
  }

  Expr binary(Op op, const Expr& a, const Expr& b) const {
    if (is_constant(a) && is_commutative(op)) return call(op, {b, a});
    if (is_float(a->type)) return (op == Op::mul || op == Op::div) && is(b, 1) ? a : Expr();
    if (same_atom(a, b)) return with_itself(op, a);
    if (!is_constant(b)) return {};
    if (Expr result = with_constant(op, a, b)) return result;
    return reassociate(op, source(a), b);
  }

  /// `(x op c1) op c2` as `x op c`.
  static Expr reassociate(Op op, const Expr& inner, const Expr& c2) {
    if (inner->args.size() != 2 || !is_constant(inner->args[1])) return {};
    const Expr& x = inner->args[0];
    const Expr& c1 = inner->args[1];
    const auto is_offset = [](Op kind) { return kind == Op::add || kind == Op::sub; };
    if (is_offset(op) && is_offset(inner->op)) {
      const Expr sum = fold_constants(call(op, {inner->op == Op::add ? c1 : fold_constants(-c1), c2}));
      // `x - 1` tells range analysis more than the unsigned `x + 0xffffffff` does.
      const bool negative = sum->bits >> (8 * size_of(sum->type) - 1) != 0;
      return negative ? x - fold_constants(-sum) : x + sum;
    }
    const bool associative = is_commutative(op) && !is_comparison(op);
    return associative && inner->op == op ? call(op, {x, fold_constants(call(op, {c1, c2}))}) : Expr();
  }

  const Definitions& definitions_;
};

}  // namespace

bool is_commutative(Op op) {
  return op == Op::add || op == Op::mul || op == Op::bit_and || op == Op::bit_or || op == Op::bit_xor ||
         op == Op::min || op == Op::max || op == Op::eq || op == Op::ne;
}

Expr simplify(const Expr& expr, const Definitions& definitions) {
  Expr current = fold_constants(expr);
  while (const Expr next = Rules(definitions).rewrite(current)) current = fold_constants(next);
  return current;
}

}  // namespace kiln::passes
