#include "reference/dispatch.h"

#include <algorithm>
#include <atomic>
#include <deque>
#include <exception>
#include <future>
#include <limits>
#include <mutex>
#include <system_error>
#include <unordered_map>

#include "ir/support/parallel.h"

namespace kiln::reference {

namespace {

GroupId group_id(const Code& code, std::uint64_t number) {
  const auto [width, height, depth] = code.groups;
  return {static_cast<std::uint32_t>(number % width), static_cast<std::uint32_t>(number / width % height),
          static_cast<std::uint32_t>(number / width / height)};
}

/// To the next workgroup, x fastest.
void advance(const Code& code, GroupId& group) {
  for (std::size_t axis = 0; axis < 3 && ++group[axis] == code.groups[axis]; ++axis) group[axis] = 0;
}

/// Whether anything can show the order in which the workgroups ran. Atomics cannot if nobody looks at the old
/// values, and each buffer gets only one operation, which is commutative and associative.
bool shows_order(const Code& code) {
  std::unordered_map<const ir::Symbol*, ir::Op> atomics;
  return std::ranges::any_of(code.instructions, [&](const Instruction& instruction) {
    if (instruction.opcode != Opcode::atomic) return instruction.opcode == Opcode::print;
    const Site& site = code.sites[instruction.site];
    const ir::Symbol& root = code.arrays[site.array].symbol->root();
    if (root.kind != ir::SymbolKind::buffer) return false;
    const bool commutes = instruction.function != nullptr && is_integer(root.type);
    return !site.discarded || !commutes || atomics.emplace(&root, site.op).first->second != site.op;
  });
}

/// Each thread has its own shared and private arrays, which can be tens of megabytes. Together they get four
/// times the memory of the buffers, or a fixed amount if that is more.
std::uint64_t threads_with_room(const Launch& launch) {
  constexpr std::uint64_t granted = std::uint64_t{64} << 20;
  std::uint64_t bytes = 0;
  for (const auto& [symbol, buffer] : launch.buffers) bytes += buffer.tensor.bytes().size();
  return std::max<std::uint64_t>(1, std::max(granted, 4 * bytes) / Machine::bytes_for(launch.code));
}

std::uint64_t threads_for(const Launch& launch, int wanted) {
  if (wanted == 1 || group_count(launch.code) <= 1 || shows_order(launch.code)) return 1;
  const std::uint64_t threads = ir::thread_count(wanted);
  return std::min({threads, group_count(launch.code), Clock::max_threads, threads_with_room(launch)});
}

/// The threads that run one kernel. The caller's is the first, and starts the others.
class Team {
 public:
  Team(Launch& launch, int wanted, Progress& progress)
      : launch_(launch),
        progress_(progress),
        groups_(launch.sample != 0 ? launch.sample : group_count(launch.code)),
        max_threads_(threads_for(launch, wanted)),
        batch_(std::max<std::uint64_t>(1, groups_ / (max_threads_ * 32))),
        is_eager_(wanted > 0) {}
  Team(const Team&) = delete;
  Team& operator=(const Team&) = delete;
  ~Team() {
    cancelled_ = true;
    workers_.clear();  // Waits for the helpers.
  }

  std::uint64_t run() {
    Worker& own = workers_.emplace_back();
    recruit();
    std::uint64_t time = work(own, 0, [&] {
      recruit();
      progress_.report(groups_done());
    });
    for (std::size_t i = 1; i < workers_.size(); ++i) {
      std::future<std::uint64_t>& end = workers_[i].end;
      while (end.wait_for(Progress::interval / 4) != std::future_status::ready)
        progress_.report(groups_done());
      time = std::max(time, end.get());
    }
    return (time / Clock::tick + 1) * Clock::tick;
  }

 private:
  struct alignas(64) Worker {
    std::atomic<std::uint64_t> groups_done = 0;
    std::future<std::uint64_t> end;
  };
  struct Cancelled {};

