#include "ir/core/operators.h"

#include "ir/support/messages.h"

namespace kiln::ir {

namespace {

std::vector<Expr> with_one_type(std::initializer_list<Operand> operands) {
  for (const Operand& typed : operands) {
    if (!typed.expr()) continue;
    std::vector<Expr> args;
    for (const Operand& operand : operands) args.push_back(operand.as(typed.expr()->type));
    return args;
  }
  bug("an operation was built from numbers alone, which have no type");
}

}  // namespace

Expr call(Op op, std::initializer_list<Operand> operands) { return apply(op, with_one_type(operands)); }

Expr select(const Expr& condition, const Operand& a, const Operand& b) {
  std::vector<Expr> args = with_one_type({a, b});
  args.insert(args.begin(), condition);
  return apply(Op::select, std::move(args));
}

Expr cast(DType type, const Expr& value) {
  return value->type == type ? value : convert(Op::cast, type, value);
}

Expr bitcast(DType type, const Expr& value) {
  return value->type == type ? value : convert(Op::bitcast, type, value);
}

}  // namespace kiln::ir
