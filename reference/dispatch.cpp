#include "reference/dispatch.h"

#include <algorithm>
#include <cfenv>
#include <exception>
#include <limits>
#include <system_error>
#include <thread>
#include <unordered_map>

#include <sched.h>

namespace kiln::reference {

namespace {

/// The caller's threads may flush subnormals or round another way, as those of a -ffast-math program do.
class StandardFloats {
 public:
  StandardFloats() {
    std::fegetenv(&saved_);
    std::fesetenv(FE_DFL_ENV);
  }
  StandardFloats(const StandardFloats&) = delete;
  StandardFloats& operator=(const StandardFloats&) = delete;
  ~StandardFloats() { std::fesetenv(&saved_); }

 private:
  std::fenv_t saved_ = {};
};

std::uint64_t available_cores() {
  cpu_set_t cores;
  if (sched_getaffinity(0, sizeof cores, &cores) != 0)
    return std::max(1U, std::thread::hardware_concurrency());
  return static_cast<std::uint64_t>(CPU_COUNT(&cores));
}

/// It saturates, at a number that no run lives to reach.
std::uint64_t group_count(const Code& code) {
  constexpr std::uint64_t most = std::numeric_limits<std::int64_t>::max();
  const std::uint64_t plane = std::uint64_t{code.groups[0]} * code.groups[1];
  return code.groups[2] != 0 && plane > most / code.groups[2] ? most : plane * code.groups[2];
}

GroupId group_id(const Code& code, std::uint64_t number) {
  const auto [width, height, depth] = code.groups;
  return {static_cast<std::uint32_t>(number % width), static_cast<std::uint32_t>(number / width % height),
          static_cast<std::uint32_t>(number / width / height)};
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

}  // namespace

std::uint64_t threads_for(const Code& code, int wanted) {
  if (group_count(code) <= 1 || shows_order(code)) return 1;
  const std::uint64_t threads = wanted > 0 ? static_cast<std::uint64_t>(wanted) : available_cores();
  return std::min({threads, group_count(code), Clock::max_threads});
}

std::uint64_t dispatch(Launch& launch, std::uint64_t threads) {
  struct Outcome {
    std::uint64_t time = 0;
    std::exception_ptr failure;
  };
  const std::uint64_t count = group_count(launch.code);
  const std::uint64_t batch = std::max<std::uint64_t>(1, count / (threads * 32));
  std::atomic<std::uint64_t> next = 0;
  std::vector<Outcome> outcomes(threads);
  const auto work = [&](std::uint64_t thread) {
    try {
      const StandardFloats floats;
      Machine machine(launch, thread);
      for (std::uint64_t first = 0; !launch.cancelled && (first = next.fetch_add(batch)) < count;) {
        for (std::uint64_t i = first; i < std::min(first + batch, count) && !launch.cancelled; ++i) {
          machine.run(group_id(launch.code, i));
        }
      }
      outcomes[thread].time = machine.time();
    } catch (...) {
      outcomes[thread].failure = std::current_exception();
      launch.cancelled = true;
    }
  };

  launch.parallel = threads > 1;
  std::vector<std::jthread> helpers;
  for (std::uint64_t thread = 1; thread < threads; ++thread) {
    try {
      helpers.emplace_back(work, thread);
    } catch (const std::system_error&) {
      break;  // The threads that did start do all the work.
    }
  }
  work(0);
  helpers.clear();

  for (const Outcome& outcome : outcomes) {
    if (outcome.failure) std::rethrow_exception(outcome.failure);
  }
  return (std::ranges::max(outcomes, {}, &Outcome::time).time / Clock::tick + 1) * Clock::tick;
}

void investigate(Launch& launch, const Element& suspect) {
  Watch watch(suspect);
  launch.watch = &watch;
  const StandardFloats floats;
  Machine machine(launch, 0);
  // A spoiled value may keep a workgroup from ever finishing, and each that does takes long to give up on.
  int endless_left = 3;
  for (std::uint64_t i = 0; i < group_count(launch.code) && endless_left > 0; ++i) {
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
