#include "backends/cpu/sequence.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <functional>
#include <thread>

#include "ir/support/float_mode.h"

namespace kiln::cpu {

namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

constexpr std::size_t cache_line = 64;

struct alignas(8) Units {
  std::uint32_t first = 0;
  std::uint32_t last = 0;
};

struct alignas(cache_line) Share {
  std::atomic<Units> left;
};

double nanoseconds_since(Clock::time_point start) {
  return std::chrono::duration<double, std::nano>(Clock::now() - start).count();
}

}  // namespace

/// The threads that are in one run. A step is cut into units, and each thread is dealt a stretch of them, so
/// that from step to step it finds its data in its own cache. It then takes from the far ends of the others'.
class Sequence::Team final : public Task, public std::enable_shared_from_this<Team> {
 public:
  explicit Team(int size) : shares_(static_cast<std::size_t>(size)) {}

  /// Does `work` with up to `threads - 1` helpers. If `is_timed`, it corrects the work's time.
  void lead(Work& work, int threads, const Workers& pool, bool is_timed) {
    deal(work, static_cast<std::uint32_t>(threads));
    const auto part = [&](int thread) {
      const ir::DefaultFloatMode mode;
      const Clock::time_point start = is_timed ? Clock::now() : Clock::time_point();
      const std::uint32_t taken = take_part(thread);
      if (is_timed && thread == 0 && taken > 0) work.nanoseconds = nanoseconds_since(start) * units_ / taken;
    };
    if (pool.borrowed() != nullptr) return pool.borrowed()->parallel_for(threads, std::cref(part));
    call_helpers(threads - 1, pool);
    part(0);
    const auto finished = [&] { return unfinished_.load(std::memory_order_acquire) == 0; };
    // After so long, a helper may be waiting for this very core.
    for (int tries = 0; !spin_until(tries == 0 ? 200us : 0us, finished); ++tries) {
      constexpr int max_yields = 2000;
      tries < max_yields ? std::this_thread::yield() : std::this_thread::sleep_for(50us);
    }
  }

  void dismiss() { is_wanted_.store(false, std::memory_order_relaxed); }

  void run(int thread) override {
    const ir::DefaultFloatMode mode;
    while (true) {
      const std::uint64_t seen = round_.load();
      take_part(thread);
      spin_until(200us, [&] { return round_.load() != seen || !is_wanted_.load(std::memory_order_relaxed); });
      if (round_.load() != seen) continue;
      // Either the leader sees that this helper has left, or the helper sees the leader's next round.
      --helpers_;
      if (round_.load() == seen) return;
      ++helpers_;
    }
  }

 private:
  void deal(const Work& work, std::uint32_t threads) {
    constexpr std::uint64_t units_per_thread = 64;
    work_ = &work;
    units_ = static_cast<std::uint32_t>(std::min(work.count, units_per_thread * threads));
    unfinished_.store(units_, std::memory_order_relaxed);
    for (std::uint32_t i = 0; i < threads; ++i)
      shares_[i].left.store({units_ * i / threads, units_ * (i + 1) / threads}, std::memory_order_release);
    is_wanted_.store(true, std::memory_order_relaxed);
    ++round_;
  }

  void call_helpers(int wanted, const Workers& pool) {
    while (helpers_.load() < wanted && pool.send(shared_from_this())) ++helpers_;
  }

  /// Works until nothing is left to take, and returns the number of units that it did. `work_` and `units_`
  /// may be read only while holding a unit, which keeps the leader from moving on.
  std::uint32_t take_part(int thread) {
    std::uint32_t total = 0;
    for (std::size_t i = 0; i < shares_.size(); ++i) {
      std::atomic<Units>& share = shares_[(static_cast<std::size_t>(thread) + i) % shares_.size()].left;
      std::uint32_t done = 0;
      for (Units left = share.load(std::memory_order_relaxed); left.first < left.last;) {
        // Pieces shrink as the work runs out: long streams for the prefetcher, and a close finish.
        const std::uint32_t half = (left.last - left.first + 1) / 2;
        const std::uint32_t cut = i == 0 ? left.first + half : left.last - half;
        const Units front = {left.first, cut};
        const Units back = {cut, left.last};
        if (!share.compare_exchange_weak(left, i == 0 ? back : front, std::memory_order_acquire)) continue;
        const Units mine = i == 0 ? front : back;
        work_->run(work_->context, thread, start_of(mine.first), start_of(mine.last));
        done += half;
        left = share.load(std::memory_order_relaxed);
      }
      if (done > 0) unfinished_.fetch_sub(done, std::memory_order_release);
      total += done;
    }
    return total;
  }

  std::uint64_t start_of(std::uint64_t unit) const {
    return work_->count / units_ * unit + work_->count % units_ * unit / units_;
  }

  std::vector<Share> shares_;
  alignas(cache_line) std::atomic<std::uint64_t> round_ = 0;
  std::atomic<bool> is_wanted_ = false;
  std::atomic<int> helpers_ = 0;  ///< Here, or on their way.
  const Work* work_ = nullptr;
  std::uint32_t units_ = 0;
  alignas(cache_line) std::atomic<std::uint32_t> unfinished_ = 0;
};

Sequence::Sequence(std::shared_ptr<const Workers> pool)
    : pool_(std::move(pool)), team_(std::make_shared<Team>(pool_->size())) {}

void Sequence::assign(std::span<Work* const> steps) {
  steps_ = steps;
  runs_ = 0;
  judge_sharing();
}

int Sequence::threads_for(const Work& step) const {
  // Handing a share over takes a few hundred nanoseconds, or in another's pool a few microseconds.
  const double min_share = pool_->borrowed() != nullptr ? 10'000 : 2000;
  const double worth = std::min(step.nanoseconds / min_share, static_cast<double>(step.count));
  return static_cast<int>(std::clamp<double>(worth, 1, pool_->size()));
}

void Sequence::judge_sharing() {
  constexpr double worth_waking = 10'000;
  double nanoseconds = 0;
  for (const Work* step : steps_) nanoseconds += threads_for(*step) > 1 ? step->nanoseconds : 0;
  shares_ = nanoseconds >= worth_waking;
}

void Sequence::run(std::vector<double>* ms) {
  // The first run meets cold caches, and a kernel's time may depend on data that changes.
  const bool is_timed = pool_->size() > 1 && (runs_ < 3 || runs_ % 16 == 0);
  ++runs_;
  const ir::DefaultFloatMode mode;
  for (Work* const each : steps_) {
    Work& step = *each;
    const Clock::time_point start = is_timed || ms != nullptr ? Clock::now() : Clock::time_point();
    if (const int threads = shares_ ? threads_for(step) : 1; threads > 1) {
      team_->lead(step, threads, *pool_, is_timed);
    } else {
      step.run(step.context, 0, 0, step.count);
      if (is_timed) step.nanoseconds = nanoseconds_since(start);
    }
    if (ms != nullptr) ms->push_back(nanoseconds_since(start) / 1e6);
  }
  if (shares_) team_->dismiss();
  if (is_timed) judge_sharing();
}

}  // namespace kiln::cpu
