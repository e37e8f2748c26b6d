#pragma once

// Passes for what Vulkan drivers get wrong. Each needs the lowered form, keeps every result, and would be
// undone by `fold`.

#include <cstdint>

#include "ir/core/module.h"

namespace kiln::passes {

struct DriverBugs {
  /// It folds `x + 0.0` and `x * 0.0` whatever the modes say, so it must never learn a float's value.
  bool folds_floats = false;
  /// It miscompiles a comparison of a sign-extended i64 with a constant, and an operation that it finds both
  /// inside a loop and after it, and can abort on a choice that a 64-bit comparison makes.
  bool misreads_origins = false;
  /// Its `RoundEven` of an f64 misses ties, and drops the sign of zero.
  bool misrounds_doubles = false;
  /// It ends loops early once they have spent a budget.
  bool has_loop_budget = false;
  /// Its time to compile grows faster than the square of a kernel's accesses.
  std::uint64_t max_unrolled_accesses = UINT64_MAX;
  /// It may fold operations on a float 0. Code that is to run assumes so of every driver, which costs
  /// nothing.
  bool folds_zeros = false;
};

/// Keeps the driver from seeing the values that trouble it, by an `^` with a 0 that only a launch knows.
ir::Module hide_values(const ir::Module& module, const DriverBugs& bugs);

/// Writes `round` of an f64 with sums.
ir::Module emulate_round(const ir::Module& module);

/// Has each kernel with a loop find out whether the driver cut one short.
ir::Module watch_loop_budget(const ir::Module& module);

}  // namespace kiln::passes
