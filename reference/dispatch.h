#pragma once

#include <cstdint>

#include "reference/machine.h"
#include "reference/progress.h"

namespace kiln::reference {

/// It saturates, at a number that no run lives to reach.
std::uint64_t group_count(const Code& code);

/// Runs every workgroup on up to `threads` (0 for every core), and returns the time at which the next kernel
/// may start. What it computes and prints does not depend on their number. Unless `launch.parallel` is then
/// set, the workgroups ran in order; if it is, which Fault is thrown is a matter of chance.
std::uint64_t dispatch(Launch& launch, int threads, Progress& progress);

/// Runs the workgroups in order, and throws a Fault if there is a race on `suspect`.
void investigate(Launch& launch, const Element& suspect, Progress& progress);

}  // namespace kiln::reference
