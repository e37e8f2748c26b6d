#include "passes/analysis/congruences.h"

#include <algorithm>
#include <bit>

namespace kiln::passes {

namespace {

using ir::Expr;
using ir::Op;
using Sum = Congruences::Sum;

constexpr int max_zeros = 4;
constexpr std::size_t max_parts = 32;  // Of a sum or a conjunction, so that a long chain is not quadratic.

int zeros_of(std::uint64_t number) { return std::min(std::countr_zero(number), max_zeros); }

bool is_word(DType type) { return is_integer(type) && size_of(type) >= 4; }

Sum number(std::uint64_t value) { return {{}, value}; }

/// `a + b * factor`, in `type`.
Sum combine(DType type, Sum a, const Sum& b, std::uint64_t factor) {
  const std::uint64_t mask = size_of(type) == 8 ? ~std::uint64_t{0} : 0xffff'ffff;
  for (const auto& [term, coefficient] : b.terms) {
    std::uint64_t& total = a.terms[term];
    total = (total + coefficient * factor) & mask;
    if (total == 0) a.terms.erase(term);
  }
  a.constant = (a.constant + b.constant * factor) & mask;
  return a;
}

Sum negated(Sum condition) {
  condition.constant ^= 1;
  return condition;
}

}  // namespace

void Congruences::define(const ir::Symbol& let, const Expr& value) {
  const auto is_followed = [](const Expr& expr) { return is_word(expr->type) || expr->type == boolean; };
  // What a table holds never changes, so the rows that it chooses can be joined under their separate guards.
  if (value->op == Op::load && is_word(value->type) && value->symbol->root().kind == ir::SymbolKind::buffer &&
      value->symbol->access == BufferAccess::read) {
    symbols_[&let] = term(Op::load, value->type, {of(ir::ref(value->symbol)), of(value->args[0])});
    return;
  }
  if (!is_followed(value) || touches_state(value) || !std::ranges::all_of(value->args, is_followed)) return;
  std::vector<Sum> operands;
  operands.reserve(value->args.size());
  for (const Expr& arg : value->args) operands.push_back(of(arg));
  Sum result = is_atom(value)      ? of(value)
               : is_word(let.type) ? integer(value, std::move(operands))
                                   : condition(value, std::move(operands));
  symbols_[&let] = result.terms.size() > max_parts ? fresh(zeros(result)) : std::move(result);
}

void Congruences::define_counter(const ir::Stmt& loop) {
  const Sum steps = fresh(zeros(of(loop.exprs[2])));
  symbols_[loop.symbol.get()] = combine(loop.symbol->type, of(loop.exprs[0]), steps, 1);
}

Sum Congruences::of(const Expr& atom) {
  if (atom->op == Op::constant) return number(atom->bits);
  if (!atom->symbol) return term(atom->op, u32, {number(atom->bits)});
  const auto [entry, is_new] = symbols_.try_emplace(atom->symbol.get());
  if (is_new)
    entry->second =
        fresh(multiples_.contains(atom->symbol.get()) ? zeros_of(multiples_.at(atom->symbol.get())) : 0);
  return entry->second;
}

int Congruences::zeros(const Coefficients& terms) const {
  int least = max_zeros;
  for (const auto& [term, coefficient] : terms) least = std::min(least, zeros_[term] + zeros_of(coefficient));
  return least;
}

int Congruences::zeros(const Sum& sum) const { return std::min(zeros(sum.terms), zeros_of(sum.constant)); }

Sum Congruences::fresh(int zeros) {
  zeros_.push_back(std::min(zeros, max_zeros));
  return {{{static_cast<Variable>(zeros_.size() - 1), 1}}};
}

Sum Congruences::term(Op op, DType type, std::vector<Sum> operands, int zeros) {
  const auto [entry, is_new] = operations_.try_emplace({op, type, std::move(operands)});
  if (is_new) entry->second = fresh(zeros);
  return entry->second;
}

std::uint64_t Congruences::split_off(Sum& sum, int bits) const {
  const std::uint64_t low = sum.constant & ((std::uint64_t{1} << std::min(bits, zeros(sum.terms))) - 1);
  sum.constant -= low;
  return low;
}

Sum Congruences::integer(const Expr& value, std::vector<Sum> operands) {
  const DType type = value->type;
  const DType from = value->args.back()->type;
  const Op op = value->op;
  Sum& a = operands.front();
  const Sum& b = operands.back();
  const bool by_constant = b.terms.empty();
  const bool by_unsigned_constant = by_constant && !is_signed(type);
  int low_zeros = 0;
  switch (op) {
    case Op::add: return combine(type, a, b, 1);
    case Op::sub: return combine(type, a, b, ~std::uint64_t{0});
    case Op::neg: return combine(type, {}, a, ~std::uint64_t{0});
    case Op::mul:
      if (by_constant) return combine(type, {}, a, b.constant);
      if (a.terms.empty()) return combine(type, {}, b, a.constant);
      low_zeros = zeros(a) + zeros(b);
      break;
    case Op::shl:
      if (by_constant) return combine(type, {}, a, std::uint64_t{1} << (b.constant % (8 * size_of(type))));
      low_zeros = zeros(a);
      break;
    case Op::cast:
    case Op::bitcast: {
      if (from == boolean) break;
      if (size_of(type) <= size_of(from)) return size_of(type) < size_of(from) ? narrowed(type, a) : a;
      const std::uint64_t low = split_off(a, max_zeros);
      const Sum wide = term(op, from, {a}, zeros(a));
      widened_.try_emplace(wide.terms.begin()->first, a);
      return combine(type, wide, number(low), 1);
    }
    case Op::shr:
      if (by_unsigned_constant)
        return divide(false, type, a, std::uint64_t{1} << (b.constant % (8 * size_of(type))));
      break;
    case Op::div:
    case Op::rem:
      if (by_unsigned_constant) return divide(op == Op::rem, type, a, b.constant);
      if (op == Op::rem) low_zeros = std::min(zeros(a), zeros(b));
      break;
    case Op::bit_and:
      if (by_unsigned_constant && std::has_single_bit(b.constant + 1))
        return divide(true, type, a, b.constant + 1);
      low_zeros = std::max(zeros(a), zeros(b));
      break;
    case Op::bit_or:
    case Op::bit_xor:
      if (by_constant && b.constant >> zeros(a) == 0) return combine(type, a, b, 1);
      [[fallthrough]];
    case Op::min:
    case Op::max: low_zeros = std::min(zeros(a), zeros(b)); break;
    case Op::select: low_zeros = std::min(zeros(operands[1]), zeros(b)); break;
    default: break;
  }
  // A cast from a condition must not share its key with one that widens an integer.
  return term(op, from == boolean ? boolean : type, std::move(operands), low_zeros);
}

Sum Congruences::narrowed(DType type, const Sum& wide) const {
  Sum result = combine(type, {}, number(wide.constant), 1);
  for (const auto& [part, coefficient] : wide.terms) {
    const auto source = widened_.find(part);
    result = combine(type, result, source == widened_.end() ? Sum{{{part, 1}}} : source->second, coefficient);
  }
  return result;
}

Sum Congruences::divide(bool remainder, DType type, Sum dividend, std::uint64_t divisor) {
  const std::uint64_t low = split_off(dividend, zeros_of(divisor));
  if (!remainder) return term(Op::div, type, {dividend, number(divisor)});
  if (std::has_single_bit(divisor)) dividend.constant %= divisor;
  const int low_zeros = std::min(zeros(dividend), zeros_of(divisor));
  return combine(type, term(Op::rem, type, {dividend, number(divisor)}, low_zeros), number(low), 1);
}

Sum Congruences::condition(const Expr& value, std::vector<Sum> operands) {
  const DType type = value->args.back()->type;
  const Sum& a = operands.front();
  const Sum& b = operands.back();
  switch (value->op) {
    case Op::logical_not: return negated(a);
    case Op::bit_and: return both(a, b);
    case Op::bit_or: return negated(both(negated(a), negated(b)));
    case Op::lt: return less(type, a, b);
    case Op::gt: return less(type, b, a);
    case Op::le: return negated(less(type, b, a));
    case Op::ge: return negated(less(type, a, b));
    default: return term(value->op == Op::cast ? Op::ne : value->op, type, std::move(operands));
  }
}

// The high bits decide, and only where they are equal do the low ones, which are constants.
Sum Congruences::less(DType type, Sum a, Sum b) {
  const int bits = std::min(zeros(a.terms), zeros(b.terms));
  const std::uint64_t low_a = split_off(a, bits);
  const std::uint64_t low_b = split_off(b, bits);
  return low_a < low_b ? negated(term(Op::lt, type, {b, a})) : term(Op::lt, type, {a, b});
}

Sum Congruences::both(const Sum& a, const Sum& b) {
  std::set<Sum> distinct;
  for (const Sum* side : {&a, &b}) {
    for (Sum& part : conjuncts(*side)) distinct.insert(std::move(part));
  }
  if (distinct.size() == 1) return *distinct.begin();
  if (distinct.size() > max_parts) return fresh(0);
  const std::vector<Sum> parts(distinct.begin(), distinct.end());
  Sum result = term(Op::logical_and, boolean, parts);
  conjunctions_.try_emplace(result, parts);
  return result;
}

std::vector<Sum> Congruences::conjuncts(const Sum& condition) const {
  const auto found = conjunctions_.find(condition);
  return found == conjunctions_.end() ? std::vector{condition} : found->second;
}

std::vector<Sum> Congruences::conjuncts(const Expr& condition, bool holds) {
  return conjuncts(holds ? of(condition) : negated(of(condition)));
}

}  // namespace kiln::passes
