#include "ir/math/math.h"

#include <algorithm>

#include "ir/math/table.h"
#include "ir/support/messages.h"

namespace kiln::ir {

Expr emit_math(Emitter& out, Op op, std::span<const Expr> operands) {
  const auto* const row = std::ranges::find(math::table, op, &math::Function::op);
  if (row == math::table.end()) bug("an operation that is not a math function was asked for its definition");
  return out.atom(row->definition(out, operands));
}

}  // namespace kiln::ir
