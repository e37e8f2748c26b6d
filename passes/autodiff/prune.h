#pragma once

#include "passes/autodiff/outline.h"

namespace kiln::autodiff {

/// From an array to the symbols of the barriers that are needed only if the kernel reads it.
using BarrierNeeds = std::unordered_multimap<const ir::Symbol*, const ir::Symbol*>;

/// Removes all that no assert, no barrier without a symbol, and no store to an `observed` buffer depends on.
/// Unlike remove_dead_code, it removes stores to any other array, and open-ended loops. Returns the names and
/// the arrays that are still read.
Symbols prune(ir::Block& body, const Symbols& observed, const BarrierNeeds& barriers = {});

}  // namespace kiln::autodiff
