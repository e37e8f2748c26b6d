#pragma once

#include <string>
#include <vector>

#include <kiln/program.h>

namespace kiln {

struct GradientOptions {
  /// The inputs whose gradients are wanted. Empty means every float buffer that is `read` or `read_write`.
  std::vector<std::string> wrt = {};
};

/// The program's reverse-mode derivative, as an ordinary program. It takes the same params and inputs, and
/// `grad_NAME` for each float result, and gives `grad_NAME` for each input that is wanted. For a `read_write`
/// buffer it takes the old contents, and updates `grad_NAME` in place.
///
/// Throws `invalid_program` at the line of anything whose derivative it cannot be sure of.
Program gradient(const Program& program, const GradientOptions& options = {});

}  // namespace kiln
