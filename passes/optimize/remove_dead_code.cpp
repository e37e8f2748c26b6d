#include <algorithm>
#include <memory_resource>
#include <unordered_map>
#include <unordered_set>

#include "passes/passes.h"
#include "passes/support/helpers.h"

namespace kiln::passes {

using namespace ir;

namespace {

bool has_effect(const Stmt& stmt) {
  switch (stmt.kind) {
    case StmtKind::let: return is_atomic(stmt.value()->op) || stmt.value()->op == Op::warpgroup_step;
    case StmtKind::assign: return is_store(stmt);
    case StmtKind::var:
    case StmtKind::shared:
    case StmtKind::if_:
    case StmtKind::for_:
    case StmtKind::region: return false;
    default: return true;
  }
}

/// A statement is live if it has an effect, holds a live one, or sets a symbol that a live one uses.
class Liveness {
 public:
  explicit Liveness(const Block& body) {
    index(body, nullptr);
    while (!work_.empty()) {
      const Stmt& stmt = *work_.back();
      work_.pop_back();
      mark(entries_.at(&stmt).parent);
      if (stmt.kind == StmtKind::assign) use(stmt.symbol);
      for (const Expr& expr : stmt.exprs) {
        use(expr->symbol);
        for (const Expr& arg : expr->args) use(arg->symbol);
      }
    }
  }

  bool is_live(const Stmt& stmt) const { return entries_.at(&stmt).live; }
  /// Of a symbol that the kernel declares.
  bool is_used(const SymbolRef& symbol) const { return !setters_.contains(symbol.get()); }

 private:
  struct Entry {
    const Stmt* parent = nullptr;
    bool live = false;
  };

  void index(const Block& block, const Stmt* parent) {
    for (const Stmt& stmt : block) {
      entries_.emplace(&stmt, Entry{parent});
      if (stmt.symbol && !is_store(stmt)) setters_[stmt.symbol.get()].push_back(&stmt);
      if (has_effect(stmt)) mark(&stmt);
      for (const Block& nested : stmt.blocks) index(nested, &stmt);
    }
  }

  void mark(const Stmt* stmt) {
    if (stmt == nullptr) return;
    Entry& entry = entries_.at(stmt);
    if (!entry.live) work_.push_back(stmt);
    entry.live = true;
  }

  void use(const SymbolRef& symbol) {
    if (const auto setters = setters_.extract(symbol.get())) {
      for (const Stmt* stmt : setters.mapped()) mark(stmt);
    }
  }

  // Left to the heap, these small entries would fragment it for every later pass.
  std::pmr::monotonic_buffer_resource arena_;
  std::pmr::unordered_map<const Stmt*, Entry> entries_{&arena_};
  // Of the symbols not yet used.
  std::pmr::unordered_map<const Symbol*, std::pmr::vector<const Stmt*>> setters_{&arena_};
  std::vector<const Stmt*> work_;
};

/// Works backwards, to drop too each assignment that straight-line code overwrites before it reads the
/// variable.
Block sweep(const Block& block, const Liveness& liveness) {
  Block result;
  std::unordered_set<const Symbol*> overwritten;
  for (std::size_t i = block.size(); i-- > 0;) {
    const Stmt& stmt = block[i];
    if (!liveness.is_live(stmt)) continue;
    const bool sets_variable = stmt.kind == StmtKind::assign && !is_store(stmt);
    if (sets_variable && !overwritten.insert(stmt.symbol.get()).second) continue;
    if (stmt.kind == StmtKind::let) overwritten.erase(stmt.value()->symbol.get());
    if (!stmt.blocks.empty() && !overwritten.empty()) overwritten = std::unordered_set<const Symbol*>();

    Stmt kept{stmt.kind, stmt.where, stmt.symbol, stmt.exprs, {}, stmt.text, {}, stmt.hint, stmt.fault};
    if (stmt.kind == StmtKind::let && !liveness.is_used(stmt.symbol)) {
      kept.kind = StmtKind::evaluate;
      kept.symbol = nullptr;
    }
    for (const Block& nested : stmt.blocks) kept.blocks.push_back(sweep(nested, liveness));
    if (kept.blocks.size() == 2 && kept.blocks[1].empty()) kept.blocks.pop_back();
    result.push_back(std::move(kept));
  }
  std::ranges::reverse(result);
  return result;
}

}  // namespace

Module remove_dead_code(const Module& module) {
  Module result{module.name, module.sources, module.decls};
  for (const Kernel& kernel : module.kernels) {
    Block body = sweep(kernel.body, Liveness(kernel.body));
    result.kernels.push_back({kernel.name, kernel.where, kernel.workgroup, kernel.groups, std::move(body)});
  }
  return result;
}

}  // namespace kiln::passes
