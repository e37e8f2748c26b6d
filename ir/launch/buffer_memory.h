#pragma once

// What those who give a plan its memory must know of it.

#include <cstddef>
#include <cstdint>
#include <vector>

#include "ir/launch/plan.h"

namespace kiln::ir {

/// By binding number: what the kernels take each buffer's address to be a multiple of.
std::vector<std::size_t> buffer_alignments(const Plan& plan);

/// Eight bytes of an array whose every element is `value`.
std::uint64_t repeated_bits(Scalar value);

}  // namespace kiln::ir
