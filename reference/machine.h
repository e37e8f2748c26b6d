#pragma once

#include <atomic>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <vector>

#include <kiln/evaluate.h>

#include "reference/buffers.h"
#include "reference/code.h"
#include "reference/faults.h"
#include "reference/mask.h"
#include "reference/shadow.h"
#include "reference/watch.h"

namespace kiln::reference {

/// What the threads that run one kernel have in common.
struct Launch {
  const Code& code;
  Buffers& buffers;
  const EvaluateOptions& options;
  std::uint64_t start_time = 0;  ///< A multiple of Clock::tick, after all that earlier kernels did.
  bool parallel = false;
  /// If set, only a race on its element is looked for. Other faults are passed over where they can be, as
  /// they may follow from the value that the race spoiled.
  Watch* watch = nullptr;
  std::atomic<bool> cancelled = false;
};

/// Runs workgroups on one thread. All of a workgroup's invocations take each instruction together.
class Machine {
 public:
  Machine(Launch& launch, std::uint64_t thread);

  /// Throws a Fault. Gives up if the launch is cancelled.
  void run(const GroupId& group);
  std::uint64_t time() const { return clock_.now; }

 private:
  enum class Tracking : std::uint8_t {
    none,
    written,  // The kernel only reads it, so there can be no race.
    all,
  };

  /// Where the elements of one of the Code's arrays are.
  struct Storage {
    std::byte* data = nullptr;
    std::uint64_t* shadow = nullptr;
    Tracking tracking = Tracking::none;
    bool starts_written = true;
    ir::SymbolKind kind = ir::SymbolKind::buffer;  // Of its root.
  };

  struct SharedArray {
    std::vector<std::byte> data;
    std::vector<std::uint64_t> shadow;
  };

  // machine.cpp
  void start(const GroupId& group);
  void advance_clock();
  void execute(const Instruction& instruction);
  void compute(const Instruction& instruction);
  void move(Operand to, Operand from);
  void count_step(const Instruction& instruction);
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
  bool locate(const Site& site, Lanes lanes, Touch touch);
  bool reject_indices(const Site& site, Lanes lanes, Touch touch);
  void track(const Site& site, Lanes lanes, Touch touch);
  void record(const Site& site, Lanes lanes, Touch touch);
  void show_to_watch(const Site& site, Lanes lanes, Touch touch);
  [[noreturn]] void reject_access(const Site& site, std::uint32_t lane, Touch touch, std::uint64_t element,
                                  bool race);
  Access describe(const Site& site, std::uint32_t lane, Touch touch);

  std::byte* address(Operand operand, std::size_t lane = 0) {
    return registers_.data() + operand.at + lane * operand.stride;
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
  std::vector<std::byte> registers_;

  std::vector<Storage> storage_;
  std::vector<SharedArray> shared_;
  std::vector<std::byte> private_;       // An element of an array lies beside that of the next invocation.
  std::vector<std::uint64_t> elements_;  // What `locate` found, for each of its lanes in turn.

  // An invocation's loop iterations are those that everyone ran, and then its own.
  std::uint64_t common_steps_ = 0;
  std::vector<std::uint64_t> own_steps_;
  std::uint64_t most_own_steps_ = 0;
};

/// Calls `visit` with a zero of the unsigned type that is as wide as `type`.
template <class Visit>
void visit_width(DType type, const Visit& visit) {
  const std::size_t size = size_of(type);
  if (size == 4) return visit(std::uint32_t{});
  if (size == 8) return visit(std::uint64_t{});
  if (size == 2) return visit(std::uint16_t{});
  return visit(std::uint8_t{});
}

/// Integers and `bool` are always finite.
inline bool is_finite(Scalar value) { return std::isfinite(value.to_double()); }

}  // namespace kiln::reference
