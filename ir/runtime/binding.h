#pragma once

#include <optional>
#include <vector>

#include <kiln/arguments.h>

#include "ir/launch/sizes.h"

namespace kiln::ir {

struct Binding {
  Sizes sizes;
  /// By binding number: the caller's memory for each buffer that was given, as a contiguous tensor of the
  /// buffer's type and size.
  std::vector<std::optional<Tensor>> tensors;
  /// By binding number: a window on the same memory, as the caller gave it, for the buffer or for a view.
  std::vector<std::optional<Tensor>> as_given;
};

/// Matches arguments to a module's declarations, infers params, and checks all that must hold before any
/// kernel runs: types, shapes, each `require`, sizes that are negative or overflow, and that every view lies
/// inside its buffer and reaches no further than element 2^32 - 2. It looks at no tensor's contents, and
/// leaves their devices to ir/runtime/staging.h.
Binding bind_arguments(const Sizing& sizing, const Arguments& arguments);

/// `value` in the type of the param called `name`. Throws if there is no such param, or it does not fit.
Scalar fit_param(const Module& module, const std::string& name, Scalar value);

}  // namespace kiln::ir
