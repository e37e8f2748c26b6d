#pragma once

#include <memory>

#include "ir/core/module.h"

namespace kiln::reference {

/// The kernel with the definition of each tile operation, parallel loop and matrix instruction in its place,
/// or null if it has none.
///
/// A tile becomes plain memory of the workgroup, which needs no declaration and has no shadow. A `region`
/// with Hint::parallel needs the whole workgroup, and each of its invocations counts as one that has never
/// run before.
std::unique_ptr<const ir::Kernel> define_tiles(const ir::Kernel& kernel);

}  // namespace kiln::reference
