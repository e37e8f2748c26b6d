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

/// Evaluates one SymbolicSchedule many times, without allocating.
class Scheduler {
 public:
  explicit Scheduler(const SymbolicSchedule& symbolic);

  /// `values` are those of its formulas. The result lasts until the next call.
  const Schedule& evaluate(const std::vector<Scalar>& values);

 private:
  using Position = std::size_t;  ///< Among the formulas.
  struct Uniform {
    Position value;
    std::size_t offset, bytes;
  };
  struct Source {
    Step step;  ///< It is moved out while it is in the schedule.
    std::array<Position, 3> groups = {};
    std::vector<Uniform> uniforms = {};
  };

  Position scratch_bytes_;
  std::vector<std::pair<Position, Position>> buffers_;  ///< The bytes and the offset.
  std::vector<Source> sources_;
  std::vector<std::size_t> homes_;  ///< Into `sources_`, for each step of the schedule.
  Schedule schedule_;
};

}  // namespace kiln::ir
