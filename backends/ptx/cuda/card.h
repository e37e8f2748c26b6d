#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <vector>

#include "backends/ptx/architecture.h"
#include "backends/ptx/cuda/api.h"

namespace kiln::cuda {

/// A GPU, as its driver reports it.
struct Card {
  int ordinal = 0;
  int handle = 0;
  std::string description = {};
  int capability = 0;  ///< 86 for sm_86.
  int multiprocessors = 0;
  int ptx_version = 0;                         ///< Ten times the newest that the driver reads.
  std::array<std::uint32_t, 3> max_grid = {};  ///< In one launch.
  std::uint64_t shared_bytes = 0;              ///< The most that one block may ask for.

  /// PTX for an older architecture runs on a newer card, if the driver can read it.
  bool runs(const ptx::Architecture& architecture) const;
  bool has_warpgroups() const {
    return capability == ptx::capability_of(ptx::with_warpgroups) && runs(ptx::with_warpgroups);
  }
  /// The one with this name, which must be one that it runs; for "", the newest of those.
  const ptx::Architecture& architecture(const std::string& name) const;
};

/// The cards that can run kiln's PTX, in the driver's order. Throws `unavailable` if there is none.
std::vector<Card> usable_cards(const Api& api);

}  // namespace kiln::cuda
