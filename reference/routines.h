#pragma once

#include "reference/code.h"

namespace kiln::reference {

/// The two ways to run one operation.
struct Routines {
  Routine uniform = nullptr;
  Routine varying = nullptr;

  explicit operator bool() const { return varying != nullptr; }
};

/// They give the bits of the `ir::lane_function` of these arguments, but for a NaN's sign and payload.
Routines routines_for(ir::Op op, DType result, DType operand);

/// For a processor without `has_simd`: they call the instruction's own `function`.
Routines portable_routines();

}  // namespace kiln::reference
