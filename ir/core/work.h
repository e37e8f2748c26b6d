#pragma once

#include <unordered_map>

#include "ir/core/module.h"

namespace kiln::ir {

/// The floating-point operations that one operation on `type` counts as: 2 for `fma`, 1 for any other sum,
/// product, quotient, root or math function, and otherwise 0.
int flops_of(Op op, DType type);

/// Roughly how many operations one invocation does in a lowered statement or block. A loop counts as long
/// unless its bounds are constants, or are among `uniforms`.
double estimate_work(std::span<const Stmt> stmts,
                     const std::unordered_map<const Symbol*, double>& uniforms = {});

}  // namespace kiln::ir
