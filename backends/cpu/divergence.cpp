#include "backends/cpu/divergence.h"

#include <unordered_map>

namespace kiln::cpu {

using namespace ir;

namespace {

/// What depends on what. A vertex is a symbol or a control statement; the null vertex is every source.
class Dependencies {
 public:
  explicit Dependencies(const std::function<bool(const Expr&)>& is_source) : is_source_(is_source) {}

  void scan(const Block& block) {
    for (const Stmt& stmt : block) scan(stmt);
  }

  std::unordered_set<const void*> reachable() {
    std::unordered_set<const void*> reached;
    std::vector<const void*> work = {nullptr};
    while (!work.empty()) {
      const void* vertex = work.back();
      work.pop_back();
      for (const void* user : users_[vertex]) {
        if (reached.insert(user).second) work.push_back(user);
      }
    }
    return reached;
  }

 private:
  void scan(const Stmt& stmt) {
    const Symbol* symbol = stmt.symbol.get();
    if (stmt.kind == StmtKind::let || stmt.kind == StmtKind::var) {
      depend(symbol, stmt.value());
      if (stmt.kind == StmtKind::var) depth_[symbol] = controls_.size();
    } else if (stmt.kind == StmtKind::assign && symbol->kind == SymbolKind::variable) {
      depend(symbol, stmt.value());
      // Control that also encloses the declaration hides the variable from the invocations that it leaves
      // out.
      for (std::size_t i = depth_.at(symbol); i < controls_.size(); ++i)
        users_[controls_[i]].push_back(symbol);
    } else if (stmt.kind == StmtKind::region) {
      scan(stmt.blocks[0]);
    } else if (!stmt.blocks.empty()) {
      scan_control(stmt);
    }
  }

  void scan_control(const Stmt& stmt) {
    for (const Expr& expr : stmt.exprs) depend(&stmt, expr);
    if (stmt.kind == StmtKind::for_) {
      depend(stmt.symbol.get(), stmt.exprs[0]);
      depend(stmt.symbol.get(), stmt.exprs[2]);
    }
    if (const Expr stop = stmt.is_loop() ? trailing_break(stmt.blocks[0]) : Expr()) depend(&stmt, stop);
    controls_.push_back(&stmt);
    for (const Block& block : stmt.blocks) scan(block);
    controls_.pop_back();
  }

  void depend(const void* user, const Expr& expr) {
    if (is_source_(expr)) return users_[nullptr].push_back(user);
    if (expr->op == Op::ref) users_[expr->symbol.get()].push_back(user);
    if (is_collective(expr->op)) return;  // Unless it is a source, it has one result for all.
    for (const Expr& operand : expr->args) depend(user, operand);
  }

  const std::function<bool(const Expr&)>& is_source_;
  std::unordered_map<const void*, std::vector<const void*>> users_;
  std::unordered_map<const Symbol*, std::size_t> depth_;
  std::vector<const Stmt*> controls_;
};

}  // namespace

Divergence::Divergence(const Kernel& kernel, const std::function<bool(const Expr&)>& is_source) {
  Dependencies dependencies(is_source);
  dependencies.scan(kernel.body);
  varying_ = dependencies.reachable();
}

}  // namespace kiln::cpu
