#include "tools/cli/reports.h"

#include <fmt/core.h>

namespace kiln::cli {

namespace {

std::string number(double value) { return to_json(Scalar(value)); }

void add_place(JsonObject& object, const Location& location) {
  object.add_string("file", location.file).add("line", std::to_string(location.line));
}

}  // namespace

std::vector<Option> report_options() {
  return {{"--memory-report", "",
           "Show how a GPU's warps would make each access: sectors, bank conflicts and active lanes."},
          {"--joined", "",
           "Have it count the code compiled for --target (default cuda), which joins neighbouring accesses."},
          {"--sample", "N", "Have it run only N workgroups of each kernel. There are then no outputs."},
          {"--profile", "", "Time each step by the device's clock. The default back end becomes the CPU."},
          {"--trace", "FILE", "Also write the profile as a trace, which Perfetto opens."},
          {"--line-info", "", "Keep names and source lines in the code, for debuggers and profilers."}};
}

void check_report_options(const CommandLine& line) {
  for (const auto& [option, report] : {std::pair("--joined", "--memory-report"),
                                       {"--sample", "--memory-report"},
                                       {"--trace", "--profile"}}) {
    if (line.has(option) && !line.has(report))
      usage_error(fmt::format("`{}` is for `{}`", option, report),
                  fmt::format("add `{}`, or leave it out.", report));
  }
  for (const char* option : {"-o", "--expect", "--bench", "--profile", "--tune"}) {
    if (line.has("--sample") && line.has(option))
      usage_error(fmt::format("`{}` needs a whole run, and `--sample` makes a part of one", option),
                  "give one of them.");
  }
  if (line.has("--profile") && line.value("--backend") == "reference")
    usage_error("`--profile` times a device, and the reference is none",
                "give `--backend cpu`, `vulkan`, `cuda` or `all`.");
  if (line.has("--trace") && line.value("--backend") == "all")
    usage_error("a trace is of one device", "give `--backend cpu`, `vulkan` or `cuda`.");
}

MemoryReport report_memory(const CommandLine& line, const Request& request, const Backend& backend,
                           const EvaluateOptions& reference) {
  const Target own = backend.target().has(Target::Feature::simt) ? backend.target() : Target::cuda();
  const Call call = request.call(own);
  MemoryReportOptions options{.sample = line.integer("--sample", 1, UINT32_MAX).value_or(0)};
  if (line.has("--joined")) options.joined_for = request.target_for(own);
  MemoryReport report;
  attend({.threads = reference.threads, .max_steps = reference.max_steps, .print = [](std::string_view) {}},
         [&](const EvaluateOptions& attended) {
           options.reference = attended;
           report = memory_report(call.program, call.arguments, options);
         });
  return report;
}

void add_memory_report(JsonObject& object, const MemoryReport& report) {
  std::vector<std::string> accesses;
  for (const MemoryAccess& access : report.accesses) {
    JsonObject item;
    add_place(item.add_string("kernel", access.kernel), access.location);
    item.add("column", std::to_string(access.location.column))
        .add_string("array", access.array)
        .add_string("kind", access.kind);
    if (access.sectors_per_request) item.add("sectors_per_request", number(*access.sectors_per_request));
    if (access.bank_conflict_ways) item.add("bank_conflict_ways", number(*access.bank_conflict_ways));
    item.add("active_lanes", number(access.active_lanes)).add("requests", number(access.requests));
    item.add("bytes", number(access.bytes)).add("wasted", number(access.wasted));
    if (!access.fix.empty()) item.add_string("fix", access.fix);
    accesses.push_back(item.text());
  }
  JsonObject totals;
  totals.add("buffer_bytes", number(report.buffer_bytes)).add("sector_bytes", number(report.sector_bytes));
  totals.add("shared_bytes", number(report.shared_bytes)).add("flops", number(report.flops));
  object.add("accesses", json_array(accesses)).add("totals", totals.text());
}

std::string to_json(const Profile& profile) {
  double total = 0;
  for (const ProfileStep& step : profile.steps()) total += step.ms;
  std::vector<std::string> steps;
  for (const ProfileStep& step : profile.steps()) {
    JsonObject item;
    item.add_string("kernel", step.kernel)
        .add("ms", number(step.ms))
        .add("share", number(total > 0 ? step.ms / total : 0));
    add_place(item.add("count", std::to_string(step.count)).add("ops", json_strings(step.ops)),
              step.location);
    item.add("bytes", number(step.bytes));
    if (step.flops) item.add("flops", number(*step.flops));
    steps.push_back(item.text());
  }
  return json_array(steps);
}

}  // namespace kiln::cli
