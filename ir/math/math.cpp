#include "ir/math/math.h"

#include "ir/math/functions.h"
#include "ir/messages.h"

namespace kiln::ir {

namespace {

Expr definition(Emitter& out, Op op, std::span<const Expr> operands) {
  const Expr& x = operands.front();
  switch (op) {
    case Op::exp: return math::exp(x);
    case Op::exp2: return math::exp2(x);
    case Op::expm1: return math::expm1(x);
    case Op::log: return math::log(x);
    case Op::log2: return math::log2(x);
    case Op::log1p: return math::log1p(x);
    case Op::sin: return math::sin(out, x);
    case Op::cos: return math::cos(out, x);
    case Op::tanh: return math::tanh(x);
    case Op::erf: return math::erf(x);
    case Op::pow: return math::pow(x, operands.back());
    case Op::rsqrt: return 1 / apply(Op::sqrt, {x});
    default: bug("an operation that is not a math function was asked for its definition");
  }
}

}  // namespace

Expr emit_math(Emitter& out, Op op, std::span<const Expr> operands) {
  return out.atom(definition(out, op, operands));
}

}  // namespace kiln::ir
