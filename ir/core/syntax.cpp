#include "ir/core/syntax.h"

namespace kiln::ir {

bool needs_parentheses(const Expr& parent, std::size_t operand) {
  const OpInfo& outer = info(parent->op);
  const OpInfo& inner = info(parent->args[operand]->op);
  if (outer.op == Op::select) return operand == 0 && inner.op == Op::select;
  if (outer.form != Form::prefix && outer.form != Form::infix) return false;
  if (inner.form != Form::infix) return inner.op == Op::select;
  if (outer.form == Form::prefix) return true;
  if (inner.precedence != outer.precedence) return inner.precedence < outer.precedence;
  return operand == 1 || is_comparison(outer.op);
}

int levels_to(const Expr& parent, std::size_t operand) {
  const bool chains = info(parent->op).form == Form::infix || (parent->op == Op::select && operand != 1);
  return (chains ? 0 : 1) + (needs_parentheses(parent, operand) ? 1 : 0);
}

}  // namespace kiln::ir
