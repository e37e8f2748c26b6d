#pragma once

// How a program would use a GPU's memory, from a run on the reference evaluator. No GPU is needed.

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include <kiln/error.h>
#include <kiln/evaluate.h>
#include <kiln/target.h>

namespace kiln {

struct MemoryReportOptions {
  /// Counts the code that is compiled for this GPU, which joins neighbouring accesses, in place of the
  /// source.
  std::optional<Target> joined_for = {};
  /// Runs only so many workgroups of each kernel, and scales the counts up. 0 means all.
  std::uint64_t sample = 0;
  EvaluateOptions reference = {};
};

/// One access in the source. A request is what a warp of 32 neighbouring invocations makes of it.
struct MemoryAccess {
  std::string kernel;
  Location location;
  std::string array;
  std::string kind;  ///< "load", "store" or "atomic".
  double requests = 0;
  double bytes = 0;         ///< That the invocations ask for.
  double active_lanes = 0;  ///< The share of a warp's lanes that take part, up to 1.
  /// Means over the requests: the first for a buffer, and the second for a shared array.
  std::optional<double> sectors_per_request = {};
  std::optional<double> bank_conflict_ways = {};
  double wasted = 0;     ///< Sectors, or turns of shared memory, beyond the fewest that its bytes need.
  std::string fix = {};  ///< Empty if it wastes little.
};

struct MemoryReport {
  std::vector<MemoryAccess> accesses;  ///< The most wasteful first.
  double buffer_bytes = 0;             ///< That are asked for.
  double sector_bytes = 0;             ///< That are moved to serve those.
  double shared_bytes = 0;
  double flops = 0;
  std::string text;  ///< The totals, the worst lines, and the source with each access under its line.
};

/// Throws the program's first fault, as `evaluate` does.
MemoryReport memory_report(const Program& program, const Arguments& arguments,
                           const MemoryReportOptions& options = {});

}  // namespace kiln
