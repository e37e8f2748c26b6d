// A program's choices are tuned one at a time, each with those before it at their best. A machine's speed
// drifts, so a candidate is never timed alone: its runs alternate with those of the best so far, and only the
// ratio counts. The fastest of many noisy ratios flatters itself, so the leaders are then timed again.

#include "tools/cli/tuner.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <set>
#include <tuple>

#include <fmt/core.h>

#include "tools/cli/interrupt.h"
#include "tools/cli/text.h"
#include "tools/cli/tuning_inputs.h"

namespace kiln::cli {

namespace {

using detail::TuningTable;

constexpr double default_seconds = 60;

/// The time of `challenger` over that of `holder`.
double race(const DeviceRun& challenger, const DeviceRun& holder, double budget_ms) {
  constexpr std::size_t min_turns = 3, max_turns = 500;
  constexpr double hopeless = 3, tick_ms = 1e-6;
  std::vector<double> ratios;
  const Stopwatch clock;
  do {
    // The first run of two brings a program's own memory back into the cache.
    const auto time = [&](const DeviceRun& run) {
      return std::max(std::min(run.again(), run.again()), tick_ms);
    };
    ratios.push_back(time(challenger) / time(holder));
  } while (clock.ms() < budget_ms
               ? ratios.size() < max_turns
               : ratios.size() < min_turns && ratios.back() < hopeless && clock.ms() < 20 * budget_ms);
  return median(ratios);
}

class Tuner {
 public:
  Tuner(const CommandLine& line, Request& request, const Backend& backend, const RunOptions& options)
      : request_(request),
        backend_(backend),
        options_{.reference = options.reference,
                 .fix = options.fix,
                 .exact = options.exact,
                 .cache = options.cache},
        tolerance_(line),
        target_(request.target_for(backend.target()).to_string()),
        limit_ms_(1000 * line.number("--tune-seconds").value_or(default_seconds)),
        untuned_(build(found_)),
        best_(untuned_) {}

  std::vector<Tuned> run() {
    std::set<std::string> done;
    // One choice may bring others, as a convolution's method does.
    while (true) {
      std::map<std::string, std::vector<std::string>> open;
      TuningTable watched = found_;
      watched.observer = [&](const std::string& problem, const std::vector<std::string>& configs, bool) {
        if (!done.contains(problem) && (configs.size() > 1 || request_.op() == nullptr))
          open.emplace(problem, configs);
      };
      request_.call(backend_.target(), watched);
      if (open.empty() || is_interrupted() || (!done.empty() && clock_.ms() > limit_ms_)) break;
      const auto& [problem, configs] =
          *std::ranges::min_element(open, {}, [](const auto& each) { return each.second.size(); });
      done.insert(problem);
      tune_one(problem, configs,
               clock_.ms() + 0.8 * (limit_ms_ - clock_.ms()) / static_cast<double>(open.size()));
    }
    return results_;
  }

 private:
  DeviceRun build(const TuningTable& table) const {
    return {*backend_.device, request_.call(backend_.target(), table), options_};
  }

  TuningTable with(const std::string& problem, const std::string& config) const {
    TuningTable table = found_;
    table.entries[{target_, problem}] = {config};
    return table;
  }

  void tune_one(const std::string& problem, std::vector<std::string> configs, double deadline_ms) {
    constexpr std::size_t finalists = 3;
    constexpr double worthwhile = 0.98;
    Tuned tuned{problem, {}, 0, configs.size()};
    double best_ratio = HUGE_VAL;
    // An op's first candidate is what has just run. A kernel's own values need not be listed.
    if (request_.op() != nullptr) {
      tuned = {problem, {configs.front()}, 1, configs.size()};
      configs.erase(configs.begin());
      best_ratio = worthwhile;
    }
    // What an earlier tuning found gets its turn, however short the time.
    const auto& earlier = request_.tuning().entries;
    if (const auto entry = earlier.find({target_, problem}); entry != earlier.end())
      std::partition(configs.begin(), configs.end(),
                     [&](const std::string& config) { return config == entry->second.config; });

    print_aside(fmt::format("tuning {}: {} candidates\n", problem, tuned.offered));
    std::multimap<double, std::string> ranking;
    for (const std::string& config : configs) {
      if (is_interrupted() || (&config != configs.data() && clock_.ms() > deadline_ms)) break;
      attempt(fmt::format("[{}/{}]", ++tuned.tried, tuned.offered), config, [&] {
        return ranking.emplace(race(checked(build(with(problem, config))), best_, 40), config)->first;
      });
    }
    std::optional<DeviceRun> winner;
    std::size_t confirmed = 0;
    for (const auto& [first_ratio, config] : ranking) {
      if (first_ratio > best_ratio || confirmed == finalists ||
          (winner && (is_interrupted() || clock_.ms() > limit_ms_)))
        break;
      attempt("[again]", config, [&, &config = config] {
        if (request_.op() == nullptr) look_for_faults(with(problem, config));
        const DeviceRun run = checked(build(with(problem, config)));
        const double ratio = race(run, best_, 200);
        ++confirmed;
        if (ratio < best_ratio)
          std::tie(best_ratio, tuned.best.config, winner) = std::tie(ratio, config, run);
        return ratio;
      });
    }
    if (tuned.best.config.empty()) {
      throw_if_interrupted();
      throw Error(ErrorCode::mismatch,
                  "none of the listed values that were tried gives the program's results",
                  "see why each was rejected, above, and list others.");
    }
    if (winner) best_ = *winner;
    tuned.best.untuned_ms = median({untuned_.again(), untuned_.again(), untuned_.again()});
    if (winner) ratio_ *= best_ratio;
    tuned.best.ms = tuned.best.untuned_ms * ratio_;
    found_.entries[{target_, problem}] = tuned.best;
    results_.push_back(tuned);
  }

