#pragma once

// What the libFuzzer targets share. `tools/fuzz.sh` builds, seeds and runs them.

#include <sys/mman.h>
#include <unistd.h>

#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <string>
#include <string_view>

#include <kiln/error.h>

namespace kiln::fuzz {

inline std::string_view text_of(const std::uint8_t* data, std::size_t size) {
  return {reinterpret_cast<const char*>(data), size};
}

/// Stops the fuzzer, which saves the input.
inline void require(bool holds, std::string_view what) {
  if (holds) return;
  std::fwrite(what.data(), 1, what.size(), stderr);
  std::fputc('\n', stderr);
  std::abort();
}

/// Whether `action` went through. The only way that it may refuse is as the user's mistake, with a fix.
/// Inputs are small, so running out of memory means that a size in one was believed.
template <class Action>
bool accepts(const Action& action) {
  try {
    action();
    return true;
  } catch (const Error& error) {
    require(error.code() != ErrorCode::internal && error.code() != ErrorCode::out_of_memory &&
                !error.diagnostic().fix.empty(),
            error.what());
    return false;
  }
}

/// The path of a file in memory, which holds `contents` until the next call.
inline const std::string& file_with(std::string_view contents) {
  static const int file = memfd_create("input", 0);
  static const std::string path = "/proc/self/fd/" + std::to_string(file);
  require(
      ftruncate(file, 0) == 0 && pwrite(file, contents.data(), contents.size(), 0) == std::ssize(contents),
      "cannot write the input");
  return path;
}

}  // namespace kiln::fuzz
