#pragma once

// The loop's tilings for GPUs. Their arguments are those of ops/tiling/elementwise.h, whose checks have been
// made.

#include "ops/tiling/elementwise.h"

namespace kiln::ops::gpu {

void map(const OpCall& call, const ElementwiseLoop& loop);
void reduce(const OpCall& call, const ElementwiseLoop& loop, const Dims& shape, const Sink& totals,
            Reducer reducer);

}  // namespace kiln::ops::gpu
