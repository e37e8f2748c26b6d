#include "tools/cli/progress_line.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <string>

#include <fmt/core.h>

#include "tools/cli/command_line.h"

namespace kiln::cli {

namespace {

/// A job in the background would scribble over its shell's prompt.
bool has_the_terminal() {
  const pid_t foreground = tcgetpgrp(STDERR_FILENO);
  return isatty(STDERR_FILENO) != 0 && (foreground <= 0 || foreground == getpgrp());
}

/// One less than the terminal has, since a line that wraps cannot be drawn over.
std::size_t columns() {
  winsize size = {};
  return ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col - 1U : 79;
}

}  // namespace

void ProgressLine::show(const EvaluateProgress& progress) {
  const auto seconds = (std::chrono::steady_clock::now() - start_) / std::chrono::seconds(1);
  if (seconds < 1 || !has_the_terminal()) return;
  const auto percent = static_cast<int>(100 * static_cast<double>(progress.groups_done) /
                                        static_cast<double>(progress.groups));
  std::string text = fmt::format("{} s: {}{}% of {} workgroup{}, kernel {} of {} ({})", seconds,
                                 progress.diagnosing ? "tracing a fault, " : "", percent, progress.groups,
                                 progress.groups == 1 ? "" : "s", progress.kernel + 1, progress.kernels,
                                 progress.kernel_name);
  drawn_ = std::min(std::max(drawn_, text.size()), columns());
  text.resize(drawn_, ' ');
  print_aside("\r" + text);
}

void ProgressLine::erase() {
  if (drawn_ == 0) return;
  constexpr std::size_t echo = 2;  // The terminal may have added "^C".
  print_aside("\r" + std::string(std::min(drawn_ + echo, columns()), ' ') + "\r");
  drawn_ = 0;
}

}  // namespace kiln::cli
