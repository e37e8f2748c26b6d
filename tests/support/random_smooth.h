#pragma once

#include <cstdint>
#include <string>

#include <kiln/arguments.h>

namespace kiln::test {

struct SmoothProgram {
  std::string text;
  TensorMap inputs;
};

/// A program over f64 without faults, whose values stay near 1, so that finite differences can judge its
/// gradient. It has all that makes one hard: loops of every kind, exits, overwritten memory, barriers and
/// atomics. Without `calls`, it is the same program with each function's value written out.
SmoothProgram random_smooth_program(std::uint64_t seed, bool calls = true);

}  // namespace kiln::test
