#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "tools/bundle/trial.h"

namespace kiln::bundle {

struct Assignment {
  std::string backend;
  std::size_t device = 0;
  std::vector<std::filesystem::path> cases = {};
  unsigned seconds = 0;  ///< Cases that are left after this are not run.
};

struct Report {
  bool is_present = false;
  std::string description = {};        ///< Of the device, or of why there is none.
  std::vector<Outcome> outcomes = {};  ///< One for each case.
};

/// Runs the cases in a child process, and in a new one after each that fails, crashes or hangs: a driver that
/// has gone wrong must not cost the rest. The caller must not have opened a device.
Report run_cases(const Assignment& assignment);

}  // namespace kiln::bundle
