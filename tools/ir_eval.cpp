// ir-eval: runs a program.

#include <filesystem>
#include <limits>

#include <fmt/core.h>
#include <kiln/files.h>

#include "ir/runtime/layout.h"
#include "ir/support/file.h"
#include "tools/cli/agreement.h"
#include "tools/cli/command_line.h"
#include "tools/cli/interrupt.h"
#include "tools/cli/json.h"
#include "tools/cli/reports.h"
#include "tools/cli/request.h"
#include "tools/cli/running.h"
#include "tools/cli/text.h"
#include "tools/cli/tuner.h"
#include "tools/cli/verdict.h"

namespace kiln::cli {

namespace {

constexpr const char* synopsis = R"(Usage: ir-eval PROGRAM [NAME=VALUE ...] [options]

Runs a program, and prints or saves its outputs.

PROGRAM is a .kir file, - for standard input, or an op from `ir-ops list`.
NAME is a buffer, param, const, type name or op attribute.
VALUE is a number, true or false, a word, a nested list ([[1,2],[3,nan]], or f16:[1,2] to give it a
type), a .npy file, or FILE.safetensors:KEY. A file's type must be the buffer's.
)";

constexpr const char* footer = R"(Examples:
  ir-eval ln_scale_backward input=[1,2,3,4] scale=[0.5,2,1,0.1] grad_out=[1,1,1,1]
  ir-eval my_kernel.kir x=x.npy eps=1e-6 --backend cpu -o out.safetensors
  ir-eval conv2d_backward --inputs layer.safetensors padding=1 stride=[2,1] --backend all
  ir-eval matmul lhs=f32[512,512] rhs=f32[512,512] --tune tuning.json
  ir-eval transpose.kir x=f32[4096,4096] --memory-report --sample 64

Exit status: 0 done; 1 the program has a fault, or results disagree; 2 bad usage, program or input;
3 the back end is absent or cannot run this program; 4 a bug in kiln.
)";

Usage usage() {
  return {
      "ir-eval", synopsis,
      concat(
          {backend_options(
               "Default: reference, which looks for every fault. `all` runs each that is present, "
               "and holds it against the reference."),
           request_options(),
           {{"-o", "PATH",
             "Write the outputs, whole or not at all, to FILE.safetensors, to DIR/ as a .npy each, or to "
             "FILE.npy if there is one."},
            {"--json", "", "Print one JSON object: the result or the error."},
            {"--expect", "FILE",
             "Compare the outputs with the tensors of their names in a safetensors file."}},
           tolerance_options(),
           tuner_options(),
           report_options(),
           compiler_options(),
           {{"--bench", "", "Warm up, then report the median of many runs on buffers already on the device."},
            {"--fix", "PARAM",
             "Compile a param's value in as a constant; `all` for every one. May be repeated."},
            {"--unchecked", "", "Compile without bounds checks and asserts."},
            {"--max-steps", "N",
             "Loop trips that the reference allows an invocation. Default: 10000000. With it, the reference "
             "also runs ahead of a device, to count."},
            {"--trap-nan", "",
             "Stop the reference where a NaN or infinity is first made from finite values."},
            {"--keep", "SCRATCH", "Have the reference return this scratch buffer too. May be repeated."}}}),
      footer};
}

/// Where `-o` puts the outputs.
class Destination {
 public:
  explicit Destination(std::string path) : path_(std::move(path)) {
    std::error_code ignored;
    is_folder_ = path_.ends_with('/') || std::filesystem::is_directory(path_, ignored);
    if (is_folder_ || path_.ends_with(".safetensors") || path_.ends_with(".npy")) return;
    usage_error(fmt::format("`-o {}` names no format", path_),
                "end it in `.safetensors`, or in `/` for a folder of .npy files.");
  }

  void write(const TensorMap& outputs) const {
    const InterruptsDeferred deferred;  // Or a folder could be left with some files old and some new.
    if (is_folder_) return write_npy_folder(path_, outputs);
    if (path_.ends_with(".safetensors")) return write_safetensors(path_, outputs);
    if (outputs.size() == 1) return write_npy(path_, outputs.begin()->second);
    usage_error(fmt::format("a .npy file holds one tensor, but there are {} outputs", outputs.size()),
                "write FILE.safetensors, or DIR/ for a .npy file each.");
  }

