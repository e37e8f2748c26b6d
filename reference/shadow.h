#pragma once

// One word for each element that can be written says who has touched it, and how.
//
// Accesses race if there are several parties among them, unless all read or all are atomic. That is tracked
// twice: for the workgroups of the present kernel, and for the invocations of one workgroup since its last
// barrier. Both only accumulate, so a race is found whatever the order of its accesses.

#include <cstdint>
#include <span>

namespace kiln::reference {

/// Any two that differ combine, by `|`, to `write`.
enum class Touch : std::uint8_t { read = 1, atomic = 2, write = 3 };

/// One thread's time, which moves on at each workgroup and barrier. Its low bits are the thread's number.
///
/// Any invocation may take an element of a parallel loop, so each element must count as a party of its own.
/// Time therefore also moves on for each batch of them, whose invocations are *strangers* to all that run at
/// other times.
struct Clock {
  static constexpr std::uint64_t max_threads = 128;
  static constexpr std::uint64_t strangers = max_threads;  ///< A bit of the time.
  static constexpr std::uint64_t tick = 2 * strangers;
  static constexpr std::uint64_t end = std::uint64_t{1} << 47;

  std::uint64_t kernel_start = 0;
  std::uint64_t group_start = 0;
  std::uint64_t now = 0;
  std::uint64_t last_barrier = 0;
};

/// All zeros is an element that nothing has touched.
class Shadow {
 public:
  explicit Shadow(std::uint64_t word) : word_(word) {}

  std::uint64_t word() const { return word_; }
  bool is_written() const { return unwritten_bit() == 0; }
  std::uint64_t unwritten_bit() const { return ~word_ & written; }
  /// Not zero if there is a race: that is, if either field has all three of its bits.
  std::uint64_t race_bits() const {
    return word_ & word_ >> 1 & word_ >> 2 & (1U << groups_at | 1U << lanes_at);
  }
  bool has_race() const { return race_bits() != 0; }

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

  /// Whether this lane has done as much since the last barrier, so that again nothing changes.
  bool is_repeat(Touch touch, std::uint64_t lane, const Clock& clock) const {
    const std::uint64_t kind = static_cast<std::uint64_t>(touch) << lanes_at;
    return (word_ & (~std::uint64_t{0} << first_lane_at | kind)) ==
           (clock.now << time_at | lane << first_lane_at | kind);
  }

  /// Shared memory starts afresh with each workgroup.
  Shadow within_group(const Clock& clock) const { return Shadow(~before(clock.group_start) & word_); }

  Shadow after(Touch touch, std::uint64_t lane, const Clock& clock) const {
    const auto kind = static_cast<std::uint64_t>(touch);
    const std::uint64_t other_thread = differs(time() % Clock::max_threads, clock.now % Clock::max_threads);
    const std::uint64_t other_group = other_thread | before(clock.group_start);
    const std::uint64_t groups =
        kind | (~before(clock.kernel_start) & (field(groups_at) | (other_group & several)));
    const std::uint64_t recent = ~(other_thread | before(clock.last_barrier));
    const std::uint64_t other_party =
        differs(lane, first_lane()) |
        (differs(time(), clock.now) & differs((time() | clock.now) & Clock::strangers, 0));
    const std::uint64_t lanes = kind | (recent & (field(lanes_at) | (other_party & several)));
    const std::uint64_t first = (recent & first_lane()) | (~recent & lane);
    return Shadow(clock.now << time_at | first << first_lane_at | lanes << lanes_at | groups << groups_at |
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

  // All ones if true, and all zeros if not: unlike a `bool`, that lets `record_contiguous` be compiled for
  // SIMD.
  static std::uint64_t below(std::uint64_t a, std::uint64_t b) { return 0 - ((a - b) >> 63); }
  static std::uint64_t differs(std::uint64_t a, std::uint64_t b) { return below(0, a ^ b); }
  std::uint64_t before(std::uint64_t moment) const { return below(time(), moment); }

  std::uint64_t word_;
};

/// Neighbouring lanes that read or write neighbouring elements.
struct ContiguousAccess {
  Touch touch;
  std::uint32_t first_lane;
  bool is_shared;
  bool needs_value;
};

/// Records contiguous accesses in SIMD, on words that no other thread can reach. If any lane would fault it
/// changes nothing, and is false.
bool record_contiguous(std::span<std::uint64_t> words, ContiguousAccess run, const Clock& clock);

}  // namespace kiln::reference
