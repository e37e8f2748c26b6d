#pragma once

// Compiled code on disk.
//
// An entry is what a slow compiler (LLVM, SPIRV-Tools, a Vulkan driver) made of one input, and its key is a
// hash of that very input. So kiln's own passes always run, and no change to them can leave an entry stale.
// An entry ends with a hash of its key and its bytes: one that is torn, damaged or misplaced is a miss.

#include <cstdint>
#include <functional>
#include <initializer_list>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include <kiln/compile_options.h>

#include "ir/support/file.h"

namespace kiln::cache {

inline std::string_view bytes_of(std::span<const std::uint32_t> words) {
  return {reinterpret_cast<const char*>(words.data()), words.size_bytes()};
}

/// Several threads and processes may use one folder at once. No trouble with the disk is an error.
class Cache {
 public:
  /// It keeps nothing.
  Cache() = default;
  explicit Cache(const CompileOptions& options);

  /// Whether it is in use.
  explicit operator bool() const { return static_cast<bool>(folder_); }

  /// A hash of these, of the options and of kiln's build.
  std::string key(std::initializer_list<std::string_view> inputs) const;
  std::optional<std::string> find(const std::string& key) const;
  void store(const std::string& key, std::string_view bytes) const;
  /// The entry, or else what `compile` gives, which becomes the entry.
  std::string get(std::initializer_list<std::string_view> inputs,
                  const std::function<std::string()>& compile) const;

 private:
  bool make_room(std::uint64_t blocks) const;
  std::uint64_t trim(std::uint64_t most_blocks) const;

  ir::Descriptor folder_;
  std::string options_;
  std::uint64_t max_bytes_ = 0;
};

}  // namespace kiln::cache
