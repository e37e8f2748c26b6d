#include "ir/core/rewriter.h"

namespace kiln::ir {

Module Rewriter::run(const Module& module) {
  module_ = &module;
  Module result{module.name, module.sources, module.decls};
  for (const Kernel& kernel : module.kernels) {
    kernel_ = &kernel;
    set_where(kernel.where);
    Block body = block([&] { on_kernel(kernel); });
    result.kernels.push_back({kernel.name, kernel.where, kernel.workgroup, kernel.groups, std::move(body)});
  }
  return result;
}

void Rewriter::copy(const Stmt& stmt) {
  Stmt result{stmt.kind, stmt.where, {}, {}, {}, stmt.text, stmt.compound, stmt.hint, stmt.fault};
  result.exprs.reserve(stmt.exprs.size());
  for (const Expr& expr : stmt.exprs) result.exprs.push_back(rewrite(expr));
  if (stmt.kind == StmtKind::let && is_atom(result.value())) {
    substitute(stmt.symbol, result.value());
    return;
  }
  if (stmt.symbol) result.symbol = stmt.declares() ? redeclare(stmt.symbol) : renamed(stmt.symbol);
  for (const Block& nested : stmt.blocks) result.blocks.push_back(rewrite(nested));
  emit(std::move(result));
}

void Rewriter::inline_block(const Block& block) {
  for (const Stmt& stmt : block) {
    set_where(stmt.where);
    on_stmt(stmt);
  }
}

Block Rewriter::rewrite(const Block& nested) {
  return block([&] { inline_block(nested); });
}

Expr Rewriter::rewrite(const Expr& expr) {
  return rewrite_expr(expr, [&](const Expr& node) { return on_expr(translate(node)); });
}

Expr Rewriter::translate(const Expr& expr) {
  if (!expr->symbol) return expr;
  if (const auto value = values_.find(expr->symbol.get()); value != values_.end()) return value->second;
  const SymbolRef& symbol = renamed(expr->symbol);
  // A read is always a new node, which `atom` cannot take for an earlier one.
  if (symbol == expr->symbol && !touches_state(expr)) return expr;
  Node node = *expr;
  node.symbol = symbol;
  return Expr(std::move(node));
}

const SymbolRef& Rewriter::renamed(const SymbolRef& old) const {
  const auto found = symbols_.find(old.get());
  return found == symbols_.end() ? old : found->second;
}

SymbolRef Rewriter::redeclare(const SymbolRef& old) {
  SymbolRef symbol = symbols_.contains(old.get()) ? make_symbol(*old) : old;
  rename(old, symbol);
  return symbol;
}

void Rewriter::rename(const SymbolRef& old, SymbolRef replacement) {
  values_.erase(old.get());
  symbols_[old.get()] = std::move(replacement);
}

void Rewriter::substitute(const SymbolRef& old, Expr atom) {
  name_latest(atom, old->name);
  values_[old.get()] = std::move(atom);
}

}  // namespace kiln::ir
