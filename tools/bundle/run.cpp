// The GPU bundle's runner. It lies beside the folders of cases, and links no compiler.

#include <algorithm>
#include <chrono>

#include <fmt/core.h>

#include "backends/mlir/out_of_memory.h"
#include "tools/bundle/case.h"
#include "tools/bundle/workers.h"
#include "tools/cli/command_line.h"
#include "tools/cli/json.h"
#include "tools/cli/text.h"

namespace kiln::bundle {

namespace {

namespace fs = std::filesystem;

/// With the last case of each back end, and its patience, that is within ten minutes.
constexpr unsigned default_seconds = 530;
constexpr std::array status_names = {"passed", "failed", "unsupported", "not run"};

cli::Usage usage() {
  return {
      "run",
      "Usage: run [WORD ...] [options]\n\n"
      "Runs kiln's GPU tests and benchmarks; with words, only the cases whose folder has one in its name.\n",
      {{"--backend", "BACKEND", "Default: each that is present.", {"cuda", "vulkan"}},
       {"--device", "N", "Which of the back end's devices. Default: 0, a GPU if there is one."},
       {"--seconds", "N", fmt::format("Start no case after this long. Default: {}.", default_seconds)},
       {"-o", "FILE.json", "Also write every case's outcome to this file."}},
      "Exit status: 0 no case failed; 1 one did; 2 bad usage; 3 there is no device.\n"};
}

/// Of a case's folder, NUMBER-KIND-NAME.
std::string kind_of(const fs::path& folder) {
  const std::string name = folder.filename();
  const std::size_t start = name.find('-') + 1;
  return name.substr(start, name.find('-', start) - start);
}

std::vector<fs::path> chosen_cases(const fs::path& folder, const std::vector<std::string>& words) {
  std::vector<fs::path> cases = cases_in(folder);
  if (cases.empty()) cli::usage_error("there are no cases in " + folder.string(), "unpack the whole bundle.");
  std::erase_if(cases, [&](const fs::path& each) {
    const auto is_named = [&](const std::string& word) {
      return each.filename().string().find(word) != std::string::npos;
    };
    return !words.empty() && std::ranges::none_of(words, is_named);
  });
  if (cases.empty())
    cli::usage_error("no case has such a name",
                     "give part of the name of a folder in " + folder.string() + ".");
  return cases;
}

std::string to_text(const Assignment& assignment, const Report& report) {
  if (!report.is_present) return fmt::format("{}: absent: {}\n\n", assignment.backend, report.description);
  std::string notes;
  std::map<std::string, std::array<int, status_names.size()>> counts;
  std::vector<std::vector<std::string>> timings = {{"benchmark", "ms", "GB/s"}};
  for (std::size_t i = 0; i < assignment.cases.size(); ++i) {
    const fs::path& folder = assignment.cases[i];
    const Outcome& outcome = report.outcomes[i];
    const auto status = static_cast<std::size_t>(outcome.status);
    ++counts[kind_of(folder)][status];
    if (!outcome.detail.empty())
      notes += fmt::format("{} {}: {}\n", status_names[status], folder.filename().string(), outcome.detail);
    if (outcome.milliseconds > 0) {
      timings.push_back({read_case(folder).name, cli::format_ms(outcome.milliseconds),
                         fmt::format("{:.1f}", outcome.bytes / outcome.milliseconds / 1e6)});
    }
  }
  std::vector<std::vector<std::string>> rows = {{"cases"}};
  rows[0].insert(rows[0].end(), status_names.begin(), status_names.end());
  for (const auto& [kind, by_status] : counts) {
    std::vector<std::string>& row = rows.emplace_back(1, kind);
    for (const int count : by_status) row.push_back(std::to_string(count));
  }
  return fmt::format("{}: {}\n{}{}\n{}", assignment.backend, report.description, notes,
                     cli::format_table(rows), timings.size() > 1 ? cli::format_table(timings) + "\n" : "");
}

std::string to_json(const Assignment& assignment, const Report& report) {
  std::vector<std::string> cases;
  for (std::size_t i = 0; report.is_present && i < assignment.cases.size(); ++i) {
    const Outcome& outcome = report.outcomes[i];
    cli::JsonObject object;
    object.add_string("case", assignment.cases[i].filename().string());
    object.add_string("status", status_names[static_cast<std::size_t>(outcome.status)]);
    if (!outcome.detail.empty()) object.add_string("detail", outcome.detail);
    if (outcome.milliseconds > 0) object.add("run_ms", cli::to_json(Scalar(outcome.milliseconds)));
    cases.push_back(object.text());
  }
  cli::JsonObject object;
  object.add_string("backend", assignment.backend).add("present", report.is_present ? "true" : "false");
  return object.add_string("description", report.description).add("cases", cli::json_array(cases)).text();
}

int run(const cli::CommandLine& line) {
  const fs::path home = fs::read_symlink("/proc/self/exe").parent_path();
  std::vector<Assignment> assignments;
  for (const std::string backend : {"cuda", "vulkan"}) {
    if (line.value("--backend", backend) != backend) continue;
    assignments.push_back(
        {backend, line.integer("--device", 0, 99).value_or(0), chosen_cases(home / backend, line.words)});
  }
  const auto end = std::chrono::steady_clock::now() +
                   std::chrono::seconds(line.integer("--seconds", 1, 1'000'000).value_or(default_seconds));
  bool has_device = false;
  bool has_failure = false;
  std::vector<std::string> objects;
  for (Assignment& assignment : assignments) {
    // What one back end leaves of its share goes to the next.
    const std::chrono::duration<double> left = end - std::chrono::steady_clock::now();
    const auto shares = static_cast<double>(assignments.size() - objects.size());
    assignment.seconds = static_cast<unsigned>(std::max(left.count() / shares, 1.0));
    const Report report = run_cases(assignment);
    has_device |= report.is_present;
    has_failure |= std::ranges::count(report.outcomes, Status::failed, &Outcome::status) > 0;
    cli::print(to_text(assignment, report));
    objects.push_back(to_json(assignment, report));
    if (line.has("-o")) write_file(line.value("-o"), cli::json_array(objects) + "\n");
  }
  if (has_device) return has_failure ? 1 : 0;
  throw Error(ErrorCode::unavailable, "there is no device to run the cases on",
              "install NVIDIA's driver or a Vulkan driver, or give another `--backend` or `--device`.");
}

}  // namespace

}  // namespace kiln::bundle

/// `run_tool` calls this, and the back ends' own would bring in LLVM.
void kiln::codegen::on_out_of_memory(void (* /*handler*/)()) {}

int main(int argc, char** argv) {
  return kiln::cli::run_tool(kiln::bundle::usage(), {argv, argv + argc}, kiln::bundle::run);
}
