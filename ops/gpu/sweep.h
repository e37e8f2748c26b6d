#pragma once

// The sweep's tilings for GPUs. Their arguments are those of sweep.h, whose checks have been made.

#include "ops/sweep.h"

namespace kiln::ops::gpu {

void map(const OpCall& call, const Sweep& sweep);
void reduce(const OpCall& call, const Sweep& sweep, const Dims& shape, const Sink& totals, Reducer reducer);

}  // namespace kiln::ops::gpu
