#pragma once

#include <string>
#include <vector>

#include "tools/cli/agreement.h"
#include "tools/cli/running.h"

namespace kiln::cli {

/// `--tune` and `--tune-seconds`.
std::vector<Option> tuner_options();

/// What was found for one problem.
struct Tuned {
  std::string problem;
  detail::TuningTable::Entry best;
  std::size_t tried = 0;
  std::size_t offered = 0;
};

/// Times the candidates of each choice that building the request makes, with a line of progress for each on
/// standard error. The best go into the request's tuning and into the file of `--tune`, also after a Ctrl-C.
std::vector<Tuned> tune(const CommandLine& line, Request& request, const Backend& backend,
                        const RunOptions& options);

}  // namespace kiln::cli
