#pragma once

// Running a program on one back end, and timing it.

#include <chrono>
#include <cstddef>
#include <optional>
#include <string>
#include <vector>

#include <kiln/device.h>
#include <kiln/evaluate.h>

#include "tools/cli/command_line.h"
#include "tools/cli/request.h"

namespace kiln::cli {

/// The back ends that compile, as `Device::open` names them.
std::vector<std::string> device_names();
/// `--backend`, whose choices are those, "reference" and "all"; `--device`, `--cpu` and `--threads`.
std::vector<Option> backend_options(const std::string& backend_help);
/// `--exact` and `--no-cache`.
std::vector<Option> compiler_options();
CacheOptions cache_options(const CommandLine& line);
/// The value of `--threads`, or 0.
int thread_count(const CommandLine& line);

/// The reference, or a device that is present or not.
struct Backend {
  std::string name;
  std::optional<Device> device = {};
  std::optional<Error> trouble = {};  ///< Why it did not open.

  bool is_absent() const { return trouble && trouble->code() == ErrorCode::unavailable; }
  Target target() const { return device ? device->target() : Target::cpu(); }
  /// The target of this name, which is the device's own if that is of the same kind.
  Target target(const std::string& kind) const { return kind == name ? target() : Target::named(kind); }
};

/// The one back end that `choice` names, which must be present; or for "all", the reference and every device.
std::vector<Backend> open_backends(const std::string& choice, const CommandLine& line);
/// One that does not open is returned with its trouble.
Backend try_open(const std::string& name, const DeviceOptions& options);
/// Those of the command line's options that concern this back end.
DeviceOptions device_options(const std::string& name, const CommandLine& line);

class Stopwatch {
 public:
  double ms() const { return std::chrono::duration<double, std::milli>(Clock::now() - start_).count(); }

 private:
  using Clock = std::chrono::steady_clock;
  Clock::time_point start_ = Clock::now();
};

struct RunOptions {
  EvaluateOptions reference = {};
  bool unchecked = false;
  std::vector<std::string> fix = {};  ///< Params to compile in.
  bool bench = false;
  bool profile = false;
  bool line_info = false;
  bool exact = false;
  CacheOptions cache = {};
};

struct Outcome {
  TensorMap outputs;  ///< Of the first run, on the host.
  double compile_ms = 0;
  double run_ms = 0;  ///< The median, if there were several runs.
  std::size_t runs = 1;
  std::optional<Profile> profile = {};
};

/// A call that has been compiled for a device and run once, and can be timed again.
class DeviceRun {
 public:
  DeviceRun(const Device& device, const Call& call, const RunOptions& options);

  /// Runs it on the inputs as they were given, and returns the milliseconds.
  double again() const;
  /// Of warm runs, where the inputs allow more than one.
  Profile profile() const;

  Outcome first;

 private:
  std::optional<Launch> launch_;
  std::vector<std::pair<Tensor, Tensor>> written_;  // On the device, and as given.
};

double median(std::vector<double> values);

/// Calls `run` with `options`, made to show progress on a terminal and to throw `interrupted` after a Ctrl-C.
void attend(EvaluateOptions options, const std::function<void(const EvaluateOptions&)>& run);
/// Runs on the reference, so attended.
TensorMap evaluate_attended(const Call& call, EvaluateOptions options);

Outcome run(const Backend& backend, const Call& call, const RunOptions& options);

/// "compiled in 21.4 ms, ran in 0.0120 ms (median of 1000)"
std::string format_timing(const Backend& backend, const Outcome& outcome);

}  // namespace kiln::cli
