#pragma once

#include <cstdint>

namespace kiln::cpu {

/// The cores that this process may use.
int available_cores();

/// How much data the last-level cache can be expected to keep.
std::uint64_t cache_bytes();

/// Makes this thread's streaming stores visible to the others.
void fence_streams();

/// Work that can be cut anywhere: `run(context, thread, first, last)`.
struct Work {
  void (*run)(const void* context, int thread, std::uint64_t first, std::uint64_t last);
  const void* context;
  std::uint64_t count;
};

/// Does all of `work` on at most `threads` threads, the caller among them, in IEEE 754's default mode
/// whatever mode they were in. The others stay warm for a moment afterwards, and then sleep.
void share_out(const Work& work, int threads);

}  // namespace kiln::cpu
