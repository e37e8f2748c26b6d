#pragma once

#include <chrono>
#include <cstddef>

#include <kiln/evaluate.h>

namespace kiln::cli {

/// The line on which a run that has lasted a second says how far it is. It is drawn only if standard error is
/// a terminal, and leaves nothing behind.
class ProgressLine {
 public:
  ProgressLine() = default;
  ProgressLine(const ProgressLine&) = delete;
  ProgressLine& operator=(const ProgressLine&) = delete;
  ~ProgressLine() { erase(); }

  void show(const EvaluateProgress& progress);
  /// Makes way for other output.
  void erase();

 private:
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
  std::size_t drawn_ = 0;  // Columns.
};

}  // namespace kiln::cli
