#include "tools/cli/verdict.h"

#include <fmt/core.h>

#include "tools/cli/reports.h"
#include "tools/cli/text.h"

namespace kiln::cli {

namespace {

bool cannot_run(const Error& error) {
  return error.code() == ErrorCode::unsupported || error.code() == ErrorCode::unavailable;
}

}  // namespace

std::string Verdict::status() const {
  if (!error) return absent ? "absent" : "ok";
  return cannot_run(*error) ? "unsupported" : "failed";
}

Verdict attempt(const Backend& backend, const std::function<void(Verdict&)>& work) {
  Verdict verdict{.backend = backend.name, .absent = backend.is_absent()};
  if (backend.trouble) {
    verdict.detail = backend.trouble->diagnostic().message;
    if (!verdict.absent) verdict.error = backend.trouble;
    return verdict;
  }
  try {
    work(verdict);
  } catch (const Error& error) {
    if (error.code() == ErrorCode::interrupted) throw;
    verdict.error = error;
    verdict.detail = error.diagnostic().message;
  }
  return verdict;
}

const Error* gravest_error(const std::vector<Verdict>& verdicts) {
  const Error* gravest = nullptr;
  for (const Verdict& verdict : verdicts) {
    if (!verdict.error) continue;
    if (!cannot_run(*verdict.error)) return &*verdict.error;
    if (gravest == nullptr) gravest = &*verdict.error;
  }
  return gravest;
}

void add_timing(JsonObject& object, const Outcome& outcome) {
  object.add("compile_ms", format_ms(outcome.compile_ms)).add("run_ms", format_ms(outcome.run_ms));
  if (outcome.runs > 1) object.add("runs", std::to_string(outcome.runs));
  if (outcome.profile) object.add("steps", to_json(*outcome.profile));
}

JsonObject to_json(const Verdict& verdict) {
  JsonObject item;
  if (!verdict.op.empty()) item.add_string("op", verdict.op);
  item.add_string("backend", verdict.backend).add_string("status", verdict.status());
  item.add_string("detail", verdict.detail);
  if (verdict.outcome) add_timing(item, *verdict.outcome);
  if (verdict.error) item.add("error", to_json(verdict.error->diagnostic()));
  return item;
}

std::string to_json(const std::vector<Verdict>& verdicts) {
  std::vector<std::string> items;
  items.reserve(verdicts.size());
  for (const Verdict& verdict : verdicts) items.push_back(to_json(verdict).text());
  return json_array(items);
}

std::string format_verdicts(const std::vector<Verdict>& verdicts) {
  std::vector<std::vector<std::string>> rows;
  for (const Verdict& verdict : verdicts) {
    rows.push_back({verdict.backend, verdict.status(), verdict.detail});
    if (!verdict.op.empty()) rows.back().insert(rows.back().begin(), verdict.op);
  }
  return format_table(rows);
}

int report_errors(const std::vector<Verdict>& verdicts) {
  for (const Verdict& verdict : verdicts) {
    if (verdict.error) print_aside(fmt::format("On {}:\n{}\n", verdict.backend, verdict.error->what()));
  }
  const Error* gravest = gravest_error(verdicts);
  return gravest != nullptr ? exit_status(gravest->code()) : 0;
}

}  // namespace kiln::cli
