#pragma once

// Differential testing: seeded programs over the whole language, held against the reference.
//
// KILN_RANDOM_PROGRAMS sets how many each test runs, and KILN_RANDOM_SEED the first seed.

#include <cstdint>
#include <functional>
#include <string>

#include <kiln/arguments.h>
#include <kiln/device.h>
#include <kiln/program.h>

namespace kiln::test {

struct RandomProgram {
  std::string marked_text;  ///< See shrink.h.
  Arguments arguments;
};

/// A valid program that ends, has no race, and uses nothing that is inexact under `numerics`. It has no
/// fault, unless one is planted: that is an access or an assert with no guard, which most often fails.
RandomProgram random_program(std::uint64_t seed, Numerics numerics = {}, bool plants_fault = false);

struct Trial {
  Program program;
  Arguments arguments;
  /// For some seeds the sizes are fixed, and for some that have no fault the checks are off.
  CompileOptions options;
};

/// Runs a program in some way other than directly on the reference.
using TrialRunner = std::function<TensorMap(const Trial&)>;

/// Empty if `run` gives the reference's bits for this seed, or its fault. Otherwise `.kir` text: the smallest
/// program found that still differs, with the difference and its arguments in comments. Every fourth seed
/// plants a fault.
std::string find_mismatch(std::uint64_t seed, const TrialRunner& run, Numerics numerics = {});

/// Calls `check` with each seed to be tried: `count` of them, unless the environment says otherwise.
void for_each_seed(std::uint64_t count, const std::function<void(std::uint64_t seed)>& check);

/// Fails the test for each seed that has a mismatch, and writes that to mismatch-SEED.kir.
void check_random_programs(std::uint64_t count, const TrialRunner& run, Numerics numerics = {});

}  // namespace kiln::test
