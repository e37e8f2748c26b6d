#pragma once

// Kiln's own ops: each family is one file, and one line here and in library.cpp.

#include <kiln/registry.h>

namespace kiln::ops {

void add_binary_ops(Registry& registry);
void add_ln_scale(Registry& registry);
void add_smooth_l1(Registry& registry);

}  // namespace kiln::ops
