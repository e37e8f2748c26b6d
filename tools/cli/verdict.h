#pragma once

#include <optional>
#include <string>
#include <vector>

#include <kiln/error.h>

#include "tools/cli/json.h"
#include "tools/cli/running.h"

namespace kiln::cli {

/// What became of one piece of work, among several that are all tried and then reported together.
struct Verdict {
  std::string backend;
  std::string op = {};      ///< For `ir-ops`.
  std::string detail = {};  ///< In words.
  bool absent = false;
  std::optional<Error> error = {};
  std::optional<Outcome> outcome = {};

  /// "ok", "absent", "unsupported" or "failed".
  std::string status() const;
};

/// Calls `work` to fill in a verdict, unless the back end is absent, and keeps what it throws.
Verdict attempt(const Backend& backend, const std::function<void(Verdict&)>& work);

/// The error that decides the exit status, or null: any other failure comes before a back end that cannot run
/// the program.
const Error* gravest_error(const std::vector<Verdict>& verdicts);

void add_timing(JsonObject& object, const Outcome& outcome);
JsonObject to_json(const Verdict& verdict);
std::string to_json(const std::vector<Verdict>& verdicts);
/// A line for each.
std::string format_verdicts(const std::vector<Verdict>& verdicts);

/// Writes every error to standard error, and returns the exit status.
int report_errors(const std::vector<Verdict>& verdicts);

}  // namespace kiln::cli
