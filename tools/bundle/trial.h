#pragma once

#include <filesystem>
#include <string>

#include "tools/bundle/code.h"

namespace kiln::bundle {

enum class Status : std::uint8_t { passed, failed, unsupported, not_run };

struct Outcome {
  Status status = Status::not_run;
  std::string detail = {};
  double milliseconds = 0;  ///< A benchmark's median.
  double bytes = 0;         ///< Of a benchmark's inputs and results.
};

/// Runs one case, and holds it against what is expected. A benchmark that passes is then timed.
Outcome try_case(PackedDevice& device, const std::filesystem::path& folder);

}  // namespace kiln::bundle
