#include "ir/support/parallel.h"

#include <pthread.h>
#include <sched.h>

#include <algorithm>
#include <atomic>
#include <exception>
#include <future>
#include <system_error>
#include <thread>
#include <vector>

#include <kiln/error.h>

namespace kiln::ir {

std::size_t thread_count(int wanted) {
  if (wanted > 0) return static_cast<std::size_t>(wanted);
  cpu_set_t cores;
  if (sched_getaffinity(0, sizeof cores, &cores) != 0)
    return std::max(1U, std::thread::hardware_concurrency());
  return static_cast<std::size_t>(CPU_COUNT(&cores));
}

void in_parallel(std::size_t count, int threads, const std::function<void(std::size_t)>& task) {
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
  {
    const std::size_t team = std::min(count, thread_count(threads));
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
  std::packaged_task<void()> packaged(task);
  const auto run = [](void* argument) -> void* {
    (*static_cast<std::packaged_task<void()>*>(argument))();
    return nullptr;
  };
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, 2 * on_any_thread + instructions * bytes_each);
  pthread_t thread = {};
  const int failure = pthread_create(&thread, &attributes, run, &packaged);
  pthread_attr_destroy(&attributes);
  if (failure != 0) {
    throw Error(ErrorCode::out_of_memory,
                "a thread with enough stack to compile this kernel cannot be started",
                "raise the process's limits on memory and threads, or make the kernel smaller.");
  }
  pthread_join(thread, nullptr);
  packaged.get_future().get();
}

}  // namespace kiln::ir
