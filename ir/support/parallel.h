#pragma once

#include <cstddef>
#include <functional>

namespace kiln::ir {

/// `wanted`, or for 0 the number of cores that this process may use.
std::size_t thread_count(int wanted);

/// Calls `task(0)` to `task(count - 1)`, starting them in that order, on up to `thread_count(threads)`
/// threads, the caller among them. It is for tasks of milliseconds. If some throw, the first one's exception
/// is passed on.
void in_parallel(std::size_t count, int threads, const std::function<void(std::size_t)>& task);

/// Calls `task`, which may recurse once for each of so many instructions, as LLVM does along a chain of them.
/// For many, it waits while a thread with enough stack does so.
void with_stack_for(std::size_t instructions, const std::function<void()>& task);

}  // namespace kiln::ir
