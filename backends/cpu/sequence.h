#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "backends/cpu/threads.h"

namespace kiln::cpu {

/// Work that can be cut anywhere: `run(context, thread, first, last)`.
struct Work {
  void (*run)(const void* context, int thread, std::uint64_t first, std::uint64_t last) = nullptr;
  const void* context = nullptr;
  std::uint64_t count = 0;
  double nanoseconds = 0;  ///< A guess at how long one thread would take.
};

/// Steps that are run in order, many times. Each is shared among as many threads as its last measured time
/// is worth, and those stay with the run until it ends. The caller is one of them, and never waits for one
/// that has not begun: a busy machine slows a run down, but does not stall it. A borrowed pool gets one
/// `parallel_for` for each step, so that nothing of kiln's spins there.
class Sequence {
 public:
  explicit Sequence(std::shared_ptr<const Workers> pool);

  /// From now on it runs these, which must stay where they are, and corrects their times.
  void assign(std::span<Work* const> steps);

  /// Does every step, in IEEE 754's default mode whatever mode the threads were in. One call at a time.
  /// Unless `ms` is null, each step's milliseconds are added to its end.
  void run(std::vector<double>* ms = nullptr);

 private:
  class Team;

  /// The threads that a step is worth.
  int threads_for(const Work& step) const;
  void judge_sharing();

  std::shared_ptr<const Workers> pool_;
  std::span<Work* const> steps_;
  std::shared_ptr<Team> team_;  ///< A helper that comes late may outlive this.
  bool shares_ = false;
  std::uint64_t runs_ = 0;
};

}  // namespace kiln::cpu
