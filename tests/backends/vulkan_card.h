#pragma once

// A Vulkan driver that makes lavapipe behave as a discrete card may, where lavapipe itself forgives mistakes:
//
// - Its limits are the least that Vulkan allows.
// - Its own memory cannot be mapped, and its cached host memory is not coherent: a write reaches the other
// side
//   only by a flush or an invalidation. New memory holds rubbish.
// - Nothing runs until it is waited for.
// - It can be lost.

#include <cstdint>

namespace kiln::test {

/// Its one instance is the library's symbol `kiln_card`. Set and read it while no other thread uses Vulkan.
struct Card {
  std::uint32_t storage_buffers = 4;  ///< That one kernel may bind.
  bool is_integrated = false;
  /// The device is lost when this many more submissions and waits have begun. 0 is never.
  int calls_until_lost = 0;

  int allocations = 0;  ///< Live ones.
  int waiting = 0;      ///< Submissions that have not run.
};

inline constexpr std::uint64_t card_memory_bytes = std::uint64_t{128} << 20;

}  // namespace kiln::test
