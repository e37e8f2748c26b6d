#include "passes/analysis/prover.h"

#include <algorithm>

namespace kiln::passes {

using ir::Expr;
using ir::Op;

namespace {

constexpr int condition_budget = 64;  // Nodes of one condition that are looked at.

int width(DType type) { return static_cast<int>(size_of(type)) * 8; }

Interval range_of(DType type) {
  const Wide count = Wide{1} << width(type);
  return is_signed(type) ? Interval{-count / 2, count / 2 - 1} : Interval{0, count - 1};
}

/// The number nearest to 0 that is congruent to `value`, so that adding 0xffffffff reads as subtracting 1.
Wide centred(Wide value, DType type) {
  const Wide count = Wide{1} << width(type);
  const Wide low = value & (count - 1);
  return low >= count / 2 ? low - count : low;
}

Linear centred(const Linear& linear, DType type) {
  Linear result = Linear::number(centred(linear.constant, type));
  for (const Linear::Term& term : linear.terms) {
    const Wide coefficient = centred(term.coefficient, type);
    if (coefficient != 0) result.terms.push_back({term.unknown, coefficient});
  }
  return result;
}

/// What is nonnegative exactly when an ordering holds, or exactly when it fails.
Linear slack(Op op, bool holds, const Linear& a, const Linear& b) {
  const bool less = op == Op::lt || op == Op::le;
  const bool strict = op == Op::lt || op == Op::gt;
  return (less == holds ? b - a : a - b) - (strict == holds ? 1 : 0);
}

bool is_and(Op op) { return op == Op::bit_and || op == Op::logical_and; }
bool is_or(Op op) { return op == Op::bit_or || op == Op::logical_or; }

}  // namespace

Prover::Prover(const ir::Module& module) {
  for (const ir::Decl& decl : module.decls) {
    if (decl.kind == ir::DeclKind::param) analyze(ir::ref(decl.symbol));
    if (decl.kind == ir::DeclKind::let) define(*decl.symbol, decl.value);
    if (decl.kind == ir::DeclKind::require) assume(decl.value, true);
  }
}

void Prover::in_kernel(const ir::Kernel& kernel, const std::function<void()>& body) {
  const std::size_t divisions = division_order_.size();
  scoped([&] {
    define_ids(kernel);
    body();
  });
  for (; division_order_.size() > divisions; division_order_.pop_back())
    divisions_.erase(division_order_.back());
}

void Prover::define_ids(const ir::Kernel& kernel) {
  std::array<Linear, 3> groups;
  for (unsigned axis = 0; axis < 3; ++axis) groups.at(axis) = equal_form(*analyze(kernel.groups.at(axis)));
  Linear index;
  Wide stride = 1;
  for (unsigned axis = 0; axis < 3; ++axis) {
    const Wide size = kernel.workgroup.at(axis);
    const Linear& count = groups.at(axis);
    const Wide most = std::clamp<Wide>(system_.bounds(count).hi, 1, Wide{ir::limits::elements} / size);
    const Value* group = within(u32, {0, most - 1});
    const Value* local = within(u32, {0, size - 1});
    system_.assume(count - group->self - 1);
    ids_[{Op::group_id, axis}] = group;
    ids_[{Op::local_id, axis}] = local;
    ids_[{Op::global_id, axis}] = exact(u32, group->self * size + local->self);
    ids_[{Op::num_groups, axis}] = exact(u32, count);
    ids_[{Op::group_size, axis}] = exact(u32, Linear::number(size));
    index = index + local->self * stride;
    stride *= size;
  }
  ids_[{Op::local_index, 0}] = exact(u32, index);
}

void Prover::define(const ir::Symbol& let, const Expr& value) {
  if (!is_float(let.type)) symbols_[&let] = analyze(value);
}

void Prover::define_counter(const ir::Symbol& counter, const Expr& lo, const Expr& hi, const Expr& step) {
  const Linear first = equal_form(*analyze(lo));
  const Linear end = equal_form(*analyze(hi));
  const Linear stride = analyze(step)->self;
  const Interval range{system_.bounds(first).lo, system_.bounds(end).hi - 1};
  const Value* value = nullptr;
  // Counting trips keeps what the step says about the counter's remainder.
  if (stride.is_constant() && stride.constant > 1 && stride.constant <= range_of(u32).hi) {
    const Value* trip = within(u64, {0, (range.hi - range.lo) / stride.constant});
    const Linear position = first + trip->self * stride.constant;
    if (position.is_small()) value = exact(counter.type, position);
  }
  if (value == nullptr) {
    value = within(counter.type, range);
    system_.assume(value->self - first);
  }
  system_.assume(end - value->self - 1);
  symbols_[&counter] = value;
}

void Prover::scoped(const std::function<void()>& body) {
  const std::size_t facts = system_.mark();
  const std::size_t truths = truth_order_.size();
  body();
  system_.forget(facts);
  for (; truth_order_.size() > truths; truth_order_.pop_back()) truths_.erase(truth_order_.back());
}

const Prover::Value* Prover::analyze(const Expr& root) {
  if (root->args.empty()) return analyze_leaf(root);
  std::unordered_map<const ir::Node*, const Value*> done;
  for (const Expr& expr : post_order(root)) {
    Operands operands;
    for (const Expr& arg : expr->args) operands.push_back(done.at(arg.get()));
    const Value*& value = done[expr.get()];
    if (operands.empty()) {
      value = analyze_leaf(expr);
    } else if (is_integer(expr->type)) {
      const bool transparent = !touches_state(expr) && is_integer(operands.back()->type);
      value = transparent ? analyze_integer(expr->op, expr->type, operands) : nullptr;
      if (value == nullptr) value = within(expr->type, range_of(expr->type));
    } else {
      value = keep({expr->op, expr->type, {}, {}, false, {operands.front(), operands.back()}});
    }
  }
  return done.at(root.get());
}

const Prover::Value* Prover::analyze_leaf(const Expr& expr) {
  if (info(expr->op).form == ir::Form::id) return ids_.at({expr->op, expr->bits});
  if (expr->op == Op::constant) {
    const Linear number =
        Linear::number(is_signed(expr->type) ? centred(expr->bits, expr->type) : expr->bits);
    return keep({Op::constant, expr->type, number, number});
  }
  const auto anything = [&] {
    return is_integer(expr->type) ? within(expr->type, range_of(expr->type)) : keep({Op::load, expr->type});
  };
  if (touches_state(expr)) return anything();
  const Value*& value = symbols_[expr->symbol.get()];
  if (value == nullptr) value = anything();
  return value;
}

// Null where nothing is known.
const Prover::Value* Prover::analyze_integer(Op op, DType type, const Operands& operands) {
  const Value& a = *operands.front();
  const Value& b = *operands.back();
  const bool by_constant = b.self.is_constant();
  const int shift = static_cast<int>(b.self.constant & (width(type) - 1));
  switch (op) {
    case Op::cast:
    case Op::bitcast: {
      const Linear value = equal_form(a);
      return fits(value, type) ? exact(type, value)
                               : wrapping(type, width(type) <= width(a.type) ? a.form : value);
    }
    case Op::neg:
    case Op::add:
    case Op::sub: return ring_operation(op, type, operands);
    case Op::mul: return multiply(type, a, b);
    case Op::shl:
      return by_constant ? multiply(type, a, *exact(type, Linear::number(Wide{1} << shift))) : nullptr;
    case Op::shr: return by_constant ? divide_by_constant(false, type, a, Wide{1} << shift) : nullptr;
    case Op::div:
    case Op::rem:
    case Op::ceil_div: return divide(op, type, a, b);
    case Op::bit_and: {
      const Value& mask = by_constant ? b : a;
      const Wide bits = mask.self.constant;
      if (!mask.self.is_constant() || bits < 0) return nullptr;
      const Value* low =
          (bits & (bits + 1)) == 0 ? divide_by_constant(true, type, by_constant ? a : b, bits + 1) : nullptr;
      return low != nullptr ? low : within(type, {0, bits});
    }
    case Op::min:
    case Op::max: return one_of(op, type, a, b);
    case Op::clamp: return one_of(Op::min, type, *one_of(Op::max, type, a, *operands[1]), b);
    case Op::select: return one_of(op, type, *operands[1], b);
    case Op::popcount:
    case Op::clz: return within(type, {0, width(type)});
    default: return nullptr;
  }
}

const Prover::Value* Prover::ring_operation(Op op, DType type, const Operands& operands) {
  const Value& a = *operands.front();
  const Value& b = *operands.back();
  const auto combine = [&](Linear Value::* part) {
    return op == Op::neg ? a.*part * -1 : op == Op::add ? a.*part + b.*part : a.*part - b.*part;
  };
  // An operand that may have wrapped can still have been tested since.
  if (a.may_wrap || b.may_wrap) {
    const Linear direct = centred(combine(&Value::self), type);
    if (fits(direct, type)) return exact(type, direct);
  }
  return wrapping(type, combine(&Value::form));
}

const Prover::Value* Prover::multiply(DType type, const Value& a, const Value& b) {
  if (a.self.is_constant() && !b.self.is_constant()) return multiply(type, b, a);
  if (b.self.is_constant()) {
    const Wide factor = centred(b.self.constant, type);
    if (a.may_wrap && fits(a.self * factor, type)) return exact(type, a.self * factor);
    return wrapping(type, centred(a.form, type) * factor);
  }
  const Interval x = system_.bounds(a.self);
  const Interval y = system_.bounds(b.self);
  if (!x.inside(range_of(u32)) || !y.inside(range_of(u32)) || x.hi * y.hi > range_of(type).hi) return nullptr;
  return within(type, {x.lo * y.lo, x.hi * y.hi});
}

const Prover::Value* Prover::divide(Op op, DType type, const Value& a, const Value& b) {
  const Linear dividend = equal_form(a);
  const Linear divisor = equal_form(b);
  if (is_signed(type) && !(system_.proves(dividend) && system_.proves(divisor))) return nullptr;
  if (divisor.is_constant() && divisor.constant > 0 && divisor.constant <= range_of(u32).hi) {
    const Wide by = divisor.constant;
    if (op != Op::ceil_div) return divide_by_constant(op == Op::rem, type, a, by);
    const Interval range = system_.bounds(dividend);
    const Wide most = std::min(range.hi, range_of(type).hi);
    const Value* result = within(type, {(std::max<Wide>(range.lo, 0) + by - 1) / by, (most + by - 1) / by});
    system_.assume(result->self * by - dividend);
    system_.assume(dividend + (by - 1) - result->self * by);
    return result;
  }
  const Value* result = within(type, {0, system_.bounds(op == Op::rem ? divisor : dividend).hi});
  system_.assume(dividend - result->self);
  if (op == Op::rem) system_.assume(divisor - result->self - (system_.proves(divisor - 1) ? 1 : 0));
  return result;
}

// Rounds down, as `>>` and `&` do, and as `/` and `%` do for a dividend that is not negative.
const Prover::Value* Prover::divide_by_constant(bool remainder, DType type, const Value& a, Wide divisor) {
  if (divisor > range_of(u32).hi) return nullptr;
  const Linear dividend = equal_form(a);
  const Division division{&a, static_cast<std::uint64_t>(divisor)};
  auto& [quotient, rest] = divisions_[division];
  if (quotient == nullptr) {
    division_order_.push_back(division);
    // These outlive the present scope, so their ranges may not rest on its facts.
    const Interval range = system_.bounds(a.self);
    const auto floor = [&](Wide x) { return (x - (x < 0 ? divisor - 1 : 0)) / divisor; };
    quotient = within(type, {floor(range.lo), floor(range.hi)});
    rest = within(type, {0, divisor - 1});
  }
  system_.assume(dividend - quotient->self * divisor);
  system_.assume(quotient->self * divisor + (divisor - 1) - dividend);
  if (remainder) system_.assume_equal(rest->self, dividend - quotient->self * divisor);
  return remainder ? rest : quotient;
}

const Prover::Value* Prover::one_of(Op op, DType type, const Value& a, const Value& b) {
  const std::vector<Linear> cases = {equal_form(a), equal_form(b)};
  const Interval x = system_.bounds(cases[0]);
  const Interval y = system_.bounds(cases[1]);
  const Interval range{op == Op::max ? std::max(x.lo, y.lo) : std::min(x.lo, y.lo),
                       op == Op::min ? std::min(x.hi, y.hi) : std::max(x.hi, y.hi)};
  const Value* result = within(type, range, cases);
  for (const Linear& value : cases) {
    if (op == Op::min) system_.assume(value - result->self);
    if (op == Op::max) system_.assume(result->self - value);
  }
  return result;
}

const Prover::Value* Prover::within(DType type, Interval range, std::vector<Linear> cases) {
  const Interval all = range_of(type);
  range.lo = std::clamp(range.lo, all.lo, all.hi);
  range.hi = std::clamp(range.hi, range.lo, all.hi);  // An empty range is in code that never runs.
  if (range.lo == range.hi) return exact(type, Linear::number(range.lo));
  return exact(type, Linear::of(system_.declare(range, std::move(cases))));
}

const Prover::Value* Prover::wrapping(DType type, Linear form) {
  form = centred(form, type);
  if (form.is_constant() && form.constant < 0 && !is_signed(type)) form.constant += Wide{1} << width(type);
  if (fits(form, type)) return exact(type, form);
  const Value* anything = within(type, range_of(type));
  return form.is_small() ? keep({Op::load, type, std::move(form), anything->self, true}) : anything;
}

Linear Prover::equal_form(const Value& value) {
  if (!value.may_wrap || !fits(value.form, value.type)) return value.self;
  system_.assume_equal(value.self, value.form);
  return value.form;
}

bool Prover::fits(const Linear& linear, DType type) const {
  constexpr int budget = 40;  // Every sum and product asks this, and many do wrap.
  const Interval range = range_of(type);
  return system_.proves(linear - range.lo, budget) &&
         system_.proves(Linear::number(range.hi) - linear, budget);
}

void Prover::assume(const Expr& condition, bool holds) {
  int budget = condition_budget;
  assume(*analyze(condition), holds, budget);
}

void Prover::assume(const Value& condition, bool holds, int& budget) {
  if (--budget < 0 || !truths_.emplace(&condition, holds).second) return;
  truth_order_.push_back(&condition);
  const auto [left, right] = condition.operands;
  const Op op = condition.op;
  if (op == Op::logical_not) {
    assume(*left, !holds, budget);
  } else if (holds ? is_and(op) : is_or(op)) {
    assume(*left, holds, budget);
    assume(*right, holds, budget);
  } else if (is_comparison(op) && is_integer(left->type)) {
    const Linear a = equal_form(*left);
    const Linear b = equal_form(*right);
    if (op != Op::eq && op != Op::ne) {
      system_.assume(slack(op, holds, a, b));
    } else if ((op == Op::eq) == holds) {
      system_.assume_equal(a, b);
    } else if (system_.proves(a - b)) {
      system_.assume(a - b - 1);
    } else if (system_.proves(b - a)) {
      system_.assume(b - a - 1);
    }
  }
}

std::optional<bool> Prover::decide(const Expr& condition) {
  int budget = condition_budget;
  std::optional<bool> result;
  scoped([&] { result = decide(*analyze(condition), budget); });
  return result;
}

std::optional<bool> Prover::decide(const Value& condition, int& budget) {
  if (const auto known = truths_.find(&condition); known != truths_.end()) return known->second;
  if (--budget < 0) return std::nullopt;
  const Op op = condition.op;
  if (op == Op::constant) return condition.self.constant != 0;
  if (is_comparison(op)) return decide_comparison(condition);
  if (op != Op::logical_not && !is_and(op) && !is_or(op)) return std::nullopt;
  const std::optional<bool> left = decide(*condition.operands[0], budget);
  if (op == Op::logical_not) return left ? std::optional(!*left) : std::nullopt;
  const bool decisive = is_or(op);
  if (left == decisive) return decisive;
  const std::optional<bool> right = decide(*condition.operands[1], budget);
  return left || right == decisive ? right : std::nullopt;
}

std::optional<bool> Prover::decide_comparison(const Value& condition) {
  const auto [left, right] = condition.operands;
  if (!is_integer(left->type)) return std::nullopt;
  const Linear a = equal_form(*left);
  const Linear b = equal_form(*right);
  const Op op = condition.op;
  if (op == Op::eq || op == Op::ne) {
    if (system_.proves(a - b - 1) || system_.proves(b - a - 1)) return op == Op::ne;
    if (system_.proves(a - b) && system_.proves(b - a)) return op == Op::eq;
    return std::nullopt;
  }
  for (const bool holds : {true, false}) {
    if (system_.proves(slack(op, holds, a, b))) return holds;
  }
  return std::nullopt;
}

}  // namespace kiln::passes
