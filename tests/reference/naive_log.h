#pragma once

// The naive checker's log of accesses, and the definition of a race.

#include <array>
#include <cstdint>
#include <vector>

#include "ir/expr.h"

namespace kiln::test {

using Triple = std::array<std::uint32_t, 3>;

/// One line of the log.
struct Entry {
  ir::Op op;  // `load`, an atomic, or `ref` for a store.
  Triple group;
  std::uint32_t invocation;
  std::uint64_t barriers;  // That its workgroup had passed.
  ir::Span where;
  bool reads_nothing;  // It needed a value, and none had been written.
  bool commutes;       // An atomic whose order among its like cannot be seen.
};

/// What is wrong with each of one kernel's accesses to one element.
struct Reading {
  std::vector<bool> races;
  std::vector<bool> might_read_nothing;
  bool order_shows = false;
};

inline Reading compare_in_pairs(const std::vector<Entry>& entries) {
  Reading reading{std::vector<bool>(entries.size()), std::vector<bool>(entries.size())};
  for (std::size_t i = 0; i < entries.size(); ++i) {
    const Entry& a = entries[i];
    if (a.reads_nothing) reading.might_read_nothing[i] = true;
    for (std::size_t j = 0; a.op != ir::Op::load && j < entries.size(); ++j) {
      const Entry& b = entries[j];
      const bool are_ordered =
          a.group == b.group && (a.invocation == b.invocation || a.barriers != b.barriers);
      if (are_ordered) continue;
      if (ir::is_atomic(a.op) && ir::is_atomic(b.op)) {
        reading.order_shows |= a.op != b.op || !a.commutes;
        if (a.reads_nothing) reading.might_read_nothing[j] = true;  // It could have come first.
      } else {
        reading.races[i] = reading.races[j] = true;
      }
    }
  }
  return reading;
}

}  // namespace kiln::test
