#pragma once

// What every tool does alike: flags, `--help`, `--version`, errors and the exit status.

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include <kiln/error.h>

namespace kiln::cli {

struct Option {
  std::string name;   ///< With its dashes.
  std::string value;  ///< What `--help` calls its value; empty for a flag.
  std::string help;
  std::vector<std::string> choices = {};
};

std::vector<Option> concat(const std::vector<std::vector<Option>>& groups);

struct Usage {
  std::string tool;
  std::string synopsis;  ///< What `--help` shows above the options.
  std::vector<Option> options;
  std::string footer;
};

class CommandLine {
 public:
  /// What is neither an option nor an option's value.
  std::vector<std::string> words;
  std::map<std::string, std::vector<std::string>> options;

  bool has(const std::string& option) const { return options.contains(option); }
  /// The last one given.
  std::string value(const std::string& option, const std::string& otherwise = "") const;
  /// All that are given.
  std::vector<std::string> values(const std::string& option) const;
  std::optional<std::uint64_t> integer(const std::string& option, std::uint64_t least,
                                       std::uint64_t most) const;
  /// A finite number that is not negative.
  std::optional<double> number(const std::string& option) const;
};

[[noreturn]] void usage_error(std::string message, std::string fix);

/// 1 for a fault or a disagreement, 2 for bad usage, program or input, 3 for a back end that is absent or
/// cannot run the program, 4 for a bug in kiln.
int exit_status(ErrorCode code);

/// A tool's `main`: parses the command line, calls `body` for the exit status, and reports what it throws.
int run_tool(const Usage& usage, std::span<char*> argv, const std::function<int(const CommandLine&)>& body);

/// To standard output. Throws if it cannot be written.
void print(std::string_view text);
/// To standard error.
void print_aside(std::string_view text);

}  // namespace kiln::cli
