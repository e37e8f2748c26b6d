#include "passes/analysis/loop_bounds.h"

#include <algorithm>

#include "ir/core/operators.h"

namespace kiln::passes {

using namespace ir;

namespace {

constexpr int deepest = 48;
constexpr int max_bits = 61;  // So that the sum of two bounds cannot overflow.
constexpr std::int64_t settled_limit = std::int64_t{1} << 31;

Expr both(const Expr& a, const Expr& b) {
  if (!a || !b) return a ? a : b;
  return a.get() == b.get() ? a : a & b;
}

}  // namespace

LoopBounds::LoopBounds(const Stmt& loop) {
  if (loop.symbol) declared_[loop.symbol.get()] = &loop;
  walk(loop.blocks[0], [&](const Stmt& stmt) {
    if (stmt.declares()) declared_[stmt.symbol.get()] = &stmt;
  });
}

const Stmt* LoopBounds::definition(const Expr& atom) const {
  const auto found = declared_.find(atom->symbol.get());
  return found != declared_.end() && found->second->kind == StmtKind::let ? found->second : nullptr;
}

Expr LoopBounds::invariant(const Expr& atom, int depth) {
  if (!declared_.contains(atom->symbol.get())) return atom;
  if (const auto known = invariants_.find(atom->symbol.get()); known != invariants_.end())
    return known->second;
  const Stmt* let = definition(atom);
  Expr result;
  if (let != nullptr && depth < deepest && !touches_state(let->value())) {
    std::vector<Expr> args;
    for (const Expr& arg : let->value()->args) args.push_back(invariant(arg, depth + 1));
    if (is_atom(let->value())) {
      result = invariant(let->value(), depth + 1);
    } else if (std::ranges::all_of(args, &Expr::get)) {
      result = with_args(let->value(), std::move(args));
    }
  }
  return invariants_[atom->symbol.get()] = result;
}

LoopBounds::Bounds LoopBounds::point(const Expr& value) {
  if (const std::optional<Scalar> number = as_constant(value); number && size_of(value->type) <= 4) {
    // Nearest to 0, so that adding 0xffffffff reads as subtracting 1.
    const std::int64_t centred = number->cast(i32).to_int();
    const Expr bound = constant(centred);
    return {bound,
            bound,
            static_cast<int>(std::bit_width(static_cast<std::uint64_t>(std::abs(centred)))),
            {},
            centred >= 0};
  }
  const Expr wide = cast(i64, value);
  if (size_of(value->type) < 8) return {wide, wide, 32};
  constexpr int bits = 40;
  return {wide, wide, bits, (wide > -(std::int64_t{1} << bits)) & (wide < std::int64_t{1} << bits)};
}

LoopBounds::Bounds LoopBounds::settle(Bounds b) {
  if (b.settled) return b;
  return {b.lo, b.hi, 31, both(b.valid, (b.lo >= 0) & (b.hi < settled_limit)), true};
}

LoopBounds::Maybe LoopBounds::bounds(const Expr& atom, int depth) {
  if (!is_integer(atom->type) || !is_arithmetic(atom->type)) return std::nullopt;
  if (const Expr value = invariant(atom, 0)) return point(value);
  if (const auto known = bounds_.find(atom->symbol.get()); known != bounds_.end()) return known->second;
  const Stmt& stmt = *declared_.at(atom->symbol.get());
  Maybe result;
  if (depth < deepest) {
    result = stmt.kind == StmtKind::for_ ? counter_bounds(stmt, depth + 1)
                                         : operation_bounds(stmt.value(), depth + 1);
  }
  if (result && result->bits > max_bits) result = settle(*result);
  return bounds_[atom->symbol.get()] = result;
}

// Only for a rectangular nest. Elsewhere the bounds would be so loose that the test would fail needlessly.
LoopBounds::Maybe LoopBounds::counter_bounds(const Stmt& loop, int depth) {
  std::vector<Expr> range;
  range.reserve(loop.exprs.size());
  for (const Expr& expr : loop.exprs) range.push_back(invariant(expr, depth));
  if (!std::ranges::all_of(range, &Expr::get)) return std::nullopt;
  const Expr &lo = range[0], &hi = range[1], &step = range[2];
  // With no trips this means nothing, and nothing depends on it.
  const Bounds first = point(cast(i64, lo));
  const Bounds last = point(cast(i64, lo + (hi - lo - 1) / step * step));
  if (size_of(lo->type) == 4) {
    // A signed span can overflow.
    return Bounds{first.lo, last.hi, 32, is_signed(lo->type) ? hi - lo > 0 : Expr()};
  }
  return Bounds{first.lo, last.hi, first.bits,
                both(both(first.valid, last.valid), cast(i64, hi - lo) > 0) & (first.lo >= 0)};
}

LoopBounds::Maybe LoopBounds::operation_bounds(const Expr& value, int depth) {
  if (touches_state(value) || value->args.empty() || value->args.size() > 2) return std::nullopt;
  const Op op = value->op;
  const Maybe left = bounds(value->args.front(), depth);
  const Maybe right = bounds(value->args.back(), depth);
  if (!left || !right) return std::nullopt;
  if (op == Op::add || op == Op::sub) {
    const int bits = std::max(left->bits, right->bits) + 1;
    const Expr valid = both(left->valid, right->valid);
    if (op == Op::add) return Bounds{left->lo + right->lo, left->hi + right->hi, bits, valid};
    return Bounds{left->lo - right->hi, left->hi - right->lo, bits, valid};
  }
  Bounds a = settle(*left);
  if (op == Op::cast || op == Op::bitcast) return a;
  const Bounds b = settle(*right);
  const Expr valid = both(a.valid, b.valid);
  const Expr positive = both(valid, b.lo > 0);
  const Expr short_shift = both(valid, b.hi < 31);
  const Expr zero = constant(std::int64_t{0});
  switch (op) {
    case Op::mul: return Bounds{a.lo * b.lo, a.hi * b.hi, 62, valid};
    case Op::shl: return Bounds{a.lo << b.lo, a.hi << b.hi, 61, short_shift};
    case Op::shr: return Bounds{a.lo >> b.hi, a.hi >> b.lo, 31, short_shift, true};
    case Op::div: return Bounds{a.lo / b.hi, a.hi / b.lo, 31, positive, true};
    case Op::rem: return Bounds{zero, min(a.hi, b.hi - 1), 31, positive, true};
    case Op::bit_and: return Bounds{zero, min(a.hi, b.hi), 31, valid, true};
    case Op::min: return Bounds{min(a.lo, b.lo), min(a.hi, b.hi), 31, valid, true};
    case Op::max: return Bounds{max(a.lo, b.lo), max(a.hi, b.hi), 31, valid, true};
    default: return std::nullopt;
  }
}

Expr LoopBounds::sufficient(const Expr& condition) {
  if (Expr same = invariant(condition, 0)) return same;
  const Stmt* let = definition(condition);
  if (let == nullptr) return {};
  const Expr& test = let->value();
  if (!is_comparison(test->op) || test->op == Op::eq || test->op == Op::ne) return {};
  const Maybe left = bounds(test->args[0], 0);
  const Maybe right = bounds(test->args[1], 0);
  if (!left || !right) return {};
  const bool less = test->op == Op::lt || test->op == Op::le;
  const auto exact = [&](const Bounds& b, const Expr& atom) {
    const Expr same = size_of(atom->type) == 4 ? invariant(atom, 0) : Expr();
    return same ? Bounds{cast(i64, same), cast(i64, same)} : settle(b);
  };
  const Bounds a = exact(*left, test->args[0]);
  const Bounds b = exact(*right, test->args[1]);
  return both(both(a.valid, b.valid), less ? apply(test->op, {a.hi, b.lo}) : apply(test->op, {a.lo, b.hi}));
}

}  // namespace kiln::passes
