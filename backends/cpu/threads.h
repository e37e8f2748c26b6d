#pragma once

#include <cstdint>
#include <memory>

namespace kiln::cpu {

/// How much data the last-level cache can be expected to keep.
std::uint64_t cache_bytes();

/// Makes this thread's streaming stores visible to the others.
void fence_streams();

class Errand {
 public:
  Errand() = default;
  Errand(const Errand&) = delete;
  Errand& operator=(const Errand&) = delete;
  virtual ~Errand() = default;

  /// `thread` is from 1 to one less than the pool's size, and no other running errand has it.
  virtual void run(int thread) = 0;
};

/// Threads that stay warm for a moment after an errand, and then sleep.
class ThreadPool {
 public:
  /// At most as many as there are cores for this process; 0 means that many.
  explicit ThreadPool(int threads);
  ThreadPool(const ThreadPool&) = delete;
  ThreadPool& operator=(const ThreadPool&) = delete;
  ~ThreadPool();

  /// It counts the caller as thread 0.
  int size() const { return size_; }

  /// Has another thread run `errand` once one is free, and does not wait. The size must be more than 1.
  void send(std::shared_ptr<Errand> errand) const;

 private:
  struct Arena;
  int size_;
  std::unique_ptr<Arena> arena_;
};

}  // namespace kiln::cpu