 private:
  std::string path_;
  bool is_folder_ = false;
};

std::string backend_name(const CommandLine& line) {
  if (line.has("--tune-seconds") && !line.has("--tune"))
    usage_error("`--tune-seconds` is for `--tune`", "add `--tune FILE`, or leave it out.");
  if (!line.has("--tune")) return line.value("--backend", line.has("--profile") ? "cpu" : "reference");
  if (line.has("--tuning"))
    usage_error("`--tune` and `--tuning` are both given", "give `--tune` alone: the run uses what it finds.");
  std::string name = line.value("--backend", "cpu");
  if (name == "reference" || name == "all")
    usage_error("`--tune` times one device", "give `--backend cpu`, `vulkan` or `cuda`.");
  return name;
}

RunOptions run_options(const CommandLine& line) {
  check_report_options(line);
  const std::string backend = backend_name(line);
  for (const char* option : {"--trap-nan", "--keep"}) {
    if (!line.has(option) || backend == "reference" || backend == "all") continue;
    usage_error(fmt::format("only the reference has `{}`", option),
                "leave it out, or use `--backend reference` or `--backend all`.");
  }
  RunOptions options{.unchecked = line.has("--unchecked"),
                     .fix = line.values("--fix"),
                     .bench = line.has("--bench"),
                     .profile = line.has("--profile"),
                     .line_info = line.has("--line-info"),
                     .exact = line.has("--exact") || line.has("--invariant"),
                     .cache = cache_options(line)};
  EvaluateOptions& reference = options.reference;
  reference.threads = thread_count(line);
  reference.max_steps =
      line.integer("--max-steps", 0, std::numeric_limits<std::uint64_t>::max()).value_or(reference.max_steps);
  reference.trap_nan = line.has("--trap-nan");
  reference.keep = line.values("--keep");
  return options;
}

template <class T>
std::optional<T> from_option(const CommandLine& line, const std::string& option) {
  return line.has(option) ? std::optional<T>(line.value(option)) : std::nullopt;
}

class Evaluation {
 public:
  explicit Evaluation(const CommandLine& line)
      : line_(line),
        options_(run_options(line)),
        tolerance_(line),
        destination_(from_option<Destination>(line, "-o")),
        expectation_(from_option<Expectation>(line, "--expect")),
        request_(line) {}

  int run_and_report() {
    // The first back end gives the outputs, and its failure ends the run. Any others are held against it.
    const std::vector<Backend> backends = open_backends(backend_name(line_), line_);
    if (line_.has("--memory-report"))
      memory_ = report_memory(line_, request_, backends[0], options_.reference);
    if (memory_ && line_.has("--sample")) {
      JsonObject result;
      add_memory_report(result, *memory_);
      print(line_.has("--json") ? result.document() : memory_->text);
      return 0;
    }
    std::optional<ir::OutputFile> trace;
    if (line_.has("--trace")) trace.emplace(line_.value("--trace"));
    if (line_.has("--tune")) tuned_ = tune(line_, request_, backends[0], options_);
    verdicts_.push_back({.backend = backends[0].name});
    run_on(backends[0], false, verdicts_[0]);
    for (const Backend& backend : std::span(backends).subspan(1)) {
      verdicts_.push_back(attempt(backend, [&](Verdict& verdict) { run_on(backend, true, verdict); }));
    }
    if (destination_ && gravest_error(verdicts_) == nullptr) destination_->write(outputs());
    if (trace) {
      trace->write(verdicts_[0].outcome->profile->to_trace());
      trace->commit();
    }
    print(line_.has("--json") ? as_json() : as_text());
    return report_errors(verdicts_);
  }

 private:
  const TensorMap& outputs() const { return verdicts_[0].outcome->outputs; }