  /// `trial` returns a ratio of times. An error from it only rejects the candidate.
  void attempt(const std::string& label, const std::string& config,
               const std::function<double()>& trial) const {
    std::string verdict;
    try {
      verdict = fmt::format("{:.2f} of the time", trial());
    } catch (const Error& error) {
      if (error.code() == ErrorCode::internal) throw;
      verdict = fmt::format("rejected: {}: {}", name_of(error.code()), error.diagnostic().message);
    }
    print_aside(fmt::format("  {:.0f} s {} {}: {}\n", clock_.ms() / 1000, label, config, verdict));
  }

  /// Throws unless it gives the untuned program's results, as far as sums in another order can.
  DeviceRun checked(DeviceRun run) const {
    for (const auto& [name, expected] : untuned_.first.outputs) {
      Tolerance tolerance = tolerance_.for_type(expected.dtype());
      tolerance.of_largest = tolerance_.mtol.value_or(1e-4);
      if (const auto difference = compare(run.first.outputs, {{name, expected}}, tolerance))
        throw Error(ErrorCode::mismatch, difference->message, "leave this candidate out.");
    }
    run.first.outputs = {};
    return run;
  }

  /// A race may leave no trace in a device's results.
  void look_for_faults(const TuningTable& table) const {
    struct OutOfTime {};
    const double deadline_ms = clock_.ms() + std::max((limit_ms_ - clock_.ms()) / 3, 1000.0);
    const Call call = request_.call(backend_.target(), table);
    EvaluateOptions options = {.threads = options_.reference.threads,
                               .max_steps = options_.reference.max_steps};
    options.print = [](std::string_view) {};
    options.progress = [&](const EvaluateProgress&) {
      throw_if_interrupted();
      if (clock_.ms() > deadline_ms) throw OutOfTime();
    };
    try {
      evaluate(call.program, call.arguments, options);
    } catch (const OutOfTime&) {
      print_aside("  the reference ran out of time on the next, and had found no fault by then\n");
    }
  }

  const Stopwatch clock_;
  Request& request_;
  const Backend& backend_;
  RunOptions options_;  // With the checks on, since a candidate may stray.
  ToleranceFlags tolerance_;
  std::string target_;
  double limit_ms_;
  TuningTable found_;
  DeviceRun untuned_;
  DeviceRun best_;
  double ratio_ = 1;  // Of the times of those two.
  std::vector<Tuned> results_;
};

}  // namespace

std::vector<Option> tuner_options() {
  return {{"--tune", "FILE",
           "First time an op's tilings, or the values listed for a kernel's consts (tile=[8,16,32]), and add "
           "the best to "
           "FILE. An input may be just a type. The default back end is then cpu."},
          {"--tune-seconds", "N", "Try no further candidate after this long. Default: 60."}};
}

std::vector<Tuned> tune(const CommandLine& line, Request& request, const Backend& backend,
                        const RunOptions& options) {
  Tuner tuner(line, request, backend, options);
  const InterruptsDeferred deferred;
  std::vector<Tuned> results = tuner.run();
  if (results.empty() && !is_interrupted()) print_aside("this op has only one tiling for these inputs\n");
  // Another tuner may have added to the file meanwhile.
  TuningTable& table = request.tuning() = tuning_to_extend(line.value("--tune"));
  for (const Tuned& each : results) {
    table.entries[{request.target_for(backend.target()).to_string(), each.problem}] = each.best;
    print_aside(fmt::format("best for {}: {}, {} ms where untuned takes {} ({} of {} tried)\n", each.problem,
                            each.best.config, format_ms(each.best.ms), format_ms(each.best.untuned_ms),
                            each.tried, each.offered));
  }
  table.write(line.value("--tune"));
  throw_if_interrupted();
  return results;
}

}  // namespace kiln::cli
