#pragma once

#include <chrono>
#include <cstdint>
#include <memory>

#include <kiln/device.h>

#if defined(__x86_64__)
#include <xmmintrin.h>
#endif

namespace kiln::cpu {

/// How much data the last-level cache can be expected to keep.
std::uint64_t cache_bytes();

/// Makes this thread's streaming stores visible to the others.
void fence_streams();

/// Returns false if `done` has not come true after about that long.
template <class Done>
bool spin_until(std::chrono::nanoseconds patience, Done done) {
  using Clock = std::chrono::steady_clock;
  const auto spin = [&] {
    for (int i = 0; i < 64; ++i) {
      if (done()) return true;
#if defined(__x86_64__)
      _mm_pause();
#endif
    }
    return false;
  };
  if (spin()) return true;
  for (const Clock::time_point end = Clock::now() + patience; Clock::now() < end;) {
    if (spin()) return true;
  }
  return false;
}

class Task {
 public:
  Task() = default;
  Task(const Task&) = delete;
  Task& operator=(const Task&) = delete;
  virtual ~Task() = default;

  /// `thread` is from 1 to one less than the pool's size, and no other running task has it.
  virtual void run(int thread) = 0;
};

/// A device's threads: the caller's pool, or else its own, which stay warm for a moment after a task and then
/// sleep.
class Workers {
 public:
  /// At most as many as the pool has, or as there are cores for this process; 0 means that many.
  Workers(int threads, std::shared_ptr<ThreadPool> borrowed);
  Workers(const Workers&) = delete;
  Workers& operator=(const Workers&) = delete;
  ~Workers();

  /// It counts the caller as thread 0.
  int size() const { return size_; }
  /// Null if the threads are its own.
  ThreadPool* borrowed() const { return borrowed_.get(); }

  /// Has another of its own threads run `task` once one is free. It neither waits nor allocates, and returns
  /// false if too many are waiting already.
  bool send(std::shared_ptr<Task> task) const;

 private:
  class Queue;
  int size_ = 1;
  std::shared_ptr<ThreadPool> borrowed_;
  std::shared_ptr<Queue> queue_;
};

}  // namespace kiln::cpu
