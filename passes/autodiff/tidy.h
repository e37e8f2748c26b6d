#pragma once

// Passes around the derivation, which keep every result.

#include "ir/core/module.h"

namespace kiln::autodiff {

/// Puts the statements of each region in its place. Needs: nothing.
ir::Module remove_regions(const ir::Module& module);

/// In straight-line code, gives a load the value that was just stored to its element, and drops a store that
/// the next overwrites. Needs: fold.
ir::Module forward_stores(const ir::Module& module);

/// For the reader: puts each nameless value that is used once into its user, and writes `+=`. Needs: fold.
ir::Module rebuild_expressions(ir::Module module);

}  // namespace kiln::autodiff
