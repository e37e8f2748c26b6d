#pragma once

#include "ir/core/op.h"

namespace kiln::cpu {

struct Lanes;
class LaneOps;

/// The math functions that the passes leave for AVX-512, which scales by a power of two in one instruction.
inline bool is_exponential(ir::Op op) { return op == ir::Op::exp || op == ir::Op::exp2; }
/// About how many instructions one takes.
inline constexpr unsigned exponential_operations = 13;

/// Follows the definition in ir/math up to its last step, and so gives its bits.
Lanes exponential(LaneOps& ops, ir::Op op, const Lanes& x);

}  // namespace kiln::cpu
