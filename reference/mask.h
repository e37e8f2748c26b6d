#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "reference/code.h"

namespace kiln::reference {

/// Invocations of one workgroup, by `local_index`, ascending.
using Lanes = std::span<const std::uint16_t>;

/// Whether there is no gap among them, as there mostly is not. There must be at least one.
inline bool is_dense(Lanes lanes) { return lanes.back() + 1U - lanes.front() == lanes.size(); }

/// A `bool` for each lane; a stride of 0 gives all the same one.
struct Condition {
  const std::byte* values;
  std::size_t stride;

  bool operator[](std::size_t lane) const { return values[lane * stride] != std::byte{0}; }
};

/// Which invocations are active, as a workgroup goes through nested branches and loops together.
/// Each operation that returns a `bool` says whether anyone is active after it.
class Mask {
 public:
  enum class Exit : std::uint8_t { none, continued, broke, returned };

  Mask(std::size_t lanes, std::size_t depth);

  /// Everyone starts the kernel.
  void reset();
  Lanes active() const { return active_; }
  Blocks blocks() const { return blocks_; }
  bool is_full() const { return active_.size() == exits_.size(); }
  Exit exit_of(std::size_t lane) const { return exits_[lane]; }

  /// Starts a list of arms, or a loop.
  void open() {
    ++top_;
    top_->entered = top_->waiting = active_;
    top_->exits_at_open = top_->exits_at_trip = exit_count_;
  }

  /// Those for whom `condition` is false wait for `otherwise`.
  bool choose(Condition condition);
  bool otherwise() { return activate(top_->waiting); }
  /// Brings back all who entered, but for those who have left by `break`, `continue` or `return`.
  bool close() {
    return top_->exits_at_open == exit_count_ ? activate((top_--)->entered) : rejoin(Exit::none);
  }

  /// Starts a trip of a loop, which those for whom `condition` is false have finished.
  bool iterate(Condition condition) {
    return condition.stride == 0 ? condition[0] : drop_finished(condition);
  }
  /// Ends a trip.
  bool repeat() { return top_->exits_at_trip == exit_count_ ? activate(top_->waiting) : drop_departed(); }
  bool close_loop() { return top_->exits_at_open == exit_count_ ? close() : rejoin(Exit::broke); }

  /// Everyone active leaves.
  void leave(Exit how);

 private:
  /// A list of lanes lies in the stores of the frame that made it, or of one further out.
  struct Frame {
    Lanes entered;
    Lanes waiting;  // For a later arm; in a loop, for its next trip.
    std::uint64_t exits_at_open = 0;
    std::uint64_t exits_at_trip = 0;
    std::vector<std::uint16_t> active_store;
    std::vector<std::uint16_t> waiting_store;
  };

  struct Split {
    Lanes yes;
    Lanes no;
  };

  bool activate(Lanes lanes) {
    active_ = lanes;
    if (lanes.empty()) return false;
    blocks_ = {static_cast<std::uint32_t>(lanes.front() / block_lanes * block_lanes), lanes.back() + 1U};
    return true;
  }
  std::optional<Split> split_in_two_runs(Condition condition) const;
  bool rejoin(Exit ending);
  bool drop_finished(Condition condition);
  bool drop_departed();
  Lanes remaining(Lanes lanes, Exit ending, std::vector<std::uint16_t>& store);

  std::vector<std::uint16_t> everyone_;
  std::vector<Exit> exits_;
  std::uint64_t exit_count_ = 0;  // While it stands still, no list needs to be filtered.
  std::vector<Frame> frames_;
  Frame* top_;
  Lanes active_;
  Blocks blocks_;  // Those that hold the active lanes.
};

}  // namespace kiln::reference
