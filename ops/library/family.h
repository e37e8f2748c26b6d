#pragma once

// An op and its backward, as one entry to hand to Registry::add.

#include <functional>
#include <string>
#include <vector>

#include <kiln/op.h>

namespace kiln::ops {

/// The forward's fixtures serve both: they give `grad_out` beside the inputs, and expect the gradients beside
/// the outputs.
std::vector<OpDef> sharing_fixtures(OpDef forward, OpDef backward);

/// The same, with a backward that takes the forward's inputs and attributes, `grad_out` and `saved`, and
/// gives `grad_X` for each X that is `differentiable`.
std::vector<OpDef> with_backward(OpDef forward, const std::vector<std::string>& differentiable,
                                 const std::function<void(OpCall&)>& emit,
                                 const std::vector<InputInfo>& saved = {});

}  // namespace kiln::ops
