// The commands that later releases have added, in cases_*.json. They are written as cases.json's are.

#include <cmath>
#include <filesystem>
#include <string>

#include "tests/tools/shell.h"

namespace kiln::test {
namespace {

/// Whether `actual` has all that `kept` has. An object may have gained keys, and null stands for any value.
bool still_has(const Json& actual, const Json& kept, double rtol) {
  if (kept.is_array() && (!actual.is_array() || actual.size() != kept.size())) return false;
  if (kept.is_structured()) {
    for (const auto& item : kept.items()) {
      const Json::json_pointer at = Json::json_pointer() / item.key();
      if (!actual.contains(at) || !still_has(actual[at], item.value(), rtol)) return false;
    }
    return true;
  }
  if (!kept.is_number_float() || !actual.is_number()) return kept.is_null() || actual == kept;
  return std::abs(actual.get<double>() - kept.get<double>()) <= rtol * std::abs(kept.get<double>());
}

TEST_CASE_FIXTURE(Shell, "each later command gives its status and its JSON") {
  const std::string here = source_path("tests/compat/");
  output("ln -s '" + here + "kir' '" + here + "tensors' .");
  int count = 0;
  for (const auto& file : std::filesystem::directory_iterator(here)) {
    if (!file.path().filename().string().starts_with("cases_")) continue;
    for (const Json& kept : Json::parse(contents_of(file.path().string()))) {
      const std::string command = kept["command"];
      const Result result = run(command + " --json");
      INFO(command, "\n", result.out, result.err);
      CHECK_EQ(result.status, kept["status"].get<int>());
      CHECK_MESSAGE(still_has(result.json(), kept["output"], kept["rtol"]), kept["output"].dump());
      ++count;
    }
  }
  CHECK_GT(count, 0);
}

}  // namespace
}  // namespace kiln::test
