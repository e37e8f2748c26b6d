#pragma once

// One word for each element that can be written says who has touched it, and how.
//
// Accesses race if there are several parties among them, unless all read or all are atomic. That is tracked
// twice: for the workgroups of the present kernel, and for the invocations of one workgroup since its last
// barrier. Both only accumulate, so a race is found whatever the order of its accesses.

#include <cstdint>

namespace kiln::reference {

/// Any two that differ combine, by `|`, to `write`.
enum class Touch : std::uint8_t { read = 1, atomic = 2, write = 3 };

/// One thread's time, which moves on at each workgroup and barrier. Its low bits are the thread's number.
struct Clock {
  static constexpr std::uint64_t max_threads = 128;
  static constexpr std::uint64_t tick = max_threads;
  static constexpr std::uint64_t end = std::uint64_t{1} << 47;

  std::uint64_t kernel_start = 0;
  std::uint64_t group_start = 0;
  std::uint64_t now = 0;
};

/// All zeros is an element that nothing has touched.
class Shadow {
 public:
  explicit Shadow(std::uint64_t word) : word_(word) {}

  std::uint64_t word() const { return word_; }
  bool is_written() const { return (word_ & written) != 0; }
  bool has_race() const {
    return field(groups_at) == (several | mixed) || field(lanes_at) == (several | mixed);
  }

  /// Whether several have touched it in this way and in no other, so that one more changes nothing: in this
  /// workgroup since its last barrier, or in this kernel.
  bool is_settled_in_group(Touch touch, const Clock& clock) const {
    constexpr std::uint64_t wanted = ~std::uint64_t{0} << time_at | (several | mixed) << lanes_at;
    return (word_ & wanted) ==
           (clock.now << time_at | (several | static_cast<std::uint64_t>(touch)) << lanes_at);
  }
  bool is_settled_in_kernel(Touch touch, const Clock& clock) const {
    return time() >= clock.kernel_start && field(groups_at) == (several | static_cast<std::uint64_t>(touch));
  }

  /// Shared memory starts afresh with each workgroup.
  Shadow within_group(const Clock& clock) const { return time() < clock.group_start ? Shadow(0) : *this; }

  Shadow after(Touch touch, std::uint64_t lane, const Clock& clock) const {
    const auto kind = static_cast<std::uint64_t>(touch);
    std::uint64_t groups = kind;
    std::uint64_t lanes = kind;
    if (time() >= clock.kernel_start) {
      const bool same_thread = time() % Clock::tick == clock.now % Clock::tick;
      groups |= field(groups_at) | (same_thread && time() >= clock.group_start ? 0 : several);
    }
    if (time() == clock.now) {
      lanes |= field(lanes_at) | (lane == first_lane() ? 0 : several);
      lane = first_lane();
    }
    return Shadow(clock.now << time_at | lane << first_lane_at | lanes << lanes_at | groups << groups_at |
                  (touch == Touch::read ? word_ & written : written));
  }

 private:
  static constexpr std::uint64_t written = 1;
  // Two fields of three bits, each the union of some Touches and whether they came from several parties.
  static constexpr int groups_at = 1;
  static constexpr int lanes_at = 4;
  static constexpr std::uint64_t mixed = 3;
  static constexpr std::uint64_t several = 4;
  static constexpr int first_lane_at = 7;
  static constexpr int time_at = 17;

  std::uint64_t field(int at) const { return word_ >> at & (several | mixed); }
  std::uint64_t first_lane() const { return word_ % (1U << time_at) >> first_lane_at; }
  std::uint64_t time() const { return word_ >> time_at; }

  std::uint64_t word_;
};

}  // namespace kiln::reference
