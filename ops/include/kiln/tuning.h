#pragma once

#include <map>
#include <memory>
#include <string>

#include <kiln/target.h>

namespace kiln {

namespace detail {
struct TuningTable;
}

/// The tilings that `ir-eval --tune` has found fastest, by target and problem. An op that finds no entry for
/// itself takes its usual tiling. It is immutable, cheap to copy, and may be shared between threads.
class Tuning {
 public:
  /// No entries.
  Tuning() = default;
  static Tuning read(const std::string& path);

  /// For ParseOptions::overrides: the tuned `const`s of the `.kir` program of this name, if there are any.
  std::map<std::string, std::string> constants(const std::string& program, const Target& target) const;

 private:
  friend struct detail::TuningTable;
  std::shared_ptr<const detail::TuningTable> table_;
};

}  // namespace kiln
