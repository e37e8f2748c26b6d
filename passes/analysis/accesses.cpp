#include "passes/analysis/accesses.h"

#include <algorithm>

#include "passes/support/helpers.h"

namespace kiln::passes {

using ir::Expr;
using ir::Stmt;
using ir::StmtKind;

AccessAnalysis::AccessAnalysis(const ir::Kernel& kernel, const Multiples& multiples) : values_(multiples) {
  visit(kernel.body, {}, {.scope = kernel.body.data()});
}

void AccessAnalysis::visit(const ir::Block& block, const Place& place, Access around) {
  around.checked_place = places_.try_emplace(place, places_.size()).first->second;
  if (around.check == nullptr) around.place = around.checked_place;
  std::vector<Value> declared;
  for (const Stmt& stmt : block) {
    ++now_;
    if (around.check == nullptr) around.time = now_;
    note_access(stmt, around);
    if (stmt.kind == StmtKind::let) define(stmt, declared);
    if (stmt.kind == StmtKind::for_) values_.define_counter(stmt);
    std::vector<Place> arms(stmt.blocks.size(), place);
    for (std::size_t arm = 0; arm < arms.size(); ++arm) {
      if (stmt.is_loop()) arms[arm].first = now_;
      if (stmt.kind != StmtKind::if_ && stmt.kind != StmtKind::for_) continue;
      const Expr condition = stmt.is_loop() ? in_range(stmt) : stmt.exprs[0];
      for (Sum& part : values_.conjuncts(condition, arm == 0)) arms[arm].second.insert(std::move(part));
    }
    for (std::size_t arm = 0; arm < arms.size(); ++arm) {
      Access nested = around;
      if (arms.size() == 2 && !is_bounds_check(stmt))
        nested.opposite = places_.try_emplace(arms[1 - arm], places_.size()).first->second;
      if (stmt.is_loop()) nested.scope = stmt.blocks[0].data();
      nested.check = around.check == nullptr && is_bounds_check(stmt) ? &stmt : nullptr;
      visit(stmt.blocks[arm], arms[arm], nested);
    }
  }
  for (const Value& value : declared) in_scope_.erase(value);
  for (const Stmt& stmt : block) {
    if (stmt.kind == StmtKind::let) lifetimes_.at(stmt.symbol.get()).end = now_;
  }
}

// Where a loop implies the guard of a run's first member, that guard has been removed and the others' have
// not.
Expr AccessAnalysis::in_range(const Stmt& loop) {
  const ir::SymbolRef& name = loop_tests_.emplace_back(ir::make_symbol({ir::SymbolKind::value, "", boolean}));
  values_.define(*name, ir::apply(ir::Op::lt, {ir::ref(loop.symbol), loop.exprs[1]}));
  return ir::ref(name);
}

void AccessAnalysis::define(const Stmt& let, std::vector<Value>& declared) {
  lifetimes_.emplace(let.symbol.get(), Lifetime{&let, now_, now_});
  values_.define(*let.symbol, let.value());
  if (is_float(let.symbol->type)) return;
  const auto [entry, is_new] =
      in_scope_.try_emplace({let.symbol->type, values_.of(ir::ref(let.symbol))}, let.symbol);
  if (is_new) {
    declared.push_back(entry->first);
  } else if (!is_access(let.value())) {
    repeats.emplace(let.symbol.get(), entry->second);
  }
}

void AccessAnalysis::note_access(const Stmt& stmt, Access access) {
  if (stmt.kind == StmtKind::barrier) {
    for (auto& [root, accesses] : by_root) {
      if (accesses.back().kind != Access::Kind::barrier) accesses.emplace_back();
    }
    return;
  }
  const bool stores = is_store(stmt);
  if (!stores && (stmt.exprs.empty() || !is_access(stmt.value()))) return;
  access.kind = stores                             ? Access::Kind::store
                : stmt.value()->op == ir::Op::load ? Access::Kind::load
                                                   : Access::Kind::atomic;
  access.stmt = &stmt;
  access.array = stores ? stmt.symbol.get() : stmt.value()->symbol.get();
  if (access.array->kind == ir::SymbolKind::private_array) return;
  const Sum sum = values_.of(stores ? stmt.exprs[0] : stmt.value()->args[0]);
  access.base = bases_.try_emplace(sum.terms, bases_.size()).first->second;
  access.offset = sum.constant;
  access.zeros = values_.zeros(sum.terms);
  by_root[&access.array->root()].push_back(access);
}

// What is no `let` is a constant, an id, a uniform, or the counter of a loop that holds all the members.
bool AccessAnalysis::bring_forward(const Expr& atom, std::size_t time, std::vector<const Stmt*>& lets,
                                   int depth) const {
  constexpr int deepest = 32;
  const auto found = lifetimes_.find(atom->symbol.get());
  if (found == lifetimes_.end()) return true;
  const auto& [let, begin, end] = found->second;
  if ((begin < time && time <= end) || std::ranges::find(lets, let) != lets.end()) return true;
  if (depth == deepest || touches_state(let->value()) || is_atom(let->value())) return false;
  for (const Expr& operand : let->value()->args) {
    if (!bring_forward(operand, time, lets, depth + 1)) return false;
  }
  lets.push_back(let);
  return true;
}

}  // namespace kiln::passes
