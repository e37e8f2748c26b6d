#pragma once

// The naive checker's log of accesses, and the definition of a race.

#include <array>
#include <cstdint>
#include <map>
#include <tuple>
#include <vector>

#include "ir/core/expr.h"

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

/// Some of those accesses, counted so that no two need be compared.
class Census {
 public:
  void add(const Entry& entry) {
    ++all_;
    ++by_phase_[{entry.group, entry.barriers}];
    ++by_group_[entry.group];
    ++by_invocation_[{entry.group, entry.barriers, entry.invocation}];
  }

  /// Whether any is in another workgroup, or is another invocation's between the same two barriers.
  bool any_unordered_with(const Entry& entry) const {
    return all_ > count(by_group_, entry.group) ||
           count(by_phase_, {entry.group, entry.barriers}) >
               count(by_invocation_, {entry.group, entry.barriers, entry.invocation});
  }

 private:
  template <class Key>
  static std::size_t count(const std::map<Key, std::size_t>& counts, const Key& key) {
    const auto found = counts.find(key);
    return found == counts.end() ? 0 : found->second;
  }

  std::size_t all_ = 0;
  std::map<Triple, std::size_t> by_group_;
  std::map<std::tuple<Triple, std::uint64_t>, std::size_t> by_phase_;
  std::map<std::tuple<Triple, std::uint64_t, std::uint32_t>, std::size_t> by_invocation_;
};

/// Two accesses that nothing orders race, unless both are loads or both are atomics.
inline Reading read_entries(const std::vector<Entry>& entries) {
  std::map<ir::Op, Census> by_op;
  Census atomics_reading_nothing;
  for (const Entry& entry : entries) {
    by_op[entry.op].add(entry);
    if (ir::is_atomic(entry.op) && entry.reads_nothing) atomics_reading_nothing.add(entry);
  }
  Reading reading{std::vector<bool>(entries.size()), std::vector<bool>(entries.size())};
  for (std::size_t i = 0; i < entries.size(); ++i) {
    const Entry& entry = entries[i];
    // An atomic could have come first, in the place of the one that found nothing.
    reading.might_read_nothing[i] =
        entry.reads_nothing || (ir::is_atomic(entry.op) && atomics_reading_nothing.any_unordered_with(entry));
    for (const auto& [op, others] : by_op) {
      if ((op == ir::Op::load && entry.op == ir::Op::load) || !others.any_unordered_with(entry)) continue;
      if (ir::is_atomic(op) && ir::is_atomic(entry.op)) {
        reading.order_shows |= op != entry.op || !entry.commutes;
      } else {
        reading.races[i] = true;
      }
    }
  }
  return reading;
}

}  // namespace kiln::test
