#pragma once

#include <cstdint>
#include <memory>

namespace kiln::cpu {

/// How much data the last-level cache can be expected to keep.
std::uint64_t cache_bytes();

/// Makes this thread's streaming stores visible to the others.
void fence_streams();

/// Work that can be cut anywhere: `run(context, thread, first, last)`.
struct Work {
  void (*run)(const void* context, int thread, std::uint64_t first, std::uint64_t last);
  const void* context;
  std::uint64_t count;
};

/// Threads that stay warm for a moment after their work, and then sleep. The caller is one of them, and never
/// waits for one that has not begun: a busy machine slows a launch down, but does not stall it.
class ThreadPool {
 public:
  /// At most as many as there are cores for this process; 0 means that many.
  explicit ThreadPool(int threads);
  ThreadPool(const ThreadPool&) = delete;
  ThreadPool& operator=(const ThreadPool&) = delete;
  ~ThreadPool();

  int size() const { return size_; }

  /// Does all of `work`, in IEEE 754's default mode whatever mode the threads were in. Several threads may
  /// call this at once.
  void run(const Work& work, bool alone) const;

 private:
  struct Arena;
  int size_;
  std::unique_ptr<Arena> arena_;
};

}  // namespace kiln::cpu
