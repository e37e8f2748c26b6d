#pragma once

#include <unordered_map>

#include "ir/core/module.h"

namespace kiln::ir {

/// Roughly how many operations one invocation does in a lowered statement or block. A loop counts as long
/// unless its bounds are constants, or are among `uniforms`.
double estimate_work(std::span<const Stmt> stmts,
                     const std::unordered_map<const Symbol*, double>& uniforms = {});

}  // namespace kiln::ir
