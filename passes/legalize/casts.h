#pragma once

#include "ir/core/expr.h"

namespace kiln::passes {

/// The language's cast of `value` to `type`, as a graph of the casts that pipeline.h allows. Unless the
/// target's own cast from float to integer `saturates`, it is given only values that are in range.
ir::Expr expand_cast(DType type, const ir::Expr& value, bool saturates);

/// The unsigned integer type that is as wide as an arithmetic type.
inline DType word_for(DType type) { return size_of(type) == 8 ? u64 : u32; }
inline unsigned width_of(DType type) { return 8 * static_cast<unsigned>(size_of(type)); }

}  // namespace kiln::passes
