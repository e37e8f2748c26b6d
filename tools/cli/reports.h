#pragma once

// `--memory-report` and `--profile`.

#include <kiln/memory_report.h>

#include "tools/cli/json.h"
#include "tools/cli/running.h"

namespace kiln::cli {

std::vector<Option> report_options();
/// Throws for a report's option that is given without its report, or with what it rules out.
void check_report_options(const CommandLine& line);

/// An op is tiled for the back end if that is a GPU, and otherwise for CUDA, unless `--target` says.
MemoryReport report_memory(const CommandLine& line, const Request& request, const Backend& backend,
                           const EvaluateOptions& reference);

/// Adds `accesses` and `totals`.
void add_memory_report(JsonObject& object, const MemoryReport& report);
/// The list of its steps.
std::string to_json(const Profile& profile);

}  // namespace kiln::cli
