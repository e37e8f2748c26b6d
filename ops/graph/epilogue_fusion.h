#pragma once

// Storing a value from a kernel that is there already.

#include "ops/graph/fusion_plan.h"

namespace kiln::detail::graph {

/// Why a value needs a kernel of its own; nothing if it does not.
using Refusal = std::optional<std::string_view>;

/// Has the step that writes the latest leaf of `value` store it in `slot` too, or else the last step, if that
/// reads the same. It fails where neither has the element in hand, would be the faster for it, and is at
/// `earliest` or after.
Refusal fuse_epilogue(Recording& recording, FusionPlan& plan, const Target& target, SlotId slot, ExprId value,
                      std::size_t earliest);

}  // namespace kiln::detail::graph
