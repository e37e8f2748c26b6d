#pragma once

#include <map>
#include <string>

#include <kiln/scalar.h>

namespace kiln {

struct CompileOptions {
  /// Params to compile in as constants. The others stay params: one compiled program serves all their values.
  std::map<std::string, Scalar> fixed = {};
  /// Leaves out bounds checks and asserts. A stray access is then undefined.
  bool unchecked = false;
  /// The processor to compile for: "sm_90" for PTX, an LLVM name such as "haswell" for the CPU.
  /// Empty means sm_80, and the host. PTX and SPIR-V also take a whole target, from `Target::to_string`.
  std::string arch = {};
  /// Keeps the program's names and source lines in the code, for debuggers and profilers. It changes no
  /// result.
  bool line_info = false;
};

}  // namespace kiln
