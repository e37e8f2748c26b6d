#pragma once

#include <unordered_map>

#include "ir/runtime/binding.h"

namespace kiln::ir {

/// From the value of every param: computes the outer `let`s, checks each `require`, and then works out and
/// checks every buffer, view and group count.
Sizes compute_sizes(const Module& module, const std::unordered_map<const Symbol*, Scalar>& params);

/// The first integer operation that overflows on the way to the value of an expression over constants, or
/// null.
const Node* first_overflow(const Module& module, const Expr& expr);

/// The param or `let` that stands alone as a size, but for casts to its own type; otherwise null.
const Symbol* lone_name(const Expr& expr);

}  // namespace kiln::ir
