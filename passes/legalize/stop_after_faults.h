#pragma once

// Compiled code goes on after a fault, with 0 for a stray load and without a stray store. A loop that waits
// for the right value would then never end.

#include <unordered_set>

#include "ir/core/module.h"

namespace kiln::passes {

/// The loops of a lowered kernel that a wrong value can keep going: each `while`, each `for` whose bounds
/// come from memory, and each that has a `break` and may be long.
std::unordered_set<const ir::Stmt*> loops_that_data_ends(const ir::Kernel& kernel);

/// Makes those loops end once the run has faulted, and a whole workgroup at once where they hold barriers. A
/// loop with no check in it gets no more work in a trip, and a program with no check is left as it is.
/// Needs: the lowered form, for a GPU, of all the kernels that run. Keeps: a run without faults.
ir::Module stop_after_faults(const ir::Module& module);

}  // namespace kiln::passes
