#include "backends/cpu/threads.h"

#include <tbb/info.h>
#include <tbb/task_arena.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <exception>
#include <limits>

#if defined(__x86_64__)
#include <xmmintrin.h>
#endif

namespace kiln::cpu {

std::uint64_t cache_bytes() {
  // Some processors report the sum of caches that no one core can use.
  constexpr long least = 4 << 20;
  constexpr long most = 32 << 20;
  static const long reported = sysconf(_SC_LEVEL3_CACHE_SIZE);
  return static_cast<std::uint64_t>(reported > 0 ? std::clamp(reported, least, most) : most);
}

void fence_streams() {
#if defined(__x86_64__)
  _mm_sfence();
#else
  std::atomic_thread_fence(std::memory_order_seq_cst);
#endif
}

struct ThreadPool::Arena : tbb::task_arena {
  using task_arena::task_arena;
};

ThreadPool::ThreadPool(int threads)
    : size_(std::min(threads == 0 ? std::numeric_limits<int>::max() : threads,
                     tbb::info::default_concurrency())),
      arena_(std::make_unique<Arena>(size_)) {
  // oneTBB sets itself up at its first task, which should not be a launch's.
  try {
    if (size_ > 1) arena_->enqueue([] {});
  } catch (const std::exception&) {
    size_ = 1;  // The system has no thread to give.
  }
}

ThreadPool::~ThreadPool() = default;

void ThreadPool::send(std::shared_ptr<Errand> errand) const {
  // The arena keeps its first place for a thread from outside, and none ever enters it.
  arena_->enqueue(
      [errand = std::move(errand)] { errand->run(tbb::this_task_arena::current_thread_index()); });
}

}  // namespace kiln::cpu
