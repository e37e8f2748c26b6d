#pragma once

// A processor's product with a constant right side, which a kernel that runs once packs into panels.

#include <string>

#include "ops/tiling/matmul/matrices.h"

namespace kiln::ops::matmul {

/// Whether the right side is constant, and has columns enough to fill the lanes and to share out.
bool suits_packing(const Target& target, const Product& product);

/// It needs a plain left side that runs along the depth. Each result is one chain of multiply-adds in the
/// order of the depth, however many rows there are.
void multiply_packed(const OpCall& call, const std::string& name, const Product& product);

}  // namespace kiln::ops::matmul
