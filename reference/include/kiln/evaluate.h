#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include <kiln/arguments.h>
#include <kiln/program.h>

namespace kiln {

/// How far the reference has come.
struct EvaluateProgress {
  std::string kernel_name = {};
  std::size_t kernel = 0;  ///< Its position among the program's `kernels`, from 0.
  std::size_t kernels = 0;
  std::uint64_t groups_done = 0;  ///< Of that kernel's `groups`.
  std::uint64_t groups = 0;
  bool diagnosing = false;  ///< There is a fault, and the program is being run again to describe it.
};

struct EvaluateOptions {
  int threads = 0;                       ///< 0 means every core that the process may use.
  std::uint64_t max_steps = 10'000'000;  ///< Loop iterations allowed to one invocation.
  bool trap_nan = false;                 ///< Stops where a NaN or infinity is first made from finite values.
  std::vector<std::string> keep = {};    ///< Scratch buffers to return beside the results.
  /// Receives each line that `print` writes. Without it they go to standard error.
  std::function<void(std::string_view line)> print = {};
  /// Called about ten times a second, on the caller's thread. To stop the run, throw: `evaluate` waits for
  /// its threads and lets the exception through.
  std::function<void(const EvaluateProgress& progress)> progress = {};
};

/// Runs a program on the reference evaluator, which defines what it computes, and throws its first fault.
/// Returns the `write` and `read_write` buffers. No argument is changed.
TensorMap evaluate(const Program& program, const Arguments& arguments, const EvaluateOptions& options = {});

}  // namespace kiln