  /// Starting a thread takes tens of microseconds, so unless the caller named a number, a kernel earns one
  /// for each stretch that it has run.
  void recruit() {
    constexpr std::chrono::microseconds stretch{100};
    while (workers_.size() < max_threads_ && next_.load(std::memory_order_relaxed) < groups_) {
      if (!is_eager_ && Progress::Time::now() < start_ + stretch * static_cast<int>(workers_.size())) return;
      const std::uint64_t thread = workers_.size();
      if (thread == 1) launch_.parallel = true;
      Worker& worker = workers_.emplace_back();
      try {
        worker.end =
            std::async(std::launch::async, [this, &worker, thread] { return work(worker, thread, [] {}); });
      } catch (const std::system_error&) {
        workers_.pop_back();  // The threads that did start do all the work.
        max_threads_ = workers_.size();
      }
    }
  }

  /// Returns the thread's time at its end.
  std::uint64_t work(Worker& worker, std::uint64_t thread, const std::function<void()>& pulse) {
    try {
      Machine machine(launch_, thread, [&] {
        if (cancelled_.load(std::memory_order_relaxed)) throw Cancelled{};
        pulse();
      });
      std::uint64_t done = 0;
      for (std::uint64_t first = 0; (first = next_.fetch_add(batch_)) < groups_;) {
        GroupId group = group_id(launch_.code, first);
        for (std::uint64_t left = std::min(batch_, groups_ - first); left > 0; --left) {
          machine.run(launch_.sample != 0 ? sampled(first++) : group);
          worker.groups_done.store(++done, std::memory_order_relaxed);
          advance(launch_.code, group);
        }
      }
      const std::scoped_lock lock(counts_mutex_);
      for (std::size_t site = 0; site < machine.counts().size(); ++site)
        (*launch_.counts)[site] += machine.counts()[site];
      return machine.time();
    } catch (const Cancelled&) {
      return 0;
    } catch (...) {
      cancelled_ = true;
      throw;
    }
  }

  /// One from each of as many stretches of the grid. An even step could meet only a grid's first column.
  GroupId sampled(std::uint64_t number) const {
    const std::uint64_t all = group_count(launch_.code);
    const auto start = [&](std::uint64_t i) { return all / groups_ * i + std::min(i, all % groups_); };
    const std::uint64_t scrambled = number * 0x9e37'79b9'7f4a'7c15 >> 24;
    return group_id(launch_.code, start(number) + scrambled % (start(number + 1) - start(number)));
  }

  std::uint64_t groups_done() const {
    std::uint64_t done = 0;
    if (!launch_.options.progress) return done;
    for (const Worker& worker : workers_) done += worker.groups_done.load(std::memory_order_relaxed);
    return done;
  }

  Launch& launch_;
  Progress& progress_;
  std::uint64_t groups_;
  std::uint64_t max_threads_;
  std::uint64_t batch_;
  bool is_eager_;
  Progress::Time::time_point start_ = Progress::Time::now();
  std::atomic<std::uint64_t> next_ = 0;
  std::atomic<bool> cancelled_ = false;
  std::mutex counts_mutex_;
  std::deque<Worker> workers_;
};

}  // namespace

std::uint64_t group_count(const Code& code) {
  constexpr std::uint64_t most = std::numeric_limits<std::int64_t>::max();
  const std::uint64_t plane = std::uint64_t{code.groups[0]} * code.groups[1];
  return code.groups[2] != 0 && plane > most / code.groups[2] ? most : plane * code.groups[2];
}

std::uint64_t dispatch(Launch& launch, int threads, Progress& progress) {
  for (const Array& array : launch.code.arrays) {
    const ir::Symbol& root = array.symbol->root();
    if (root.kind == ir::SymbolKind::buffer) launch.buffers.at(&root).count_written();
  }
  return Team(launch, threads, progress).run();
}

void investigate(Launch& launch, const Element& suspect, Progress& progress) {
  Watch watch(suspect);
  launch.watch = &watch;
  std::uint64_t i = 0;
  Machine machine(launch, 0, [&] { progress.report(i); });
  // A spoiled value may keep a workgroup from ever finishing, and each that does takes long to give up on.
  int endless_left = 3;
  for (; i < group_count(launch.code) && endless_left > 0; ++i) {
    const GroupId group = group_id(launch.code, i);
    try {
      machine.run(group);
    } catch (const Fault& fault) {
      if (fault.diagnostic.code == ErrorCode::data_race) throw;
      if (fault.diagnostic.code == ErrorCode::step_limit) --endless_left;
    }
    if (suspect.group == group) break;
  }
}

}  // namespace kiln::reference
