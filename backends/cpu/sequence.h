#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "backends/cpu/threads.h"

namespace kiln::cpu {

/// Work that can be cut anywhere: `run(context, thread, first, last)`.
struct Work {
  void (*run)(const void* context, int thread, std::uint64_t first, std::uint64_t last);
  const void* context;
  std::uint64_t count;
  double nanoseconds;  ///< A guess at how long one thread would take.
};

/// Steps that are run in order, many times. Each is shared among as many threads as its last measured time
/// is worth, and those stay with the run until it ends. The caller is one of them, and never waits for one
/// that has not begun: a busy machine slows a run down, but does not stall it.
class Sequence {
 public:
  Sequence(std::shared_ptr<const ThreadPool> pool, std::vector<Work> steps);

  /// Does every step, in IEEE 754's default mode whatever mode the threads were in. One call at a time.
  /// Unless `ms` is null, each step's milliseconds are added to its end.
  void run(std::vector<double>* ms = nullptr);

 private:
  class Team;

  /// The threads that a step is worth.
  int threads_for(const Work& step) const;
  void judge_sharing();

  std::shared_ptr<const ThreadPool> pool_;
  std::vector<Work> steps_;
  std::shared_ptr<Team> team_;  ///< A helper that comes late may outlive this.
  bool shares_ = false;
  std::uint64_t runs_ = 0;
};

}  // namespace kiln::cpu
