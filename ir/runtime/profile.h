#pragma once

#include <span>
#include <vector>

#include <kiln/profile.h>

#include "ir/launch/plan.h"
#include "ir/launch/sizes.h"

namespace kiln::ir {

/// What is still needed of a program once it is compiled. Most of a model is the statements of its layers, so
/// a graph's kernel that repeats an earlier one at the same sizes has no body here.
struct Skeleton {
  Skeleton(const Module& source, const Plan& plan);

  Module module;
  std::vector<std::size_t> originals;  ///< For each kernel, the one that has its body.
};

/// `ms` has a time for each step of the schedule.
Profile make_profile(const Skeleton& skeleton, const Sizes& sizes, const Schedule& schedule,
                     std::span<const double> ms);

}  // namespace kiln::ir
