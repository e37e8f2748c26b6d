#pragma once

// What the two programs share: their flags, and how an error ends them.

#include <functional>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include <kiln/device.h>

struct Flag {
  std::string name;  ///< "--tokens", or "FOLDER" for a word that stands alone.
  std::variant<std::string*, int*, float*, bool*> value;  ///< It holds the default.
  std::string help;
  double least = 0;  ///< Of a number.
  bool required = false;
};

struct Command {
  std::string name;
  std::string summary;
  std::vector<Flag> flags;
};

/// Reads the flags, with those that choose a device and how to compile, and runs `body`. Reports an error,
/// and returns the exit status that kiln's own tools give it.
int run_command(const Command& command, std::span<char*> words,
                const std::function<void(const kiln::Device&, const kiln::CompileOptions&)>& body);

/// Writes to standard output at once. Throws if that fails.
void show(const std::string& text);

/// Throws unless `path` is empty, or could be a new file, so that the work is not done in vain.
void check_output(const std::string& path);

/// The milliseconds that `work` takes.
double time_ms(const std::function<void()>& work);
double median(std::vector<double> values);
