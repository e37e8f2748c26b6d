#include "passes/autodiff/prune.h"

namespace kiln::autodiff {

using namespace ir;

namespace {

class Pruner {
 public:
  Pruner(const Symbols& observed, const BarrierNeeds& barriers) : observed_(observed), barriers_(barriers) {}

  Symbols run(Block& body) && {
    index(body, nullptr);
    while (!pending_.empty()) {
      const Stmt& stmt = *pending_.back();
      pending_.pop_back();
      keep(parents_.at(&stmt));
      if (stmt.is_loop() && trailing_break(stmt.blocks[0])) keep(stmt.blocks[0].back().blocks[0].data());
      if (stmt.kind == StmtKind::assign && stmt.symbol->root().kind != SymbolKind::buffer)
        use(stmt.symbol.get());
      walk_exprs(stmt, [&](const Expr& node) {
        if (node->symbol && (stmt.kind != StmtKind::evaluate || !is_atomic(node->op)))
          use(&node->symbol->root());
      });
    }
    remove_rest(body);
    return std::move(used_);
  }

 private:
  void index(const Block& block, const Stmt* parent) {
    for (const Stmt& stmt : block) {
      parents_.emplace(&stmt, parent);
      const Expr atomic = atomic_in(stmt);
      for (const SymbolRef& written : {stmt.symbol, atomic ? atomic->symbol : nullptr}) {
        if (written) setters_.emplace(&written->root(), &stmt);
        if (written && observed_.contains(&written->root())) keep(&stmt);
      }
      if (stmt.kind == StmtKind::assert_ || (stmt.kind == StmtKind::barrier && !stmt.symbol)) keep(&stmt);
      for (const Block& nested : stmt.blocks) index(nested, &stmt);
    }
  }

  void keep(const Stmt* stmt) {
    if (stmt != nullptr && kept_.insert(stmt).second) pending_.push_back(stmt);
  }

  void use(const Symbol* symbol) {
    if (!used_.insert(symbol).second) return;
    for (auto [each, end] = setters_.equal_range(symbol); each != end; ++each) keep(each->second);
    for (auto [each, end] = barriers_.equal_range(symbol); each != end; ++each) use(each->second);
  }

  void remove_rest(Block& block) const {
    Block rest;
    for (Stmt& stmt : block) {
      if (!kept_.contains(&stmt)) continue;
      for (Block& nested : stmt.blocks) remove_rest(nested);
      if (stmt.kind == StmtKind::barrier) stmt.symbol = nullptr;
      rest.push_back(std::move(stmt));
    }
    block = std::move(rest);
  }

  const Symbols& observed_;
  const BarrierNeeds& barriers_;
  std::unordered_map<const Stmt*, const Stmt*> parents_;
  std::unordered_multimap<const Symbol*, const Stmt*> setters_;
  std::unordered_set<const Stmt*> kept_;
  std::vector<const Stmt*> pending_;
  Symbols used_;
};

}  // namespace

Symbols prune(Block& body, const Symbols& observed, const BarrierNeeds& barriers) {
  return Pruner(observed, barriers).run(body);
}

}  // namespace kiln::autodiff
