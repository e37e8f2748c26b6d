#pragma once

#include <functional>

#include "ir/core/module.h"

namespace kiln::ir {

/// Puts what `replacement` gives, which may be the same, in the place of each buffer and view. Unlike a
/// Rewriter it works in place and shares all that does not change, so it suits a model's thousands of
/// kernels.
void redirect(Block& block, const std::function<SymbolRef(const SymbolRef&)>& replacement);

}  // namespace kiln::ir
