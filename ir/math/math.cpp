#include "ir/math/math.h"

#include "ir/math/functions.h"
#include "ir/support/messages.h"

namespace kiln::ir {

Expr emit_math(Emitter& out, Op op, std::span<const Expr> operands) {
  const Expr& x = operands[0];
  switch (op) {
    case Op::exp: return out.atom(math::exp(x));
    case Op::exp2: return out.atom(math::exp2(x));
    case Op::expm1: return out.atom(math::expm1(x));
    case Op::log: return out.atom(math::log(x));
    case Op::log2: return out.atom(math::log2(x));
    case Op::log1p: return out.atom(math::log1p(x));
    case Op::sin: return out.atom(math::sin(out, x));
    case Op::cos: return out.atom(math::cos(out, x));
    case Op::tanh: return out.atom(math::tanh(x));
    case Op::erf: return out.atom(math::erf(x));
    case Op::pow: return out.atom(math::pow(x, operands[1]));
    case Op::rsqrt: return out.atom(1 / apply(Op::sqrt, {x}));
    default: bug("an operation that is not a math function was asked for its definition");
  }
}

}  // namespace kiln::ir
