#pragma once

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <functional>
#include <vector>

#include <kiln/evaluate.h>

#include "reference/buffers.h"
#include "reference/code.h"
#include "reference/elements.h"
#include "reference/faults.h"
#include "reference/mask.h"
#include "reference/shadow.h"
#include "reference/steps.h"
#include "reference/warps.h"
#include "reference/watch.h"

namespace kiln::reference {

/// What the threads that run one kernel have in common.
struct Launch {
  const Code& code;
  Buffers& buffers;
  const EvaluateOptions& options;
  std::uint64_t start_time = 0;  ///< A multiple of Clock::tick, after all that earlier kernels did.
  bool parallel = false;         ///< Set before a second thread starts.
  /// If set, only a race on its element is looked for. Other faults are passed over where they can be, as
  /// they may follow from the value that the race spoiled.
  Watch* watch = nullptr;
  /// For code that counts: by site, what all its threads have counted.
  std::vector<Count>* counts = nullptr;
  /// Unless it is 0, only so many workgroups are run, spread over the grid.
  std::uint64_t sample = 0;
};

/// Runs workgroups on one thread. All of a workgroup's invocations take each instruction together.
class Machine {
 public:
  /// `pulse` is called every few microseconds, between instructions. What it throws ends `run`.
  Machine(Launch& launch, std::uint64_t thread, std::function<void()> pulse);

  /// About how much memory one of these takes.
  static std::uint64_t bytes_for(const Code& code);

  /// Throws a Fault.
  void run(const GroupId& group);
  std::uint64_t time() const { return clock_.now; }
  const std::vector<Count>& counts() const { return counts_; }

 private:
  enum class Tracking : std::uint8_t {
    none,
    written,  // The kernel only reads it, so there can be no race.
    all,
  };

  /// Who else can reach an array's shadow.
  enum class Sharing : std::uint8_t { this_group, this_thread, all_threads };

  /// Where the elements of one of the Code's arrays are.
  struct Storage {
    std::byte* data = nullptr;
    std::uint64_t* shadow = nullptr;
    Tracking tracking = Tracking::none;
    bool starts_written = true;
    std::uint32_t offset = 0;                      // A view's first element.
    ir::SymbolKind kind = ir::SymbolKind::buffer;  // Of its root.
    const std::byte* untracked = nullptr;          // Its first element, if reading it needs no shadow.
  };

  struct SharedArray {
    std::vector<std::byte> data;
    std::vector<std::uint64_t> shadow;
  };

  struct alignas(64) CacheLine {
    std::array<std::byte, 64> bytes;
  };

  // machine.cpp
  void start(const GroupId& group);
  void advance_clock();
  void move(Operand to, Operand from);
  bool load_quickly(const Instruction& instruction);
  void count_step(const Instruction& instruction);
  [[noreturn]] void reject_step(const Instruction& instruction, std::uint32_t lane);
  void require_everyone(const Instruction& instruction);
  void collective(const Instruction& instruction);
  void check_assertion(const Instruction& instruction);
  void check_finite(const Instruction& instruction);
  void check_collective_finite(const Instruction& instruction);
  void print(const Instruction& instruction);

  // accesses.cpp
  void attach_arrays();
  void load(const Instruction& instruction);
  void store(const Instruction& instruction);
  void atomic(const Instruction& instruction);
  void fill(const Instruction& instruction);
  void count(const Instruction& instruction);
  bool locate(const Site& site, Lanes lanes, Touch touch, Elements& elements);
  bool reject_indices(const Site& site, Lanes lanes, Touch touch);
  void track(const Site& site, Lanes lanes, Touch touch, const Elements& elements);
  template <Touch touch, Sharing sharing>
  void record(const Site& site, Lanes lanes, Elements elements);
  void show_to_watch(const Site& site, Lanes lanes, Touch touch, const Elements& elements);
  [[noreturn]] void reject_access(const Site& site, std::uint32_t lane, Touch touch, std::uint64_t element,
                                  bool race);
  Access describe(const Site& site, std::uint32_t lane, Touch touch);

  /// Counts work toward the next pulse.
  void spend(std::ptrdiff_t instructions) {
    constexpr std::ptrdiff_t between_pulses = 2000;
    until_pulse_ -= instructions;
    if (until_pulse_ >= 0) return;
    until_pulse_ = between_pulses;
    pulse_();
  }

  std::byte* address(Operand operand, std::size_t lane = 0) {
    return registers_ + operand.at + lane * operand.stride;
  }
  template <class T>
  T get(Operand operand, std::size_t lane) {
    T value;
    std::memcpy(&value, address(operand, lane), sizeof value);
    return value;
  }
  template <class T>
  void set(Operand operand, std::size_t lane, T value) {
    std::memcpy(address(operand, lane), &value, sizeof value);
  }
  void set_uniform(Operand operand, std::uint64_t bits);
  Condition condition(const Instruction& instruction) {
    return {address(instruction.in[0]), instruction.in[0].stride};
  }
  Scalar scalar(Operand operand, std::size_t lane);
  std::vector<Scalar> operands_of(const Site& site, std::size_t lane);
  const Site& site_of(const Instruction& instruction) const { return code_.sites[instruction.site]; }
  Place place(const Site& site, std::uint32_t lane) const { return {&code_, &site, group_, lane}; }

  Launch& launch_;
  const Code& code_;
  std::size_t lanes_;
  GroupId group_ = {};
  Clock clock_;
  Mask mask_;
  Steps steps_;
  std::vector<CacheLine> register_store_;
  std::byte* registers_;

  std::vector<Storage> storage_;
  std::vector<SharedArray> shared_;
  std::vector<std::byte> private_;   // An element of an array lies beside that of the next invocation.
  std::vector<std::uint32_t> list_;  // For `Elements::list`.
  std::vector<Count> counts_;

  std::function<void()> pulse_;
  std::ptrdiff_t until_pulse_ = 0;
};

/// Integers and `bool` are always finite.
inline bool is_finite(Scalar value) { return std::isfinite(value.to_double()); }

}  // namespace kiln::reference
