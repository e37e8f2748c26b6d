#pragma once

// Holding results against the reference's, and against a file's.

#include <optional>
#include <string>
#include <vector>

#include <kiln/compare.h>
#include <kiln/device.h>
#include <kiln/files.h>

#include "tools/cli/command_line.h"
#include "tools/cli/tensor_file.h"

namespace kiln::cli {

/// `--rtol`, `--atol` and `--mtol`.
std::vector<Option> tolerance_options();

struct ToleranceFlags {
  explicit ToleranceFlags(const CommandLine& line);

  /// Those that are not given take the default for `type`.
  Tolerance for_type(DType type) const;

  std::optional<double> rtol;
  std::optional<double> atol;
  std::optional<double> mtol;
};

/// Why the language does not promise the reference's bits from such a device; empty if it does.
std::string reason_to_differ(const Program& program, const Numerics& numerics, bool on_units = false);

/// Says how well a device's outputs agree with the reference's, or throws `mismatch`.
std::string hold_against_reference(const Device& device, const Program& program, const TensorMap& outputs,
                                   const TensorMap& reference, const ToleranceFlags& flags,
                                   bool exact = false);

/// The tensors of `--expect`.
class Expectation {
 public:
  explicit Expectation(const std::string& path) : path_(path), file_(path) {}

  /// Compares each output that the file has, and says which those were. Throws `mismatch`.
  std::string hold(const TensorMap& outputs, const ToleranceFlags& flags) const;

 private:
  Tensor expected_for(const std::string& name, const Tensor& output) const;

  std::string path_;
  TensorFile file_;
};

}  // namespace kiln::cli
