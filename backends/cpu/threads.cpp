#include "backends/cpu/threads.h"

#include <tbb/info.h>
#include <tbb/parallel_for.h>
#include <tbb/task_arena.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <limits>

#if defined(__x86_64__)
#include <xmmintrin.h>
#else
#include <cfenv>
#endif

namespace kiln::cpu {

namespace {

/// An engine built with -ffast-math flushes subnormals on its threads, which would change our results.
class DefaultFloatMode {
 public:
  DefaultFloatMode(const DefaultFloatMode&) = delete;
  DefaultFloatMode& operator=(const DefaultFloatMode&) = delete;
#if defined(__x86_64__)
  DefaultFloatMode() {
    if (differs()) _mm_setcsr(standard);
  }
  ~DefaultFloatMode() {
    if (differs()) _mm_setcsr(saved_);
  }

 private:
  static constexpr unsigned standard = 0x1f80;
  static constexpr unsigned sticky_flags = 0x3f;
  bool differs() const { return (saved_ & ~sticky_flags) != standard; }
  unsigned saved_ = _mm_getcsr();
#else
  DefaultFloatMode() {
    std::fegetenv(&saved_);
    std::fesetenv(FE_DFL_ENV);
  }
  ~DefaultFloatMode() { std::fesetenv(&saved_); }

 private:
  std::fenv_t saved_ = {};
#endif
};

}  // namespace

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
      arena_(std::make_unique<Arena>(size_)) {}

ThreadPool::~ThreadPool() = default;

void ThreadPool::run(const Work& work, bool alone) const {
  const int team = alone ? 1 : static_cast<int>(std::min(work.count, static_cast<std::uint64_t>(size_)));
  if (team <= 1) {
    const DefaultFloatMode mode;
    return work.run(work.context, 0, 0, work.count);
  }
  // Pieces shrink as the work runs out: long streams for the prefetcher, and a close finish.
  const std::uint64_t pieces = 2 * static_cast<std::uint64_t>(team);
  const std::uint64_t least = std::max<std::uint64_t>(1, work.count / (32 * pieces));
  std::atomic<std::uint64_t> next = 0;
  const auto take_pieces = [&](int thread) {
    const DefaultFloatMode mode;
    for (std::uint64_t first = next.load(std::memory_order_relaxed); first < work.count;) {
      const std::uint64_t left = work.count - first;
      const std::uint64_t last = first + std::min(left, std::max(least, left / pieces));
      if (!next.compare_exchange_weak(first, last, std::memory_order_relaxed)) continue;
      work.run(work.context, thread, first, last);
      first = next.load(std::memory_order_relaxed);
    }
  };
  arena_->execute([&] { tbb::parallel_for(0, team, take_pieces, tbb::simple_partitioner()); });
}

}  // namespace kiln::cpu
