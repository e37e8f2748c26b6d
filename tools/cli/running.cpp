#include "tools/cli/running.h"

#include <algorithm>

#include <fmt/core.h>

#include "ir/runtime/staging.h"
#include "tools/cli/fixing.h"
#include "tools/cli/interrupt.h"
#include "tools/cli/progress_line.h"
#include "tools/cli/text.h"

namespace kiln::cli {

namespace {

/// Replaces the outcome's time by the median of warm runs. `timed_run` runs once, and returns its time.
void benchmark(Outcome& outcome, const std::function<double()>& timed_run) {
  constexpr double warm_up_ms = 100;
  constexpr double measure_ms = 500;
  constexpr std::size_t min_runs = 5;
  constexpr std::size_t max_runs = 10'000;
  // The run that gave the outputs counts toward the warm-up.
  for (const Stopwatch clock; outcome.run_ms + clock.ms() < warm_up_ms;) timed_run();
  std::vector<double> times;
  const Stopwatch clock;
  while (times.size() < min_runs || (times.size() < max_runs && clock.ms() < measure_ms)) {
    times.push_back(timed_run());
  }
  outcome.run_ms = median(times);
  outcome.runs = times.size();
}

Outcome run_on_reference(const Call& call, const RunOptions& options) {
  const Stopwatch first;
  Outcome outcome{evaluate_attended(call, options.reference)};
  outcome.run_ms = first.ms();
  if (!options.bench) return outcome;
  EvaluateOptions quiet = options.reference;
  quiet.print = [](std::string_view) {};
  benchmark(outcome, [&] {
    const Stopwatch clock;
    evaluate_attended(call, quiet);
    return clock.ms();
  });
  return outcome;
}

Outcome run_on_device(const Device& device, const Call& call, const RunOptions& options) {
  DeviceRun run(device, call, options);
  if (options.bench) benchmark(run.first, [&] { return run.again(); });
  if (options.profile) run.first.profile = run.profile();
  return run.first;
}

}  // namespace

DeviceRun::DeviceRun(const Device& device, const Call& call, const RunOptions& options) {
  const ir::Module& module = ir::module_of(call.program);
  ir::bind_inputs(module, call.arguments);  // Refuses what the reference would, before a compile is spent.
  const CompileOptions compile_options{.fixed = params_named(module, call.arguments, options.fix),
                                       .unchecked = options.unchecked,
                                       .line_info = options.line_info,
                                       .exact = options.exact,
                                       .cache = options.cache};
  const Stopwatch compiling;
  const Executable executable = device.compile(call.program, compile_options);
  first.compile_ms = compiling.ms();

  Arguments resident = call.arguments;
  for (auto& [name, value] : resident) {
    Tensor* tensor = std::get_if<Tensor>(&value);
    if (tensor == nullptr) continue;
    const Tensor given = *tensor;
    const bool is_written = module.find(name)->symbol->access != BufferAccess::read;
    if (is_written || given.device() != device.name()) *tensor = device.upload(given);
    if (is_written) written_.emplace_back(*tensor, given);
  }
  first.run_ms = launch_.emplace(executable.bind(resident)).time_ms();
  for (const auto& [name, tensor] : launch_->outputs()) first.outputs.set(name, tensor.to_host());
}

double DeviceRun::again() const {
  for (const auto& [on_device, given] : written_) on_device.copy_from(given);
  return launch_->time_ms();
}

Profile DeviceRun::profile() const {
  constexpr double measure_ms = 300;
  constexpr double max_runs = 100;
  const double runs = std::clamp(measure_ms / again(), 1.0, max_runs);
  for (const auto& [on_device, given] : written_) on_device.copy_from(given);
  return launch_->profile(written_.empty() ? static_cast<int>(runs) : 1);
}

double median(std::vector<double> values) {
  std::ranges::sort(values);
  return (values[(values.size() - 1) / 2] + values[values.size() / 2]) / 2;
}

std::vector<std::string> device_names() { return {"cpu", "vulkan", "cuda"}; }

std::vector<Option> backend_options(const std::string& backend_help) {
  std::vector<std::string> choices = device_names();
  choices.insert(choices.begin(), "reference");
  choices.emplace_back("all");
  return {
      {"--backend", "BACKEND", backend_help, choices},
      {"--device", "DEVICE",
       "For Vulkan and CUDA: a number from `ir-ops devices`, or part of a name. Default: the first."},
      {"--cpu", "NAME",
       "For the CPU: the processor to tile and compile for, such as x86-64-v3 for AVX2. Default: this one."},
      {"--threads", "N", "Threads for the CPU and the reference. Default: every core."}};
}

std::vector<Option> compiler_options() {
  return {{"--exact", "", "Keep the reference's bits, by not using matrix units."},
          {"--no-cache", "", "Neither read nor write the cache of compiled code."}};
}

CacheOptions cache_options(const CommandLine& line) {
  return {line.has("--no-cache") ? "" : default_cache_folder()};
}

int thread_count(const CommandLine& line) {
  constexpr std::uint64_t max_threads = 1024;
  return static_cast<int>(line.integer("--threads", 1, max_threads).value_or(0));
}

DeviceOptions device_options(const std::string& name, const CommandLine& line) {
  if (name == "cpu") return {.threads = thread_count(line), .cpu = line.value("--cpu")};
  return {.device = line.value("--device")};
}

Backend try_open(const std::string& name, const DeviceOptions& options) {
  try {
    return {name, Device::open(name, options)};
  } catch (const Error& error) {
    return {name, std::nullopt, error};
  }
}

std::vector<Backend> open_backends(const std::string& choice, const CommandLine& line) {
  if (line.has("--cpu") && choice != "cpu" && choice != "all")
    usage_error("`--cpu` is for the CPU back end", "leave it out, or add `--backend cpu`.");
  if (line.has("--device") && (choice == "cpu" || choice == "reference"))
    usage_error("`--device` is for Vulkan and CUDA",
                "leave it out, or add `--backend vulkan` or `--backend cuda`.");
  if (choice == "reference") return {{choice}};
  if (choice != "all") return {{choice, Device::open(choice, device_options(choice, line))}};
  std::vector<Backend> backends = {{"reference"}};
  for (const std::string& name : device_names())
    backends.push_back(try_open(name, device_options(name, line)));
  const auto is_open_gpu = [](const Backend& backend) { return backend.device && backend.name != "cpu"; };
  if (line.has("--device") && std::ranges::none_of(backends, is_open_gpu)) {
    throw Error(ErrorCode::unavailable, fmt::format("no back end has a device `{}`", line.value("--device")),
                "give a number or part of a name from `ir-ops devices`.");
  }
  return backends;
}

void attend(EvaluateOptions options, const std::function<void(const EvaluateOptions&)>& run) {
  const InterruptsDeferred deferred;
  ProgressLine line;
  options.progress = [&](const EvaluateProgress& progress) {
    throw_if_interrupted();
    line.show(progress);
  };
  if (!options.print) {
    options.print = [&](std::string_view text) {
      line.erase();
      print_aside(std::string(text) + "\n");
    };
  }
  run(options);
  throw_if_interrupted();
}

TensorMap evaluate_attended(const Call& call, EvaluateOptions options) {
  TensorMap outputs;
  attend(std::move(options), [&](const EvaluateOptions& attended) {
    outputs = evaluate(call.program, call.arguments, attended);
  });
  return outputs;
}

Outcome run(const Backend& backend, const Call& call, const RunOptions& options) {
  if (backend.trouble) throw Error(*backend.trouble);
  return backend.device ? run_on_device(*backend.device, call, options) : run_on_reference(call, options);
}

std::string format_timing(const Backend& backend, const Outcome& outcome) {
  std::string text = backend.device ? fmt::format("compiled in {} ms, ", format_ms(outcome.compile_ms)) : "";
  text += fmt::format("ran in {} ms", format_ms(outcome.run_ms));
  return outcome.runs == 1 ? text : fmt::format("{} (median of {})", text, outcome.runs);
}

}  // namespace kiln::cli
