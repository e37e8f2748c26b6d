#include "tools/cli/devices.h"

#include <fmt/core.h>

#include "tools/cli/text.h"
#include "tools/cli/verdict.h"

namespace kiln::cli {

namespace {

class Listing {
 public:
  /// `number` is what `--device` takes, or empty.
  void add(const Backend& backend, const std::string& number) {
    std::optional<Numerics> numerics;
    const Verdict& verdict = verdicts_.emplace_back(attempt(backend, [&](Verdict& found) {
      found.detail =
          backend.device ? backend.device->description() : "the evaluator that looks for every fault";
      numerics = backend.device ? backend.device->numerics() : Numerics();
    }));
    std::vector<std::string> floats(3);
    JsonObject object = to_json(verdict);
    if (!number.empty()) object.add("device", number);
    if (backend.device) object.add_string("target", backend.target().to_string());
    if (numerics) {
      const auto note = [&](const char* key, bool holds, const char* word) -> std::string {
        object.add(key, holds ? "true" : "false");
        return holds ? word : fmt::format("not {}", word);
      };
      floats = {note("keeps_subnormals", numerics->keeps_subnormals, "kept"),
                note("fused_fma", numerics->fused_fma, "fused"),
                note("exact_division", numerics->exact_division, "exact")};
    }
    rows_.push_back(
        {backend.name, number, verdict.status(), floats[0], floats[1], floats[2], verdict.detail});
    objects_.push_back(object.text());
  }

  int report(bool as_json) const {
    print(as_json ? json_array(objects_) + "\n" : format_table(rows_));
    return report_errors(verdicts_);
  }

 private:
  std::vector<Verdict> verdicts_;
  std::vector<std::vector<std::string>> rows_ = {
      {"backend", "device", "status", "subnormals", "fma", "division", "description"}};
  std::vector<std::string> objects_;
};

}  // namespace

int list_devices(const CommandLine& line) {
  if (line.words.size() != 1) usage_error("`devices` takes no op", "write `ir-ops devices`.");
  Listing listing;
  for (const Backend& first : open_backends(line.value("--backend", "all"), line)) {
    const bool has_several = first.name != "reference" && first.name != "cpu" && !line.has("--device");
    const std::size_t count = has_several && !first.is_absent() ? Device::list(first.name).size() : 0;
    listing.add(first, count > 0 ? "0" : "");
    for (std::size_t i = 1; i < count; ++i)
      listing.add(try_open(first.name, {.device = std::to_string(i)}), std::to_string(i));
  }
  return listing.report(line.has("--json"));
}

}  // namespace kiln::cli
