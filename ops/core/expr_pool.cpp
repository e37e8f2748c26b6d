#include "ops/core/expr_pool.h"

#include <algorithm>
#include <cmath>
#include <iterator>
#include <queue>
#include <unordered_map>
#include <utility>

#include "ir/builder/reflection.h"
#include "ir/support/messages.h"

namespace kiln::detail {

using ir::Op;

namespace {

constexpr std::uint64_t too_many = std::uint64_t{1} << 32;

/// Turns each node under `root` into an entry, from the leaves up. `convert` gets the operands' entries.
ExprId converted(const ir::Expr& root, const std::function<ExprId(const ir::Node&, ExprIds)>& convert) {
  std::unordered_map<const ir::Node*, ExprId> done;
  for (const ir::Expr& node : ir::post_order(root)) {
    ExprIds args;
    for (const ir::Expr& arg : node->args) args.push_back(done.at(arg.get()));
    done.emplace(node.get(), convert(*node, std::move(args)));
  }
  return done.at(root.get());
}

}  // namespace

ExprId ExprPool::intern(Entry entry) {
  const auto [place, is_new] = ids_.emplace(std::move(entry), static_cast<ExprId>(entries_.size()));
  if (is_new) entries_.push_back(&place->first);
  return place->second;
}

std::optional<std::int64_t> ExprPool::fixed(ExprId size) const {
  const Entry& entry = (*this)[size];
  return entry.op == Op::constant ? std::optional(static_cast<std::int64_t>(entry.bits)) : std::nullopt;
}

double ExprPool::estimate(ExprId size) const {
  const Factors all = factors({&size, 1});
  return static_cast<double>(all.number) * std::pow(1024.0, static_cast<double>(all.others.size()));
}

ExprId ExprPool::shifted(ExprId size, std::int64_t offset) {
  const Entry& entry = (*this)[size];
  if (entry.op == Op::add || entry.op == Op::sub) {
    const std::optional<std::int64_t> earlier = fixed(entry.args[1]);
    const std::int64_t both = offset + (entry.op == Op::add ? 1 : -1) * earlier.value_or(0);
    if (earlier && std::cmp_less(std::abs(both), too_many)) {
      size = entry.args[0];
      offset = both;
    }
  }
  if (offset == 0) return size;
  return intern({offset > 0 ? Op::add : Op::sub, u32, 0, {}, {size, number(std::abs(offset))}});
}

std::optional<ExprId> ExprPool::gathered(ExprId a, ExprId b) {
  const Factors first = factors({&a, 1}), second = factors({&b, 1});
  if (first.others != second.others) return std::nullopt;
  return product(Factors{std::min(first.number + second.number, too_many), first.others});
}

ExprId ExprPool::apply(Op op, ExprId a, ExprId b) {
  if (op == Op::mul) return times(a, b);
  const std::optional<std::int64_t> first = fixed(a), second = fixed(b);
  if (first && second) {
    const Expr result = make_operation(op, u32, Dims{cast(u32, *first), cast(u32, *second)});
    if (const std::optional<Scalar> value = result.constant()) return constant(*value);
  }
  if (op == Op::add && first && !second) return shifted(b, *first);
  if ((op == Op::add || op == Op::sub) && second && !first)
    return shifted(a, op == Op::add ? *second : -*second);
  if (op == Op::add && !first) {
    // A loop that joins one more part each time would otherwise nest its sizes as deep as it is long.
    if (const std::optional<ExprId> sum = gathered(a, b)) return *sum;
    const Entry& entry = (*this)[a];
    if (const std::optional<ExprId> sum = entry.op == Op::add ? gathered(entry.args[1], b) : std::nullopt)
      return apply(op, entry.args[0], *sum);
  }
  if ((op == Op::div || op == Op::ceil_div) && second) {
    if (const std::optional<ExprId> whole = quotient(a, b)) return *whole;
  }
  return intern({op, ir::info(op).result(u32), 0, {}, {a, b}});
}

ExprPool::Factors ExprPool::factors(std::span<const ExprId> sizes) const {
  Factors result;
  ExprIds pending(sizes.begin(), sizes.end());
  while (!pending.empty()) {
    const ExprId size = pending.back();
    pending.pop_back();
    const Entry& entry = (*this)[size];
    if (entry.op == Op::mul) {
      pending.insert(pending.end(), entry.args.begin(), entry.args.end());
    } else if (entry.op == Op::constant) {
      result.number = std::min(result.number * entry.bits, too_many);
    } else {
      result.others.push_back(size);
    }
  }
  std::ranges::sort(result.others);
  return result;
}

ExprId ExprPool::product(const Factors& factors) {
  if (factors.number == 0) return number(0);
  ExprIds all = factors.others;
  if (factors.number == too_many) {
    // A product that wraps must stay one, so that it is refused.
    all.insert(all.end(), 2, number(1 << 16));
  } else if (factors.number != 1 || all.empty()) {
    all.push_back(number(static_cast<std::int64_t>(factors.number)));
  }
  ExprId result = all[0];
  for (std::size_t i = 1; i < all.size(); ++i) result = intern({Op::mul, u32, 0, {}, {result, all[i]}});
  return result;
}

ExprId ExprPool::product(std::span<const ExprId> sizes) { return product(factors(sizes)); }

std::optional<ExprId> ExprPool::quotient(ExprId a, ExprId b) {
  const Factors whole = factors({&a, 1}), part = factors({&b, 1});
  if (part.number == 0 || whole.number == too_many || whole.number % part.number != 0) return std::nullopt;
  if (!std::ranges::includes(whole.others, part.others)) return std::nullopt;
  Factors rest{whole.number / part.number};
  std::ranges::set_difference(whole.others, part.others, std::back_inserter(rest.others));
  return product(rest);
}

ExprId ExprPool::size_of(const Expr& expr) {
  const Expr root = cast(u32, expr);
  std::unordered_map<const ir::Symbol*, ExprId> lets;
  const std::function<ExprId(const ir::Node&, ExprIds)> convert = [&](const ir::Node& node, ExprIds args) {
    if (node.op == Op::ref) {
      const ir::Symbol* symbol = node.symbol.get();
      const ir::Expr value = definition_of(root, *symbol);
      if (!value) return intern({Op::ref, node.type, 0, symbol->name});
      return lets.contains(symbol) ? lets.at(symbol)
                                   : lets.emplace(symbol, converted(value, convert)).first->second;
    }
    if (node.type == u32 && args.size() == 2) return apply(node.op, args[0], args[1]);
    return intern({node.op, node.type, node.bits, {}, std::move(args)});
  };
  return converted(node_of(root), convert);
}

ExprIds ExprPool::sizes_of(const Dims& dims) {
  ExprIds sizes;
  for (const Expr& dim : dims) sizes.push_back(size_of(dim));
  return sizes;
}

ExprId ExprPool::formula_of(const Expr& expr, const std::map<const ir::Symbol*, std::size_t>& operands) {
  return converted(detail::node_of(expr), [&](const ir::Node& node, ExprIds args) {
    if (const auto operand = operands.find(node.symbol.get()); operand != operands.end())
      return hole(node.type, operand->second);
    if (!node.symbol && !ir::is_collective(node.op))
      return intern({node.op, node.type, node.bits, {}, std::move(args)});
    throw Error(ErrorCode::invalid_program, "its formula uses more than the elements that it is given",
                "compute it from those alone, or leave the OpDef's `element` out.");
  });
}

ExprId ExprPool::filled(ExprId formula, const std::function<ExprId(std::size_t hole)>& fill) {
  std::map<ExprId, ExprId> done;
  for (const ExprId id : under({&formula, 1})) {
    Entry entry = (*this)[id];
    for (ExprId& arg : entry.args) arg = done.at(arg);
    done.emplace(id, entry.is_hole() ? fill(entry.bits) : intern(std::move(entry)));
  }
  return done.at(formula);
}

std::vector<ExprId> ExprPool::under(std::span<const ExprId> roots) const {
  std::vector<ExprId> found;
  std::priority_queue<ExprId> pending(roots.begin(), roots.end());
  while (!pending.empty()) {
    const ExprId id = pending.top();
    pending.pop();
    if (!found.empty() && found.back() == id) continue;
    found.push_back(id);
    for (const ExprId arg : (*this)[id].args) pending.push(arg);
  }
  std::ranges::reverse(found);
  return found;
}

std::vector<Expr> ExprPool::build(std::span<const ExprId> roots,
                                  const std::function<Expr(const Entry&)>& leaf,
                                  std::map<ExprId, Expr>& built, Where where) const {
  const auto each = [&](std::span<const ExprId> pool) {
    std::vector<Expr> exprs;
    for (const ExprId id : pool) exprs.push_back(built.at(id));
    return exprs;
  };
  const auto make = [&](const Entry& entry) -> Expr {
    if (entry.op == Op::constant) return Scalar::from_bits(entry.type, entry.bits);
    if (entry.op == Op::ref) return leaf(entry);
    return make_operation(entry.op, entry.type, each(entry.args), where);
  };
  for (const ExprId id : under(roots)) {
    if (!built.contains(id)) built.emplace(id, make((*this)[id]));
  }
  return each(roots);
}

Dims BuiltSizes::dims(const ExprIds& sizes, Where where) {
  const auto param = [&](const ExprPool::Entry& entry) {
    return builder_.param(entry.name, entry.type, Site(where));
  };
  return pool_.build(sizes, param, built_, where);
}

}  // namespace kiln::detail
