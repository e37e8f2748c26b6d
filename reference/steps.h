#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <vector>

#include "reference/mask.h"

namespace kiln::reference {

/// Counts the loop iterations of each invocation in a workgroup. A trip costs the same however many take it,
/// as long as they are neighbours: the counts are added up only when one of them could be past the limit.
class Steps {
 public:
  Steps(std::size_t lanes, std::uint64_t limit) : limit_(limit), edges_(lanes + 1), singles_(lanes) {}

  void reset() {
    if (has_partial_trips_) {
      std::ranges::fill(edges_, 0);
      std::ranges::fill(singles_, 0);
    }
    has_partial_trips_ = false;
    common_ = bound_ = 0;
  }

  /// Counts a trip, and gives the first invocation that it takes past the limit.
  std::optional<std::uint32_t> count(Lanes lanes) {
    if (lanes.size() == singles_.size()) {
      ++common_;
    } else {
      count_partial(lanes);
    }
    return ++bound_ <= limit_ ? std::nullopt : add_up();
  }

 private:
  void count_partial(Lanes lanes) {
    has_partial_trips_ = true;
    if (is_dense(lanes)) {
      ++edges_[lanes.front()];
      --edges_[lanes.back() + 1U];
    } else {
      for (const std::uint16_t lane : lanes) ++singles_[lane];
    }
  }

  std::optional<std::uint32_t> add_up() {
    bound_ = 0;
    std::uint64_t in_runs = common_;
    for (std::uint32_t lane = 0; lane < singles_.size(); ++lane) {
      in_runs += edges_[lane];
      bound_ = std::max(bound_, in_runs + singles_[lane]);
      if (bound_ > limit_) return lane;
    }
    return std::nullopt;
  }

  std::uint64_t limit_;
  std::uint64_t bound_ = 0;   // No invocation has taken more.
  std::uint64_t common_ = 0;  // Trips that everyone took.
  bool has_partial_trips_ = false;
  std::vector<std::uint64_t> edges_;    // Runs of neighbours that start at a lane, less those that end there.
  std::vector<std::uint64_t> singles_;  // Trips taken among scattered lanes.
};

}  // namespace kiln::reference
