#include "passes/autodiff/outline.h"

#include <algorithm>
#include <bit>

namespace kiln::autodiff {

using namespace ir;

SymbolRef accessed(const Stmt& stmt) {
  if (stmt.kind == StmtKind::assign) return stmt.symbol;
  const bool has_value = stmt.kind == StmtKind::let || stmt.kind == StmtKind::evaluate;
  return has_value && touches_state(stmt.value()) ? stmt.value()->symbol : nullptr;
}

std::span<const Expr> indices_in(const Stmt& access) {
  return access.kind == StmtKind::assign ? access.indices() : indices_of(access.value());
}

Expr atomic_in(const Stmt& stmt) {
  return !stmt.exprs.empty() && is_atomic(stmt.value()->op) ? stmt.value() : Expr();
}

bool is_write(const Stmt& access) { return access.kind == StmtKind::assign || atomic_in(access); }

std::span<const Stmt> before_break(const Block& block) {
  return std::span(block).first(block.size() - (trailing_break(block) ? 1 : 0));
}

const Stmt* tail_of(const Block& block) {
  const std::span<const Stmt> stmts = before_break(block);
  return !stmts.empty() && stmts.back().kind == StmtKind::if_ ? &stmts.back() : nullptr;
}

bool holds_barrier(const Stmt& stmt) {
  const auto any_in = [](const Block& block) { return std::ranges::any_of(block, holds_barrier); };
  return stmt.kind == StmtKind::barrier || std::ranges::any_of(stmt.blocks, any_in);
}

Outline::Outline(const Kernel& source) : kernel(source) {
  visit(kernel.body, {});
  classify(kernel.body, true);
  for (auto& [symbol, object] : objects_) {
    if (symbol->kind == SymbolKind::shared_array) find_refill(object);
  }
}

void Outline::visit(const Block& block, Place around) {
  around.block = &block;
  for (const Stmt& stmt : block) {
    around.position = count_++;
    places_[&stmt] = around;
    for (const Expr& expr : stmt.exprs) {
      for (const Expr& atom : is_atom(expr) ? std::span(&expr, 1) : expr->args)
        users_[atom->symbol.get()].push_back(&stmt);
    }
    if (stmt.kind == StmtKind::var) objects_[stmt.symbol.get()].home = around.level;
    if (stmt.kind == StmtKind::let || stmt.kind == StmtKind::for_) define(stmt);
    if (const SymbolRef symbol = accessed(stmt)) {
      Object& object = objects_[&symbol->root()];
      object.accesses.push_back(&stmt);
      if (is_write(stmt)) object.last_write = around.position;
    }
    for (const Block& nested : stmt.blocks)
      visit(nested, {&stmt, nullptr, around.level + (&stmt == tail_of(block) ? 0 : 1)});
    places_[&stmt].end = count_;
  }
}

void Outline::define(const Stmt& stmt) {
  declarations_[stmt.symbol.get()] = &stmt;
  const Expr value = pure_definition(ref(stmt.symbol));
  if (!value) return;
  std::vector<std::uint64_t> key = {static_cast<std::uint64_t>(value->op),
                                    static_cast<std::uint64_t>(value->type)};
  for (const Expr& arg : value->args) key.push_back(number(arg));
  numbered_[stmt.symbol.get()] = numbers_.try_emplace(key, numbers_.size()).first->second;
  if (std::ranges::all_of(value->args, [&](const Expr& arg) { return is_fixed(arg); }))
    fixed_.insert(stmt.symbol.get());
}

void Outline::classify(const Block& block, bool is_converged) {
  const auto all_uniform = [&](std::span<const Expr> atoms) {
    return std::ranges::all_of(atoms, [&](const Expr& atom) { return is_uniform(atom); });
  };
  is_converged = is_converged || std::ranges::count(block, StmtKind::barrier, &Stmt::kind) > 0;
  for (const Stmt& stmt : block) {
    places_[&stmt].is_converged = is_converged;
    if (stmt.kind == StmtKind::let) {
      const Expr& value = stmt.value();
      const bool is_common = !touches_state(value) ||
                             (value->op == Op::load && value->symbol->root().kind == SymbolKind::buffer &&
                              object(stmt).last_write == 0);
      if (!is_common || !all_uniform(value->args)) varying_.insert(stmt.symbol.get());
    }
    const bool is_in_step = !stmt.blocks.empty() && all_uniform(stmt.exprs);
    if (stmt.kind == StmtKind::for_ && !is_in_step) varying_.insert(stmt.symbol.get());
    for (const Block& nested : stmt.blocks)
      classify(nested, is_converged && is_in_step && !(stmt.is_loop() && is_open_ended(stmt)));
  }
}

// A read of an unwritten element is a fault. So where each run of a block stores to the same elements, and
// only then reads, nothing that it reads is from an earlier run.
void Outline::find_refill(Object& array) const {
  const Stmt* first = array.accesses.front();
  while (ancestor_in(*place(*first).block, *array.accesses.back()) == nullptr) first = place(*first).parent;
  const Block& block = *place(*first).block;
  const std::vector<const Stmt*> loops = loops_around(*first);
  if (loops.empty() || std::ranges::count(block, StmtKind::barrier, &Stmt::kind) == 0) return;
  const Symbols changing = changing_in(*loops.front(), block);
  const auto fits = [&](const Stmt* access) {
    if (!is_write(*access)) return place(*ancestor_in(block, *access)).position > array.last_write;
    return access->kind == StmtKind::assign && has_same_footprint(*access, block, changing, true);
  };
  if (!std::ranges::all_of(array.accesses, fits)) return;
  array.home = place(*first).level;
  array.refilled_by = &block;
}

const Stmt* Outline::ancestor_in(const Block& block, const Stmt& stmt) const {
  const Stmt* each = &stmt;
  while (each != nullptr && place(*each).block != &block) each = place(*each).parent;
  return each;
}

std::vector<const Stmt*> Outline::loops_around(const Stmt& stmt, int level) const {
  std::vector<const Stmt*> loops;
  for (const Stmt* each = place(stmt).parent; each != nullptr && place(*each).level >= level;
       each = place(*each).parent) {
    if (each->is_loop()) loops.insert(loops.begin(), each);
  }
  return loops;
}

bool Outline::is_stable(const Stmt& read) const {
  const Object& source = object(read);
  if (source.last_write == 0) return true;
  const std::vector<const Stmt*> loops = loops_around(read, source.home);
  return source.last_write < place(loops.empty() ? read : *loops.front()).position;
}

const Stmt* Outline::declaration(const Expr& atom) const {
  const auto found = declarations_.find(atom->symbol.get());
  return found == declarations_.end() ? nullptr : found->second;
}

Expr Outline::pure_definition(const Expr& atom) const {
  const Stmt* let = declaration(atom);
  return let != nullptr && let->kind == StmtKind::let && !touches_state(let->value()) ? let->value() : Expr();
}

const std::vector<const Stmt*>& Outline::users(const Symbol& let) const {
  static const std::vector<const Stmt*> none;
  const auto found = users_.find(&let);
  return found == users_.end() ? none : found->second;
}

std::size_t Outline::number(const Expr& atom) const {
  if (const auto found = numbered_.find(atom->symbol.get()); found != numbered_.end()) return found->second;
  const std::vector<std::uint64_t> key = {static_cast<std::uint64_t>(atom->op),
                                          static_cast<std::uint64_t>(atom->type), atom->bits,
                                          std::bit_cast<std::uintptr_t>(atom->symbol.get())};
  return numbers_.try_emplace(key, numbers_.size()).first->second;
}

bool Outline::is_same_element(const Stmt& a, const Stmt& b) const {
  return accessed(a) == accessed(b) &&
         std::ranges::equal(indices_in(a), indices_in(b),
                            [&](const Expr& x, const Expr& y) { return number(x) == number(y); });
}

bool Outline::is_uniform(const Expr& atom) const {
  return atom->op != Op::global_id && atom->op != Op::local_id && atom->op != Op::local_index &&
         !varying_.contains(atom->symbol.get());
}

bool Outline::is_fixed(const Expr& atom) const {
  if (atom->op != Op::ref)
    return atom->op == Op::constant || atom->op == Op::num_groups || atom->op == Op::group_size;
  return atom->symbol->kind == SymbolKind::uniform || fixed_.contains(atom->symbol.get());
}

Symbols Outline::changing_in(const Stmt& loop, const Block& block) const {
  Symbols changing;
  if (loop.symbol) changing.insert(loop.symbol.get());
  const auto changes = [&](const Expr& atom) { return changing.contains(atom->symbol.get()); };
  walk(loop.blocks[0], [&](const Stmt& stmt) {
    if (stmt.kind == StmtKind::for_ &&
        (ancestor_in(block, stmt) == nullptr || std::ranges::any_of(stmt.exprs, changes)))
      changing.insert(stmt.symbol.get());
    if (stmt.kind != StmtKind::let) return;
    const Expr& value = stmt.value();
    const bool is_constant_memory = value->op == Op::load &&
                                    value->symbol->root().kind == SymbolKind::buffer &&
                                    object(stmt).last_write == 0;
    if ((touches_state(value) && !is_constant_memory) || std::ranges::any_of(value->args, changes))
      changing.insert(stmt.symbol.get());
  });
  return changing;
}

bool Outline::has_same_footprint(const Stmt& store, const Block& block, const Symbols& changing,
                                 bool by_either_arm) const {
  const auto changes = [&](const Expr& atom) { return changing.contains(atom->symbol.get()); };
  const auto stores_it = [&](const Block& arm) {
    return std::ranges::any_of(
        arm, [&](const Stmt& each) { return each.kind == StmtKind::assign && is_same_element(each, store); });
  };
  for (const Stmt* inner = &store; place(*inner).block != &block;) {
    inner = place(*inner).parent;
    if (by_either_arm && inner->kind == StmtKind::if_ && inner->has_else() &&
        std::ranges::all_of(inner->blocks, stores_it))
      continue;
    if ((inner->is_loop() && is_open_ended(*inner)) || std::ranges::any_of(inner->exprs, changes))
      return false;
  }
  return std::ranges::none_of(store.indices(), changes);
}

}  // namespace kiln::autodiff
