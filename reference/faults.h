#pragma once

// What the evaluator says about each fault.

#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "reference/code.h"
#include "reference/shadow.h"

namespace kiln::reference {

using GroupId = std::array<std::uint32_t, 3>;

/// One invocation, at one instruction.
struct Place {
  const Code* code;
  const Site* site;
  GroupId group;
  std::uint32_t lane;
};

/// One invocation's access to one element.
struct Access {
  Place place;
  Touch touch;
  std::vector<Scalar> indices;
  std::uint64_t
      time;  ///< The same for two accesses only if they are in one workgroup with no barrier between.
  std::uint64_t batch = 0;  ///< Of a stranger (Clock); otherwise 0.

  bool is_by_party_of(const Access& other) const {
    return place.lane == other.place.lane && batch == other.batch;
  }
};

struct Element {
  const ir::Symbol* root;
  std::uint64_t index;
  std::optional<GroupId> group;  ///< Whose shared memory it is in.
};

/// Thrown inside the evaluator, which turns it into an Error.
struct Fault {
  Diagnostic diagnostic;
  /// Set if there is, or may be, a race on this element, whose other access has yet to be found.
  std::optional<Element> suspect = {};
};

Diagnostic out_of_bounds(const Access& access);
Diagnostic uninitialized_read(const Access& access);
/// `earlier` may be null.
Diagnostic data_race(const Access& later, const Access* earlier);
/// For an `assert`, or for the step of a `for`.
Diagnostic failed_assertion(const Place& place, const std::vector<Scalar>& values);
Diagnostic barrier_divergence(const Place& place, std::size_t arrived, std::uint32_t absent, bool returned);
Diagnostic step_limit(const Place& place, std::uint64_t max_steps);
/// Without `operands` it says only that they were finite.
Diagnostic non_finite(const Place& place, Scalar result, std::span<const Scalar> operands);
Diagnostic unwritten_output(const ir::Module& module, const ir::Symbol& buffer, const Shape& shape,
                            std::uint64_t first, std::uint64_t count);

/// What a `print` writes.
std::string printed_line(const Place& place, std::span<const Scalar> values);

}  // namespace kiln::reference
