#include "ir/eval/known_sizes.h"

#include "ir/eval/arithmetic.h"

namespace kiln::ir {

KnownSizes known_sizes(const Module& module, std::optional<Scalar> guess) {
  std::unordered_map<const Symbol*, Expr> values;
  const auto fold = [&](const Expr& root) {
    return rewrite_expr(root, [&](const Expr& expr) {
      if (const auto found = values.find(expr->symbol.get()); found != values.end()) return found->second;
      std::vector<Scalar> operands;
      for (const Expr& arg : expr->args) {
        if (const std::optional<Scalar> number = as_constant(arg)) operands.push_back(*number);
      }
      const bool known = !operands.empty() && operands.size() == expr->args.size();
      return known ? constant(compute(expr->op, expr->type, operands)) : expr;
    });
  };
  KnownSizes sizes;
  for (const Decl& decl : module.decls) {
    if (decl.kind == DeclKind::param && guess) {
      values[decl.symbol.get()] = decl.value ? decl.value : constant(decl.symbol->type, *guess);
    } else if (decl.kind == DeclKind::let) {
      if (const Expr value = fold(decl.value); value->op == Op::constant) values[decl.symbol.get()] = value;
    } else if (decl.symbol && decl.symbol->is_array()) {
      Symbol folded;
      for (const Expr& dim : decl.symbol->dims) folded.dims.push_back(fold(dim));
      if (const std::optional<std::uint64_t> size = folded.constant_size()) sizes[decl.symbol.get()] = *size;
    }
  }
  return sizes;
}

}  // namespace kiln::ir
