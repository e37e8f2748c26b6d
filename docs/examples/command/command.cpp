#include "command.h"

#include <algorithm>
#include <chrono>
#include <cmath>
#include <filesystem>
#include <iostream>

#include <fmt/core.h>
#include <kiln/error.h>
#include <CLI/CLI.hpp>

using kiln::Error;
using kiln::ErrorCode;

namespace {

void add(CLI::App& app, const Flag& flag) {
  std::visit(
      [&]<class T>(T* value) {
        if constexpr (std::is_same_v<T, bool>) {
          app.add_flag(flag.name, *value, flag.help);
        } else {
          app.add_option(flag.name, *value, flag.help)->capture_default_str()->required(flag.required);
        }
      },
      flag.value);
}

/// False if they only ask for help.
bool parse(const Command& command, std::span<char*> words) {
  const std::string fix = fmt::format("see `{} --help`.", command.name);
  CLI::App app(command.summary, command.name);
  for (const Flag& flag : command.flags) add(app, flag);
  try {
    app.parse(static_cast<int>(words.size()), words.data());
  } catch (const CLI::CallForHelp&) {
    show(app.help());
    return false;
  } catch (const CLI::ParseError& error) {
    throw Error(ErrorCode::usage, error.what(), fix);
  }
  for (const Flag& flag : command.flags) {
    const auto check = [&](auto number) {
      if (std::isfinite(number) && number >= flag.least) return;
      throw Error(ErrorCode::usage,
                  fmt::format("{} must be a number of at least {}, but is {}", flag.name, flag.least, number),
                  fix);
    };
    if (int* const* number = std::get_if<int*>(&flag.value)) check(**number);
    if (float* const* number = std::get_if<float*>(&flag.value)) check(**number);
  }
  return true;
}

int report(const Error& error) {
  std::cerr << error.what() << '\n';
  if (error.code() <= ErrorCode::mismatch) return 1;
  if (error.code() == ErrorCode::unavailable || error.code() == ErrorCode::unsupported) return 3;
  return error.code() == ErrorCode::internal ? 4 : 2;
}

}  // namespace

int run_command(const Command& command, std::span<char*> words,
                const std::function<void(const kiln::Device&, const kiln::CompileOptions&)>& body) {
  std::string backend = "cpu";
  kiln::DeviceOptions options;
  bool exact = false, no_cache = false;
  Command whole = command;
  whole.flags.push_back({"--backend", &backend, "cpu, vulkan or cuda"});
  whole.flags.push_back({"--device", &options.device, "Which GPU: its number, or part of its name"});
  whole.flags.push_back({"--cpu", &options.cpu, "The processor to compile for, if not this one"});
  whole.flags.push_back({"--threads", &options.threads, "For the CPU; 0 is every core"});
  whole.flags.push_back({"--exact", &exact, "Keeps the reference's bits, by not using matrix units"});
  whole.flags.push_back({"--no-cache", &no_cache, "Neither reads nor writes the cache of compiled code"});
  try {
    if (!parse(whole, words)) return 0;
    body(kiln::Device::open(backend, options),
         {.exact = exact, .cache = {no_cache ? "" : kiln::default_cache_folder()}});
    return 0;
  } catch (const Error& error) {
    return report(error);
  } catch (const std::bad_alloc&) {
    return report(
        {ErrorCode::out_of_memory, "there is not enough memory", "use less data, or a larger machine."});
  }
}

void show(const std::string& text) {
  if (std::cout << text << std::flush) return;
  throw Error(ErrorCode::io, "cannot write to standard output", "make room, or send it somewhere else.");
}

void check_output(const std::string& path) {
  namespace fs = std::filesystem;
  std::error_code unknown;
  if (fs::is_directory(path, unknown))
    throw Error(ErrorCode::io, fmt::format("`{}` is a folder", path), "name a file in it.");
  if (!fs::is_directory((fs::path(".") / path).parent_path(), unknown))
    throw Error(ErrorCode::io, fmt::format("the folder of `{}` does not exist", path), "make it first.");
}

double time_ms(const std::function<void()>& work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start).count();
}

double median(std::vector<double> values) {
  std::ranges::sort(values);
  return values.empty() ? 0 : values[values.size() / 2];
}
