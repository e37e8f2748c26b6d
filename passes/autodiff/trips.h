#pragma once

#include "passes/autodiff/outline.h"

namespace kiln::autodiff {

/// A u32 over params that is at least the number of the loop's trips, or null if data decides that. It takes
/// no integer to wrap, so whoever relies on it must check.
ir::Expr bound_trips(const Outline& outline, const ir::Stmt& loop);

}  // namespace kiln::autodiff
