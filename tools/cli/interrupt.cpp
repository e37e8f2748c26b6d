#include "tools/cli/interrupt.h"

#include <atomic>
#include <cstdio>

#include <kiln/error.h>

namespace kiln::cli {

namespace {

std::atomic<bool> interrupted = false;

void note_interrupt(int /*signal*/) { interrupted = true; }

}  // namespace

InterruptsDeferred::InterruptsDeferred() {
  sigaction(SIGINT, nullptr, &previous_);
  if (previous_.sa_handler == SIG_IGN) return;  // As it is for a script's background job.
  struct sigaction action = {};
  action.sa_handler = note_interrupt;
  action.sa_flags = static_cast<int>(SA_RESETHAND | SA_RESTART);
  sigaction(SIGINT, &action, nullptr);
}

InterruptsDeferred::~InterruptsDeferred() { sigaction(SIGINT, &previous_, nullptr); }

bool is_interrupted() { return interrupted; }

void throw_if_interrupted() {
  if (!interrupted) return;
  throw Error(ErrorCode::interrupted, "the run was interrupted, and no output was written",
              "run it again. If it takes too long, check on a smaller input, or use `--backend cpu`.");
}

void die_if_interrupted() {
  if (!interrupted) return;
  std::fflush(nullptr);
  std::signal(SIGINT, SIG_DFL);
  std::raise(SIGINT);
}

}  // namespace kiln::cli
