#pragma once

#include <cstdint>

#include "reference/machine.h"

namespace kiln::reference {

/// How many threads may run this kernel, of the `wanted` (0 for every core), if what it computes and prints
/// is not to depend on the number.
std::uint64_t threads_for(const Code& code, int wanted);

/// Runs every workgroup, and returns the time at which the next kernel may start. With one thread they run in
/// order; with more, which Fault is thrown is a matter of chance.
std::uint64_t dispatch(Launch& launch, std::uint64_t threads);

/// Runs the workgroups in order, and throws a Fault if there is a race on `suspect`.
void investigate(Launch& launch, const Element& suspect);

}  // namespace kiln::reference
