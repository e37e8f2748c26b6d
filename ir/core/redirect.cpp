#include "ir/core/redirect.h"

#include <optional>

namespace kiln::ir {

namespace {

using Replacement = std::function<SymbolRef(const SymbolRef&)>;

bool is_memory(const SymbolRef& symbol) {
  return symbol && (symbol->kind == SymbolKind::buffer || symbol->kind == SymbolKind::view);
}

/// One node, whose operands are done.
Expr with_array(const Expr& expr, const Replacement& replacement) {
  if (!is_memory(expr->symbol)) return expr;
  SymbolRef array = replacement(expr->symbol);
  if (array == expr->symbol) return expr;
  Node node = *expr;
  node.symbol = std::move(array);
  return Expr(std::move(node));
}

/// Recursion needs no table, but the stack has room for only so much of it.
Expr redirected(const Expr& expr, const Replacement& replacement, int depth) {
  if (depth == limits::nesting)
    return rewrite_expr(expr, [&](const Expr& node) { return with_array(node, replacement); });
  std::optional<Node> changed;
  for (std::size_t i = 0; i < expr->args.size(); ++i) {
    Expr arg = redirected(expr->args[i], replacement, depth + 1);
    if (arg.get() == expr->args[i].get()) continue;
    if (!changed) changed = *expr;
    changed->args[i] = std::move(arg);
  }
  return with_array(changed ? Expr(*changed) : expr, replacement);
}

}  // namespace

void redirect(Block& block, const Replacement& replacement) {
  for (Stmt& stmt : block) {
    if (is_memory(stmt.symbol)) stmt.symbol = replacement(stmt.symbol);
    for (Expr& expr : stmt.exprs) expr = redirected(expr, replacement, 0);
    for (Block& nested : stmt.blocks) redirect(nested, replacement);
  }
}

}  // namespace kiln::ir
