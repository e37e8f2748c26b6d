#pragma once

#include "ir/launch/plan.h"

namespace kiln::ir {

/// From a plan's buffers and dispatches, works out its fills and its scratch slots.
void plan_memory(Plan& plan);

}  // namespace kiln::ir
