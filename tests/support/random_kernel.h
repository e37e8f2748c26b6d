#pragma once

#include <string>

#include "tests/support/random_expressions.h"

namespace kiln::test {

/// One kernel and the buffers that it writes, as marked text; `tag` sets its names apart. `scope` must have
/// the u32 params `n`, `m`, `blocks` and `room`, and the buffer `roomy`, and gains those buffers for later
/// kernels to read. With `plants_fault`, one statement has no guard against going out of bounds or failing an
/// assert.
std::string random_kernel(Dice& dice, RandomExpressions& scope, const std::string& tag, bool plants_fault);

}  // namespace kiln::test
