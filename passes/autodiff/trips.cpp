// The problem: a tape has a slot for each trip of a loop, and must be sized before the launch.
//
// The method: write `hi - lo` as a polynomial, so that what the two share cancels, and bound each of its
// terms by the ranges of the ids and the outer counters. A `min` in `hi`, or a `max` in `lo`, gives a bound
// for each side.
//
// For example, `first + local_index..min(first + 1024, n) step 64` has at most min(1024, n) / 64 trips.

#include "passes/autodiff/trips.h"

#include <algorithm>

#include "ir/core/operators.h"

namespace kiln::autodiff {

using namespace ir;

namespace {

/// Every bound is an i64, or null for none.
class Bounds {
 public:
  explicit Bounds(const Outline& outline) : outline_(outline) {}

  Expr distance(const Expr& lo, const Expr& hi) {
    if (--budget_ < 0) return {};
    if (const Expr end = outline_.pure_definition(hi); end && end->op == Op::min)
      return least(distance(lo, end->args[0]), distance(lo, end->args[1]));
    if (const Expr start = outline_.pure_definition(lo); start && start->op == Op::max)
      return least(distance(start->args[0], hi), distance(start->args[1], hi));
    return bound(plus(polynomial(hi), polynomial(lo), -1), true);
  }

  Expr bound(const Expr& atom, bool upper) { return bound(polynomial(atom), upper); }

 private:
  /// From the numbers of each term's factors, ascending, to its coefficient.
  using Polynomial = std::map<std::vector<std::size_t>, std::int64_t>;

  static Expr least(const Expr& a, const Expr& b) { return a && b ? min(a, b) : a ? a : b; }

  static Polynomial plus(Polynomial a, const Polynomial& b, int sign) {
    for (const auto& [factors, coefficient] : b) a[factors] += sign * coefficient;
    return a;
  }

  static std::optional<Polynomial> times(const Polynomial& a, const Polynomial& b) {
    Polynomial product;
    for (const auto& [left, x] : a) {
      for (const auto& [right, y] : b) {
        std::vector<std::size_t> factors;
        std::ranges::merge(left, right, std::back_inserter(factors));
        if (factors.size() > 3 || std::max(std::abs(x), std::abs(y)) >> 24 != 0) return std::nullopt;
        product[factors] += x * y;
      }
    }
    return product;
  }

  Polynomial polynomial(const Expr& atom) {
    if (atom->op == Op::constant && std::abs(as_constant(atom)->to_double()) < 0x1p32)
      return {{{}, as_constant(atom)->to_int()}};
    const Expr value = --budget_ > 0 ? outline_.pure_definition(atom) : Expr();
    const Op op = value ? value->op : Op::ref;
    if (op == Op::add || op == Op::sub)
      return plus(polynomial(value->args[0]), polynomial(value->args[1]), op == Op::add ? 1 : -1);
    if (op == Op::cast && is_integer(value->args[0]->type) && size_of(value->type) >= 4)
      return polynomial(value->args[0]);
    const bool doubles = op == Op::shl && value->args[1]->op == Op::constant && value->args[1]->bits < 24;
    if (op == Op::mul || doubles) {
      if (auto product = times(polynomial(value->args[0]),
                               polynomial(doubles ? constant(1U << value->args[1]->bits) : value->args[1])))
        return *product;
    }
    atoms_.emplace(outline_.number(atom), atom);
    return {{{outline_.number(atom)}, 1}};
  }

  Expr bound(const Polynomial& sum, bool upper) {
    Expr total;
    for (const auto& [factors, coefficient] : sum) {
      if (coefficient == 0) continue;
      Expr term = coefficient == 1 && !factors.empty() ? Expr() : constant(i64, coefficient);
      for (const std::size_t number : factors) {
        const Expr factor = extreme(atoms_.at(number), upper == (coefficient > 0));
        if (!factor) return {};
        term = term ? term * factor : factor;
      }
      total = total ? total + term : term;
    }
    return total ? total : constant(i64, 0);
  }

  Expr extreme(const Expr& atom, bool upper) {
    const Kernel& kernel = outline_.kernel;
    const Stmt* declaration = outline_.declaration(atom);
    if (atom->op == Op::num_groups) return cast(i64, kernel.groups[atom->bits]);
    if (outline_.is_fixed(atom) && declaration == nullptr) return cast(i64, atom);
    if (!upper && !is_signed(atom->type) && !outline_.is_fixed(atom)) return constant(i64, 0);
    switch (atom->op) {
      case Op::local_index: return constant(i64, kernel.invocations() - 1);
      case Op::local_id: return constant(i64, kernel.workgroup[atom->bits] - 1);
      case Op::group_id: return cast(i64, kernel.groups[atom->bits]) - 1;
      case Op::global_id: return cast(i64, kernel.groups[atom->bits]) * kernel.workgroup[atom->bits] - 1;
      default: break;
    }
    if (declaration == nullptr || budget_ < 0) return {};
    if (declaration->kind == StmtKind::for_) return bound(declaration->exprs[upper ? 1 : 0], upper);
    const Expr value = outline_.pure_definition(atom);
    if (!value && upper && size_of(atom->type) == 1) return constant(i64, 255);
    return value && is_integer(value->args.back()->type) ? extreme_of(value, upper) : Expr();
  }

  Expr extreme_of(const Expr& value, bool upper) {
    if (value->args.size() < 2) return {};
    const Expr a = bound(value->args[value->args.size() - 2], upper), b = bound(value->args.back(), upper);
    const bool by_fixed = outline_.is_fixed(value->args.back()) && b;
    switch (value->op) {
      case Op::min: return upper || (a && b) ? least(a, b) : Expr();
      case Op::clamp: return upper ? b : least(a, b);
      case Op::max: return a && b ? max(a, b) : upper ? Expr() : least(a, b);
      case Op::select: return a && b ? call(upper ? Op::max : Op::min, {a, b}) : Expr();
      case Op::rem: return upper ? b : is_signed(value->type) ? Expr() : constant(i64, 0);
      case Op::bit_and: return is_signed(value->type) ? Expr() : upper ? least(a, b) : constant(i64, 0);
      case Op::div:
      case Op::ceil_div:
      case Op::shr:
        return a && by_fixed ? call(value->op, {a, b}) : upper && !is_signed(value->type) ? a : Expr();
      default: return {};
    }
  }

  const Outline& outline_;
  std::map<std::size_t, Expr> atoms_;
  int budget_ = 200;
};

}  // namespace

Expr bound_trips(const Outline& outline, const Stmt& loop) {
  if (loop.kind != StmtKind::for_) return {};
  const Expr &lo = loop.exprs[0], &hi = loop.exprs[1], &step = loop.exprs[2];
  const bool is_plain = as_constant(lo) == Scalar(0U) && as_constant(step) == Scalar(1U);
  if (is_plain && hi->op == Op::ref && hi->symbol->kind == SymbolKind::uniform) return hi;
  Bounds bounds(outline);
  const Expr distance = bounds.distance(lo, hi);
  const Expr stride = Bounds(outline).bound(step, false);
  if (!distance) return {};
  return cast(u32, call(Op::clamp, {stride ? call(Op::ceil_div, {distance, max(stride, 1)}) : distance, 0,
                                    limits::elements}));
}

}  // namespace kiln::autodiff
