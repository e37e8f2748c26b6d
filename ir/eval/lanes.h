#pragma once

#include <cstddef>

#include "ir/core/op.h"

namespace kiln::ir {

/// Applies one operation to `count` elements of each operand. Elements are packed as in memory, and a `bool`
/// is 0 or 1. Operands past the operation's arity are not read. `out` may be an operand whose elements are
/// at least as wide as its own.
using LaneFunction = void (*)(std::byte* out, const std::byte* a, const std::byte* b, const std::byte* c,
                              std::size_t count);

/// For an operator, an exact function, select, cast or bitcast; all of them are eager here.
/// `operand` is the type of the last operand.
LaneFunction lane_function(Op op, DType result, DType operand);

}  // namespace kiln::ir
