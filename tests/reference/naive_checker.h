#pragma once

// A second opinion on faults, written to be plainly right and not to be fast. It walks the syntax tree for
// one invocation at a time, last to first, logs every access, and looks in the log for the races. With
// the reference it shares only the binding of arguments and the arithmetic on scalars.

#include <compare>
#include <cstdint>
#include <set>
#include <string>

#include <kiln/arguments.h>
#include <kiln/error.h>
#include <kiln/program.h>

namespace kiln::test {

/// A fault, or one side of a race.
struct Finding {
  ErrorCode code;
  std::uint32_t line;
  std::uint32_t column;
  std::string who;  ///< "in kernel k, workgroup (0, 0, 0), invocation 0", or nothing for an unwritten output.

  auto operator<=>(const Finding&) const = default;
};

struct NaiveVerdict {
  /// It goes on past a fault, to find them all. A read that is part of a race is not also uninitialized.
  std::set<Finding> findings;
  TensorMap outputs;
  bool order_shows = false;  ///< Atomics of several invocations met in a way that depends on their order.

  bool has(ErrorCode code) const;
};

NaiveVerdict check_naively(const Program& program, const Arguments& arguments, std::uint64_t max_steps);

}  // namespace kiln::test
