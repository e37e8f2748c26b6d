#pragma once

#include <unordered_map>

#include "ir/binding.h"

namespace kiln::ir {

/// From the value of every param: computes the outer `let`s, checks each `require`, and then works out and
/// checks every buffer, view and group count.
Sizes compute_sizes(const Module& module, const std::unordered_map<const Symbol*, Scalar>& params);

}  // namespace kiln::ir
