#include "backends/cpu/threads.h"

#include <semaphore.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <mutex>
#include <system_error>
#include <thread>
#include <vector>

#include "ir/support/parallel.h"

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

/// The threads share it, and are never joined: after a `fork` they do not exist, and the caller works alone.
class Workers::Queue {
 public:
  explicit Queue(std::size_t capacity) : capacity_(capacity) {
    waiting_.reserve(capacity);
    sem_init(&posts_, 0, 0);
  }

  bool push(std::shared_ptr<Task> task) {
    {
      const std::scoped_lock lock(mutex_);
      if (waiting_.size() == capacity_) return false;
      waiting_.push_back(std::move(task));
    }
    sem_post(&posts_);
    return true;
  }

  /// Makes one `pop` return null, once the tasks have all been taken.
  void dismiss_one() { sem_post(&posts_); }

  std::shared_ptr<Task> pop() {
    using namespace std::chrono_literals;
    // Waking a thread takes tens of microseconds, so it looks out for the next launch before it sleeps.
    const auto take = [&] { return sem_trywait(&posts_) == 0; };
    bool has_post = false;
    for (int tries = 0; tries < 50 && !has_post; ++tries) {
      has_post = spin_until(2us, take);
      if (!has_post) std::this_thread::yield();
    }
    while (!has_post) has_post = sem_wait(&posts_) == 0;  // A signal interrupts it.
    const std::scoped_lock lock(mutex_);
    if (waiting_.empty()) return nullptr;
    std::shared_ptr<Task> first = std::move(waiting_.front());
    waiting_.erase(waiting_.begin());
    return first;
  }

 private:
  std::size_t capacity_;
  sem_t posts_ = {};
  std::mutex mutex_;
  std::vector<std::shared_ptr<Task>> waiting_;
};

Workers::Workers(int threads, std::shared_ptr<ThreadPool> borrowed) : borrowed_(std::move(borrowed)) {
  if (borrowed_) {
    constexpr int max_threads = 1024;
    size_ = std::clamp(borrowed_->size(), 1, threads > 0 ? std::min(threads, max_threads) : max_threads);
    return;
  }
  const std::size_t wanted = std::min(ir::thread_count(threads), ir::thread_count(0));
  queue_ = std::make_shared<Queue>(16 * (wanted - 1));
  try {
    for (; static_cast<std::size_t>(size_) < wanted; ++size_) {
      std::thread([queue = queue_, thread = size_] {
        while (const std::shared_ptr<Task> task = queue->pop()) task->run(thread);
      }).detach();
    }
  } catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch): those that did start are the pool
  }
}

Workers::~Workers() {
  for (int thread = 1; queue_ && thread < size_; ++thread) queue_->dismiss_one();
}

bool Workers::send(std::shared_ptr<Task> task) const { return queue_->push(std::move(task)); }

}  // namespace kiln::cpu
