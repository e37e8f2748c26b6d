#pragma once

#include <vector>

#include "ir/core/module.h"

namespace kiln::passes {

/// The declarations of `whole`, with the kernels of `parts`, which were isolated from it and then rewritten,
/// and with the flat views that were added to them.
ir::Module join(const ir::Module& whole, std::vector<ir::Module> parts);

}  // namespace kiln::passes
