#pragma once

// Ctrl-C. It ends a tool at once, except while an InterruptsDeferred exists.

#include <csignal>

namespace kiln::cli {

/// Has the first SIGINT only noted, for work that must not stop just anywhere. A second is not deferred.
class InterruptsDeferred {
 public:
  InterruptsDeferred();
  InterruptsDeferred(const InterruptsDeferred&) = delete;
  InterruptsDeferred& operator=(const InterruptsDeferred&) = delete;
  ~InterruptsDeferred();

 private:
  struct sigaction previous_ = {};
};

/// Whether one has been noted.
bool is_interrupted();
/// Throws `interrupted` if so.
void throw_if_interrupted();

/// If one has been noted, ends the process by SIGINT, which is how a shell knows to stop its loop too.
void die_if_interrupted();

}  // namespace kiln::cli
