#pragma once

#include <span>
#include <unordered_map>
#include <vector>

#include "ir/core/expr.h"

namespace kiln::ir {

/// The first few scalars in `exprs` whose values tell a user why a condition failed. In place of a bool, or
/// of a name that the builder made up, it takes those in its definition, if `lets` has that.
std::vector<Expr> relevant_names(std::span<const Expr> exprs,
                                 const std::unordered_map<const Symbol*, Expr>& lets);

}  // namespace kiln::ir
