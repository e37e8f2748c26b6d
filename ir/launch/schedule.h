#pragma once

#include "ir/launch/plan.h"
#include "ir/launch/sizes.h"

namespace kiln::ir {

/// A plan's Schedule, as formulas over the params.
struct SymbolicSchedule {
  /// Both are u64.
  struct Buffer {
    Expr bytes;
    Expr offset;
  };
  struct Step {
    const Fill* fill = nullptr;  ///< One of these two is null.
    const Dispatch* dispatch = nullptr;
    std::array<Expr, 3> groups = {};
  };

  /// `module` is the program before it was lowered: passes keep its params, `let`s and buffers. Both
  /// arguments must outlive it.
  SymbolicSchedule(const Module& module, const Plan& plan);

  /// `sizes` must come from `sizing`.
  Schedule evaluate(const Sizes& sizes) const;

  const Plan& plan;
  Sizing sizing;  ///< Its formulas hold those below, and each dispatch's uniforms.
  std::vector<Buffer> buffers;
  Expr scratch_bytes;
  std::vector<Step> steps;
};

}  // namespace kiln::ir
