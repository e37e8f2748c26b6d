#include "passes/autodiff/accumulations.h"

#include <algorithm>
#include <set>

namespace kiln::autodiff {

using namespace ir;

namespace {

/// Whether the invocation also stores to the element, with no barrier between. Another that touched it would
/// race.
bool is_paired_with_store(const Outline& outline, const Stmt& load) {
  const Block& block = *outline.place(load).block;
  const auto is_its_store = [&](const Stmt& each) {
    return each.kind == StmtKind::assign && outline.is_same_element(each, load);
  };
  const auto search = [&](const auto& first, auto last) {
    constexpr std::ptrdiff_t furthest = 256;
    last = first + std::min(last - first, furthest);
    const auto found = std::find_if(
        first, last, [&](const Stmt& each) { return holds_barrier(each) || is_its_store(each); });
    return found != last && is_its_store(*found);
  };
  const auto at = block.begin() + (&load - block.data());
  return search(at, block.end()) || search(std::make_reverse_iterator(at), block.rend());
}

/// Whether the atom can be computed ahead of `around` by a few operations, given the counters of `axes`.
bool is_known_before(const Outline& outline, const Expr& atom, const Stmt& around,
                     const std::vector<const Stmt*>& axes, int& budget) {
  const Stmt* declaration = outline.declaration(atom);
  if (declaration == nullptr || (declaration != &around && !outline.holds(around, *declaration)) ||
      std::ranges::count(axes, declaration) > 0)
    return true;
  const Expr value = outline.pure_definition(atom);
  if (!value) return false;
  --budget;
  return budget > 0 && std::ranges::all_of(value->args, [&](const Expr& arg) {
           return is_known_before(outline, arg, around, axes, budget);
         });
}

/// Of a loop from 0 to a constant, in steps of 1; otherwise 0.
std::uint64_t constant_trips(const Stmt& loop) {
  const bool is_plain = loop.kind == StmtKind::for_ && as_constant(loop.exprs[0]) == Scalar(0U) &&
                        as_constant(loop.exprs[2]) == Scalar(1U);
  return is_plain && loop.exprs[1]->op == Op::constant ? loop.exprs[1]->bits : 0;
}

/// `room` is the most elements to gather in.
Accumulation place(const Outline& outline, const Stmt& load, const Owner& owner, std::uint64_t room) {
  const Outline::Object& array = outline.object(load);
  const std::span<const Expr> indices = indices_in(load);
  // Where the kernel writes the array, an invocation may have the element to itself.
  const bool may_sum =
      owner.local.empty() && (array.last_write == 0 || outline.place(load).is_converged) &&
      std::ranges::all_of(indices, [&](const Expr& index) { return outline.is_uniform(index); });
  Accumulation best{.is_summed = may_sum && outline.place(load).is_converged};
  std::vector<const Stmt*> axes;
  for (const Stmt* around = outline.place(load).parent; around != nullptr;
       around = outline.place(*around).parent) {
    const auto is_known = [&] {
      int budget = 32;
      return std::ranges::all_of(
          indices, [&](const Expr& index) { return is_known_before(outline, index, *around, axes, budget); });
    };
    if (!is_known()) {
      const std::uint64_t trips = constant_trips(*around);
      axes.push_back(around);
      if (trips == 0 || trips > room || !is_known()) break;
      room /= trips;
      continue;
    }
    const auto writes_inside = [&](const Stmt* access) {
      return is_write(*access) && outline.holds(*around, *access);
    };
    if (array.last_write != 0 &&
        (holds_barrier(*around) || std::ranges::any_of(array.accesses, writes_inside)))
      break;
    const bool is_summed = may_sum && outline.place(*around).is_converged;
    if ((around->is_loop() && is_summed >= best.is_summed) || (is_summed && !best.is_summed))
      best = {.across = around, .is_summed = is_summed, .axes = axes};
  }
  return best;
}

/// Whether no invocation runs both, in one trip of the loops around them.
bool exclude_each_other(const Outline& outline, const Stmt& a, const Stmt& b) {
  const Stmt* inner = &a;
  while (outline.place(*inner).parent != nullptr && !outline.holds(*outline.place(*inner).parent, b))
    inner = outline.place(*inner).parent;
  const Stmt* branch = outline.place(*inner).parent;
  if (branch == nullptr || branch->blocks.size() != 2 || branch->blocks[1].empty()) return false;
  const std::size_t second = outline.place(branch->blocks[1].front()).position;
  return (outline.place(a).position < second) != (outline.place(b).position < second);
}

/// The read of the same variable or element to which `store` only adds, or null.
const Stmt* addend_of(const Outline& outline, const Stmt& store) {
  for (std::vector<Expr> pending = {store.value()}; !pending.empty();) {
    const Stmt* let = outline.declaration(pending.back());
    pending.pop_back();
    if (let == nullptr || let->kind != StmtKind::let || outline.users(*let->symbol).size() != 1 ||
        outline.place(*let).block != outline.place(store).block)
      continue;
    const Expr& value = let->value();
    if (accessed(*let) && !is_write(*let) && outline.is_same_element(*let, store)) return let;
    if (value->op == Op::add || value->op == Op::sub) pending.push_back(value->args[0]);
    if (value->op == Op::add || value->op == Op::fma) pending.push_back(value->args.back());
  }
  return nullptr;
}

bool only_accumulates(const Outline& outline, const std::vector<const Stmt*>& accesses) {
  std::size_t unmatched = 0;
  for (const Stmt* access : accesses) {
    if (access->kind == StmtKind::assign && addend_of(outline, *access) == nullptr) return false;
    if (access->kind != StmtKind::evaluate) unmatched += access->kind == StmtKind::assign ? -1 : 1;
  }
  return unmatched == 0;
}

bool has_elements_of_its_own(const Stmt& loop, const std::vector<const Stmt*>& accesses) {
  const SymbolRef array = accessed(*accesses.front());
  for (std::size_t axis = 0; axis < array->dims.size() && array->strides.empty(); ++axis) {
    const auto by_counter = [&](const Stmt* access) {
      return accessed(*access) == array && indices_in(*access)[axis]->symbol == loop.symbol;
    };
    if (std::ranges::all_of(accesses, by_counter)) return true;
  }
  return false;
}

}  // namespace

std::unordered_map<const Stmt*, Accumulation> plan_accumulations(const Outline& outline, const Owners& owners,
                                                                 const Symbols& active) {
  std::string first_invocation = "at";
  for (const std::uint32_t size : outline.kernel.workgroup) first_invocation += size > 1 ? " 0" : "";
  std::unordered_map<const Stmt*, Accumulation> plans;
  std::unordered_map<const Symbol*, std::set<std::string>>
      adders;  // By array: who adds to it, or "" for anyone.
  std::vector<const Stmt*> contested;
  std::map<std::size_t, const Stmt*> in_order;
  for (const auto& [access, owner] : owners) in_order.emplace(outline.place(*access).position, access);
  int arrays_left = 16;
  for (const auto& [position, load] : in_order) {
    const Owner& owner = owners.at(load);
    if (is_write(*load) || !active.contains(load->symbol.get())) continue;
    plans[load] = {};
    if (outline.object(*load).last_write != 0 && is_paired_with_store(outline, *load)) continue;
    const Symbol& root = accessed(*load)->root();
    const bool may_gather =
        arrays_left > 0 && (owner.local.empty() || (owner.group.empty() && root.kind == SymbolKind::buffer));
    const Accumulation& plan = plans[load] = place(outline, *load, owner, may_gather ? 64 : 0);
    arrays_left -= plan.axes.empty() ? 0 : 1;
    const std::string local = plan.is_summed ? first_invocation : owner.local;
    const std::string group = root.kind == SymbolKind::shared_array ? "own" : owner.group;
    adders[&root].insert(local.empty() || group.empty() ? "" : local + group);
    contested.push_back(load);
  }
  for (const Stmt* load : contested) {
    const std::set<std::string>& all = adders.at(&accessed(*load)->root());
    plans.at(load).is_atomic = all.size() > 1 || all.contains("");
  }
  return plans;
}

bool stores_once(const Outline& outline, const Owners& owners, const std::vector<const Stmt*>& accesses) {
  constexpr std::size_t max_compared = 64;
  const bool has_barriers = std::ranges::any_of(outline.kernel.body, holds_barrier);
  const auto differ = [&](const Expr& a, const Expr& b) {
    return a->op == Op::constant && b->op == Op::constant && a->bits != b->bits;
  };
  for (const Stmt* store : accesses) {
    if (accesses.size() > max_compared || store->kind != StmtKind::assign) return false;
    // Without a barrier, two invocations that stored to one element would race.
    const Owner& owner = owners.at(store);
    if (!owner.is_once || (has_barriers && owner.local.empty())) return false;
    for (const Stmt* other : std::span(accesses.begin(), std::ranges::find(accesses, store))) {
      if (other->symbol != store->symbol) return false;
      if (!std::ranges::equal(store->indices(), other->indices(), std::not_fn(differ))) continue;
      if (!outline.is_same_element(*store, *other) || !exclude_each_other(outline, *store, *other))
        return false;
    }
  }
  return true;
}

bool is_order_free(const Outline& outline, const Stmt& loop, const Symbols& active, const Symbols& fixed) {
  std::unordered_map<const Symbol*, std::vector<const Stmt*>> carried;
  walk(loop.blocks[0], [&](const Stmt& stmt) {
    const SymbolRef symbol = accessed(stmt);
    if (symbol && active.contains(&symbol->root()) && !fixed.contains(&symbol->root()) &&
        outline.object(stmt).home <= outline.place(loop).level)
      carried[&symbol->root()].push_back(&stmt);
  });
  return !is_open_ended(loop) && std::ranges::all_of(carried, [&](const auto& entry) {
    const std::vector<const Stmt*>& accesses = entry.second;
    return std::ranges::none_of(accesses, [](const Stmt* access) { return is_write(*access); }) ||
           only_accumulates(outline, accesses) || has_elements_of_its_own(loop, accesses);
  });
}

}  // namespace kiln::autodiff
