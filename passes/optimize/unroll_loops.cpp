#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "ir/core/operators.h"
#include "ir/core/rewriter.h"
#include "passes/passes.h"
#include "passes/support/helpers.h"

namespace kiln::passes {

using namespace ir;

namespace {

// In statements, once unrolled.
constexpr std::uint64_t largest_hinted_loop = 16'384;
constexpr std::uint64_t largest_unhinted_loop = 2'048;
constexpr std::uint64_t max_growth_per_kernel = 65'536;

constexpr std::uint64_t max_unhinted_trips = 32;
// A larger array would not stay in a CPU's registers, and its unrolled loops would narrow the strips.
constexpr std::uint64_t largest_small_array = 32;

/// Whether the counter, perhaps by way of `let`s, is in an index of an array that could then be variables.
bool indexes_small_array(const Stmt& loop) {
  std::unordered_set<const Symbol*> derived = {loop.symbol.get()};
  const auto is_derived = [&](const Expr& atom) { return derived.contains(atom->symbol.get()); };
  walk(loop.blocks[0], [&](const Stmt& stmt) {
    if (stmt.kind != StmtKind::let || touches_state(stmt.value())) return;
    if (std::ranges::any_of(stmt.value()->args, is_derived)) derived.insert(stmt.symbol.get());
  });
  bool found = false;
  walk_accesses(loop.blocks[0], [&](const SymbolRef& array, std::span<const Expr> indices) {
    found =
        found || (array->kind == SymbolKind::private_array && array->constant_size() <= largest_small_array &&
                  std::ranges::any_of(indices, is_derived));
  });
  return found;
}

class Unroller : public Rewriter {
 public:
  explicit Unroller(std::uint64_t max_accesses) : max_accesses_(max_accesses) {}

 private:
  void on_kernel(const Kernel& kernel) override {
    budget_ = max_growth_per_kernel;
    inline_block(kernel.body);
  }

  // An inner loop's bounds may become constant once the outer counter is.
  Expr on_expr(const Expr& expr) override { return fold_constants(expr); }

  void on_stmt(const Stmt& stmt) override {
    if (stmt.kind != StmtKind::for_ || !unroll(stmt)) copy(stmt);
  }

  bool unroll(const Stmt& loop) {
    const std::array range = {rewrite(loop.exprs[0]), rewrite(loop.exprs[1]), rewrite(loop.exprs[2])};
    const std::optional<std::uint64_t> trips = constant_trips(range);
    const Block& body = loop.blocks[0];
    if (!trips || !unrolled_size(loop, *trips, estimate(body))) return false;
    const std::uint64_t growth = *trips * (count_statements(body) + 1);
    if (growth > budget_) return false;
    budget_ -= growth;
    Expr counter = range[0];
    for (std::uint64_t trip = 0; trip < *trips; ++trip) {
      substitute(loop.symbol, counter);
      inline_block(body);
      counter = fold_constants(counter + range[2]);
    }
    return true;
  }

  /// The size that the loop would have, if it is worth unrolling.
  std::optional<std::uint64_t> unrolled_size(const Stmt& loop, std::uint64_t trips, std::uint64_t body_size) {
    const bool hinted = loop.hint == Hint::unroll;
    if (trailing_break(loop.blocks[0])) return std::nullopt;
    if (trips > (hinted ? largest_hinted_loop : largest_unhinted_loop) / (body_size + 1)) return std::nullopt;
    if (!hinted && (trips > max_unhinted_trips || !wanted(loop))) return std::nullopt;
    if (max_accesses_ != UINT64_MAX && trips * accesses_in(loop.blocks[0]) > max_accesses_)
      return std::nullopt;
    return trips * body_size;
  }

  /// If all its `unroll` loops were unrolled.
  std::uint64_t accesses_in(const Block& block) const {
    std::uint64_t total = 0;
    for (const Stmt& stmt : block) {
      const SymbolRef& array = is_store(stmt) || stmt.exprs.empty() ? stmt.symbol : stmt.value()->symbol;
      total += array && array->is_array() && array->kind != SymbolKind::private_array ? 1 : 0;
      const auto trips = stmt.hint == Hint::unroll ? constant_trips(stmt.exprs) : std::nullopt;
      for (const Block& nested : stmt.blocks)
        total += std::min(trips.value_or(1), max_accesses_) * accesses_in(nested);
    }
    return std::min(total, max_accesses_ + 1);
  }

  bool wanted(const Stmt& loop) {
    const auto [entry, is_new] = indexes_small_array_.try_emplace(&loop);
    if (is_new) entry->second = indexes_small_array(loop);
    return entry->second;
  }

  /// The size of a block once its loops are unrolled. Counting these in gives the budget to the innermost.
  std::uint64_t estimate(const Block& block) {
    std::uint64_t total = 0;
    for (const Stmt& stmt : block) {
      // Each copy of a private array is filled, and takes room of its own.
      std::uint64_t size =
          stmt.kind == StmtKind::var ? std::max<std::uint64_t>(*stmt.symbol->constant_size(), 1) : 1;
      for (const Block& nested : stmt.blocks) size += estimate(nested);
      const auto trips = stmt.kind == StmtKind::for_ ? constant_trips(stmt.exprs) : std::nullopt;
      total += trips ? unrolled_size(stmt, *trips, size - 1).value_or(size) : size;
    }
    return total;
  }

  std::unordered_map<const Stmt*, bool> indexes_small_array_;
  std::uint64_t max_accesses_;
  std::uint64_t budget_ = 0;
};

}  // namespace

Module unroll_loops(const Module& module, std::uint64_t max_accesses) {
  return Unroller(max_accesses).run(module);
}

}  // namespace kiln::passes
