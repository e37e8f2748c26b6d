#pragma once

#include <span>

#include <kiln/profile.h>

#include "ir/launch/plan.h"
#include "ir/launch/sizes.h"

namespace kiln::ir {

/// `module` is the program before it was lowered, and `ms` has a time for each step of the schedule.
Profile make_profile(const Module& module, const Sizes& sizes, const Schedule& schedule,
                     std::span<const double> ms);

}  // namespace kiln::ir