  void run_on(const Backend& backend, bool against_reference, Verdict& verdict) {
    const Stopwatch building;
    const Call call = request_.call(backend.target());
    const double build_ms = building.ms();
    if (!against_reference) first_program_ = call.program;
    if (backend.device && !against_reference && line_.has("--max-steps")) count_steps(call);
    Outcome& outcome = verdict.outcome.emplace(run(backend, call, options_));
    outcome.compile_ms += build_ms;
    std::vector<std::string> details;
    if (against_reference) {
      details.push_back(hold_against_reference(*backend.device, call.program, outcome.outputs,
                                               reference_for(call), tolerance_, options_.exact));
    }
    if (expectation_) details.push_back(expectation_->hold(outcome.outputs, tolerance_));
    details.push_back(format_timing(backend, outcome));
    verdict.detail = join(details, "; ");
  }

  /// Compiled code does not count, so the reference does so ahead of it. Other faults are the device's to
  /// find.
  void count_steps(const Call& call) const try {
    evaluate_attended(call, options_.reference);
  } catch (const Error& error) {
    if (error.code() == ErrorCode::step_limit || error.code() == ErrorCode::interrupted) throw;
  }

  /// What the reference makes of the very program that a device ran.
  TensorMap reference_for(const Call& call) const {
    if (call.program.to_text() == first_program_->to_text()) return outputs();
    return evaluate_attended(
        call, {.threads = options_.reference.threads, .max_steps = options_.reference.max_steps});
  }

  std::string as_json() const {
    JsonObject result;
    if (const Error* error = gravest_error(verdicts_)) {
      result.add("error", to_json(error->diagnostic()));
    } else {
      JsonObject tensors;
      for (const auto& [name, tensor] : outputs()) tensors.add(name, to_json(tensor, !destination_));
      add_timing(result.add("outputs", tensors.text()), *verdicts_[0].outcome);
    }
    if (memory_) add_memory_report(result, *memory_);
    if (line_.has("--tune")) {
      std::vector<std::string> entries;
      for (const Tuned& each : tuned_) {
        JsonObject entry;
        entry.add_string("problem", each.problem).add_string("config", each.best.config);
        entry.add("ms", to_json(Scalar(each.best.ms)))
            .add("untuned_ms", to_json(Scalar(each.best.untuned_ms)));
        entries.push_back(entry.add("tried", std::to_string(each.tried))
                              .add("candidates", std::to_string(each.offered))
                              .text());
      }
      result.add("tuned", json_array(entries));
    }
    return result.add("backends", to_json(verdicts_)).document();
  }

  std::string as_text() const {
    std::string text;
    for (const auto& [name, tensor] : outputs()) {
      text += fmt::format("{}: {}", name, ir::format_type(tensor.dtype(), tensor.shape()));
      const std::string elements = destination_ ? "" : format_elements(tensor);
      if (!elements.empty()) text += (elements.find('\n') == std::string::npos ? " = " : " =\n  ") + elements;
      text += "\n";
    }
    const bool has_more_to_say = verdicts_.size() > 1 || options_.bench || expectation_;
    if (has_more_to_say) text += format_verdicts(verdicts_);
    if (memory_) text += "\n" + memory_->text;
    for (const Verdict& verdict : verdicts_) {
      if (verdict.outcome && verdict.outcome->profile)
        text += fmt::format("\nOn {}:\n{}", verdict.backend, verdict.outcome->profile->to_text());
    }
    return text;
  }

  const CommandLine& line_;
  RunOptions options_;
  ToleranceFlags tolerance_;
  std::optional<Destination> destination_;
  std::optional<Expectation> expectation_;
  Request request_;
  std::vector<Tuned> tuned_;
  std::optional<MemoryReport> memory_;
  std::optional<Program> first_program_;
  std::vector<Verdict> verdicts_;
};

}  // namespace

}  // namespace kiln::cli

int main(int argc, char** argv) {
  using namespace kiln::cli;
  return run_tool(usage(), {argv, argv + argc},
                  [](const CommandLine& line) { return Evaluation(line).run_and_report(); });
}
