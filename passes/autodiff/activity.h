#pragma once

#include "passes/autodiff/outline.h"

namespace kiln::autodiff {

/// The values, variables, arrays and buffers that lie on a path from one of `inputs` to one of `results`.
/// Only they have a gradient. Throws if such a path goes through the bits of a float.
Symbols find_active(const ir::Module& normalized, const Symbols& inputs, const Symbols& results);

/// Throws `invalid_program`: "the gradient cannot be derived: PROBLEM".
[[noreturn]] void refuse(const ir::Module& module, ir::Span where, const std::string& problem,
                         std::string fix);

}  // namespace kiln::autodiff
