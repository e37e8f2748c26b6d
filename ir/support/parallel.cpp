#include "ir/support/parallel.h"

#include <sched.h>
#include <sys/mman.h>
#include <ucontext.h>

#include <algorithm>
#include <atomic>
#include <exception>
#include <future>
#include <system_error>
#include <thread>
#include <vector>

#include <kiln/device.h>
#include <kiln/error.h>

namespace kiln::ir {

std::size_t thread_count(int wanted) {
  if (wanted > 0) return static_cast<std::size_t>(wanted);
  cpu_set_t cores;
  if (sched_getaffinity(0, sizeof cores, &cores) != 0)
    return std::max(1U, std::thread::hardware_concurrency());
  return static_cast<std::size_t>(CPU_COUNT(&cores));
}

void in_parallel(std::size_t count, const Threads& threads, const std::function<void(std::size_t)>& task) {
  std::vector<std::exception_ptr> failures(count);
  std::atomic<std::size_t> next = 0;
  const auto work = [&] {
    for (std::size_t index = next++; index < count; index = next++) {
      try {
        task(index);
      } catch (...) {
        failures[index] = std::current_exception();
        next = count;
      }
    }
  };
  const std::size_t team = std::min(count, threads.count);
  if (threads.pool != nullptr && team > 1) {
    threads.pool->parallel_for(static_cast<int>(team), [&](int /*thread*/) { work(); });
  } else {
    std::vector<std::jthread> helpers;
    try {
      while (helpers.size() + 1 < team) helpers.emplace_back(work);
    } catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch): those that did start do it all
    }
    work();
  }
  for (const std::exception_ptr& failure : failures) {
    if (failure) std::rethrow_exception(failure);
  }
}

void with_stack_for(std::size_t instructions, const std::function<void()>& task) {
  constexpr std::size_t bytes_each = 1024;
  constexpr std::size_t on_any_thread = std::size_t{1} << 20;
  if (instructions * bytes_each <= on_any_thread) return task();
  constexpr std::size_t guard = std::size_t{64} << 10;
  const std::size_t bytes = guard + 2 * on_any_thread + instructions * bytes_each;
  void* const stack = mmap(nullptr, bytes, PROT_READ | PROT_WRITE,
                           MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_STACK, -1, 0);
  if (stack == MAP_FAILED) {
    throw Error(ErrorCode::out_of_memory, "there is no room for the stack that compiling this kernel needs",
                "raise the process's limit on memory, or make the kernel smaller.");
  }
  mprotect(stack, guard, PROT_NONE);
  // No exception may leave that stack, and its first function cannot be given a pointer.
  std::packaged_task<void()> packaged(task);
  static thread_local std::packaged_task<void()>* next = nullptr;
  next = &packaged;
  ucontext_t here = {};
  ucontext_t there = {};
  getcontext(&there);
  there.uc_stack.ss_sp = stack;
  there.uc_stack.ss_size = bytes;
  there.uc_link = &here;
  makecontext(&there, [] { (*next)(); }, 0);
  swapcontext(&here, &there);
  next = nullptr;
  munmap(stack, bytes);
  packaged.get_future().get();
}

}  // namespace kiln::ir
