#include "tools/cli/command_line.h"

#include <algorithm>
#include <cerrno>
#include <charconv>
#include <cmath>
#include <csignal>
#include <cstdio>

#include <fmt/core.h>
#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>

#include "ir/support/file.h"
#include "ir/support/messages.h"
#include "tools/cli/interrupt.h"
#include "tools/cli/json.h"
#include "tools/cli/out_of_memory.h"
#include "tools/cli/text.h"

namespace kiln::cli {

namespace {

std::vector<Option> all_options(const Usage& usage) {
  std::vector<Option> options = usage.options;
  options.push_back({"--version", "", "Print the version."});
  options.push_back({"--help", "", "Print this text."});
  return options;
}

std::string help_text(const Usage& usage) {
  constexpr std::size_t indent = 26;
  constexpr std::size_t width = 100;
  std::string text = usage.synopsis + "\nOptions:\n";
  for (const Option& option : all_options(usage)) {
    std::string line = fmt::format("  {} {}", option.name, option.value);
    line.resize(std::max(line.size(), indent - 1), ' ');
    const std::string choices = option.choices.empty() ? "" : "One of " + join(option.choices) + ". ";
    for (const std::string& word : CLI::detail::split(choices + option.help, ' ')) {
      if (line.size() + word.size() >= width) {
        text += line + "\n";
        line.assign(indent - 1, ' ');
      }
      line += " " + word;
    }
    text += line + "\n";
  }
  return text + "\n" + usage.footer;
}

std::string version_text(const Usage& usage, const CommandLine& line) {
  if (line.has("--json")) return JsonObject().add_string("version", KILN_VERSION).document();
  return fmt::format("{} (kiln) {}\n", usage.tool, KILN_VERSION);
}

[[noreturn]] void unknown_option(const Usage& usage, const std::string& word) {
  std::vector<std::string> names;
  for (const Option& option : all_options(usage)) names.push_back(option.name);
  const std::string name = word.substr(0, word.find('='));
  const std::string near = ir::nearest(name, names);
  usage_error(fmt::format("there is no option `{}`", name),
              near.empty() ? fmt::format("see `{} --help`.", usage.tool) : "did you mean `" + near + "`?");
}

void check_values(const Option& option, const std::vector<std::string>& values) {
  for (const std::string& value : values) {
    if (option.value.empty()) {
      if (value == "true" || value.empty()) continue;
      usage_error(fmt::format("`{}` takes no value", option.name), "give it alone, or leave it out.");
    }
    if (value.empty() || value.starts_with("--")) {
      usage_error(fmt::format("`{}` needs a value", option.name),
                  fmt::format("write `{} {}`.", option.name, option.value));
    }
    if (option.choices.empty() || std::ranges::count(option.choices, value) > 0) continue;
    usage_error(fmt::format("`{}` cannot be `{}`", option.name, value),
                "use one of " + join(option.choices) + ".");
  }
}

CommandLine parse(const Usage& usage, std::span<char*> argv) {
  CLI::App app;
  app.set_help_flag();
  app.allow_extras();
  const std::vector<Option> options = all_options(usage);
  for (const Option& option : options) {
    const std::string names = option.name == "--help" ? "-h,--help" : option.name;
    (option.value.empty() ? app.add_flag(names) : app.add_option(names))->take_all();
  }
  try {
    app.parse(static_cast<int>(argv.size()), argv.data());
  } catch (const CLI::ArgumentMismatch&) {
    usage_error(fmt::format("`{}` needs a value", argv.back()), fmt::format("see `{} --help`.", usage.tool));
  } catch (const CLI::Error& error) {
    usage_error(error.what(), fmt::format("see `{} --help`.", usage.tool));
  }
  CommandLine line;
  bool only_words = false;
  for (const std::string& word : app.remaining()) {
    if (word == "--" && !std::exchange(only_words, true)) continue;
    if (!only_words && word.size() > 1 && word.starts_with('-')) unknown_option(usage, word);
    line.words.push_back(word);
  }
  for (const Option& option : options) {
    const std::vector<std::string>& values = app.get_option(option.name)->results();
    check_values(option, values);
    if (!values.empty()) line.options.emplace(option.name, values);
  }
  return line;
}

Error out_of_memory() {
  return {ErrorCode::out_of_memory, "the process ran out of memory",
          "use smaller sizes, or a machine with more memory."};
}

/// What a failure puts on standard output. The command line itself may be what is wrong, so `--json` is
/// looked for by hand.
std::string json_report(std::span<char*> argv, const Error& error) {
  if (std::ranges::none_of(argv, [](std::string_view word) { return word == "--json"; })) return "";
  return JsonObject().add("error", to_json(error.diagnostic())).document();
}

int run_body(const Usage& usage, std::span<char*> argv, const std::function<int(const CommandLine&)>& body) {
  try {
    const CommandLine line = parse(usage, argv);
    if (!line.has("--help") && !line.has("--version")) return body(line);
    print(line.has("--help") ? help_text(usage) : version_text(usage, line));
    return 0;
  } catch (const Error&) {
    throw;
  } catch (const std::bad_alloc&) {
    throw out_of_memory();
  } catch (const std::exception& error) {
    ir::bug(error.what());
  }
}

template <class Number>
std::optional<Number> parse_whole(const std::string& text) {
  Number value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  return error == std::errc() && end == text.data() + text.size() ? std::optional(value) : std::nullopt;
}

}  // namespace

std::vector<Option> concat(const std::vector<std::vector<Option>>& groups) {
  std::vector<Option> options;
  for (const std::vector<Option>& group : groups) options.insert(options.end(), group.begin(), group.end());
  return options;
}

std::string CommandLine::value(const std::string& option, const std::string& otherwise) const {
  return has(option) ? options.at(option).back() : otherwise;
}

std::vector<std::string> CommandLine::values(const std::string& option) const {
  return has(option) ? options.at(option) : std::vector<std::string>();
}

std::optional<std::uint64_t> CommandLine::integer(const std::string& option, std::uint64_t least,
                                                  std::uint64_t most) const {
  if (!has(option)) return std::nullopt;
  const auto parsed = parse_whole<std::uint64_t>(value(option));
  if (parsed && *parsed >= least && *parsed <= most) return parsed;
  usage_error(fmt::format("`{}` cannot be `{}`", option, value(option)),
              fmt::format("give an integer from {} to {}.", least, most));
}

std::optional<double> CommandLine::number(const std::string& option) const {
  if (!has(option)) return std::nullopt;
  const auto parsed = parse_whole<double>(value(option));
  if (parsed && *parsed >= 0 && std::isfinite(*parsed)) return parsed;
  usage_error(fmt::format("`{}` cannot be `{}`", option, value(option)),
              "give a finite number that is not negative, such as 1e-4.");
}

void usage_error(std::string message, std::string fix) {
  throw Error(ErrorCode::usage, std::move(message), std::move(fix));
}

int exit_status(ErrorCode code) {
  if (code <= ErrorCode::mismatch) return 1;
  if (code == ErrorCode::unavailable || code == ErrorCode::unsupported) return 3;
  return code == ErrorCode::internal ? 4 : 2;
}

int run_tool(const Usage& usage, std::span<char*> argv, const std::function<int(const CommandLine&)>& body) {
  std::signal(SIGXFSZ, SIG_IGN);  // A limit on file size is then a failed write, which is cleaned up.
  const Error no_memory = out_of_memory();
  set_out_of_memory_handler(json_report(argv, no_memory), std::string(no_memory.what()) + "\n",
                            exit_status(no_memory.code()));
  try {
    const int status = run_body(usage, argv, body);
    die_if_interrupted();
    return status;
  } catch (const Error& error) {
    std::fputs(json_report(argv, error).c_str(), stdout);
    print_aside(std::string(error.what()) + "\n");
    die_if_interrupted();
    return exit_status(error.code());
  }
}

void print(std::string_view text) {
  if (std::fwrite(text.data(), 1, text.size(), stdout) != text.size() || std::fflush(stdout) != 0) {
    ir::io_error("write", "standard output", errno);
  }
}

void print_aside(std::string_view text) { std::fwrite(text.data(), 1, text.size(), stderr); }

}  // namespace kiln::cli
