#pragma once

#include "ir/core/module.h"

namespace kiln::ir {

/// Throws unless the kernel, which is otherwise valid, keeps the rules for tiles and parallel loops.
void check_tiles(const Module& module, const Kernel& kernel);

}  // namespace kiln::ir
