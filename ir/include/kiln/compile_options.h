#pragma once

#include <cstdint>
#include <map>
#include <string>

#include <kiln/scalar.h>

namespace kiln {

/// Where compiled code is kept for later processes. A cache that cannot be used is no error: kiln compiles.
struct CacheOptions {
  /// It is made if it is missing, and is used only if nobody else may write to it. Empty means no cache.
  std::string folder = {};
  /// Past this size, the entries that have gone unused the longest are removed.
  std::uint64_t max_bytes = std::uint64_t{1} << 30;
};

/// The folder that the tools use: KILN_CACHE_DIR, or else kiln/compiled under XDG_CACHE_HOME or ~/.cache.
/// It is empty if the environment names none.
std::string default_cache_folder();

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
  /// Keeps the reference's bits, by not using matrix units.
  bool exact = false;
  CacheOptions cache = {};
  /// `read` buffers that will not change between launches, besides those that the program declares so.
  /// Kernels that depend only on such buffers run once, when they are bound.
  std::vector<std::string> constant = {};
};

}  // namespace kiln
