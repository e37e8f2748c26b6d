#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include <kiln/arguments.h>
#include <kiln/program.h>

namespace kiln {

struct EvaluateOptions {
  int threads = 0;                       ///< 0 means every core that the process may use.
  std::uint64_t max_steps = 10'000'000;  ///< Loop iterations allowed to one invocation.
  bool trap_nan = false;                 ///< Stops where a NaN or infinity is first made from finite values.
  std::vector<std::string> keep = {};    ///< Scratch buffers to return beside the results.
  /// Receives each line that `print` writes. Without it they go to standard error.
  std::function<void(std::string_view line)> print = {};
};

/// Runs a program on the reference evaluator, which defines what it computes, and throws its first fault.
/// Returns the `write` and `read_write` buffers. No argument is changed.
TensorMap evaluate(const Program& program, const Arguments& arguments, const EvaluateOptions& options = {});

}  // namespace kiln
