#pragma once

#include <cstddef>
#include <functional>

namespace kiln {
class ThreadPool;
}

namespace kiln::ir {

/// `wanted`, or for 0 the number of cores that this process may use.
std::size_t thread_count(int wanted);

/// Threads to work on: new ones, or those of the caller's pool.
struct Threads {
  Threads(int wanted = 0, ThreadPool* borrowed = nullptr) : count(thread_count(wanted)), pool(borrowed) {}

  std::size_t count;
  ThreadPool* pool;
};

/// Calls `task(0)` to `task(count - 1)`, starting them in that order, on those threads, of which the caller
/// may be one. It is for tasks of milliseconds. If some throw, the first one's exception is passed on.
void in_parallel(std::size_t count, const Threads& threads, const std::function<void(std::size_t)>& task);

/// Calls `task`, which may recurse once for each of so many instructions, as LLVM does along a chain of them.
/// For many, this thread changes to a stack that is large enough.
void with_stack_for(std::size_t instructions, const std::function<void()>& task);

}  // namespace kiln::ir
