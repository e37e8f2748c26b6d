// What a release has accepted, every later one must: see docs/compatibility.md.

#include <algorithm>
#include <cmath>
#include <filesystem>

#include <fmt/core.h>
#include <kiln/files.h>

#include "ir/op.h"
#include "tests/support/checks.h"
#include "tests/tools/shell.h"

using namespace kiln;
using namespace kiln::test;

namespace {

const std::string here = KILN_SOURCE_DIR "/tests/compat/";

/// Whether `actual` has all that `kept` has. An object may have gained keys, and null stands for any value.
/// Floats are compared in the type of their tensor.
bool still_has(const Json& actual, const Json& kept, double rtol, DType type = f64) {
  if (kept.is_null()) return true;
  if (kept.is_object()) {
    if (kept.contains("dtype")) type = dtype_named(kept["dtype"].get<std::string>()).value();
    for (const auto& [key, value] : kept.items()) {
      if (!actual.contains(key) || !still_has(actual[key], value, rtol, type)) return false;
    }
    return true;
  }
  if (kept.is_array()) {
    const auto same = [&](const Json& a, const Json& k) { return still_has(a, k, rtol, type); };
    return actual.is_array() && std::equal(actual.begin(), actual.end(), kept.begin(), kept.end(), same);
  }
  if (!kept.is_number_float() || !actual.is_number()) return actual == kept;
  const double a = actual;
  const double k = kept;
  return Scalar(a).cast(type) == Scalar(k).cast(type) || std::abs(a - k) < rtol * std::abs(k);
}

bool lists(const Json& names, const Json& name) { return std::count(names.begin(), names.end(), name) > 0; }

}  // namespace

TEST_CASE_FIXTURE(Shell, "each kept command gives its status and its JSON") {
  output("ln -s '" + here + "kir' '" + here + "tensors' .");
  const Json cases = Json::parse(contents_of(here + "cases.json"));
  REQUIRE_FALSE(cases.empty());
  for (const Json& kept : cases) {
    const std::string command = kept["command"];
    const Result result = run(command + " --json");
    INFO(command, "\n", result.out, result.err);
    CHECK_EQ(result.status, kept["status"].get<int>());
    CHECK_MESSAGE(still_has(result.json(), kept["output"], kept["rtol"]), kept["output"].dump());
  }
}

TEST_CASE_FIXTURE(Shell, "each kept op has its names and defaults, and needs no new input") {
  Json ops;
  for (const Json& op : json("ir-ops list")) ops[op.at("id").get<std::string>()] = op;
  const Json kept_ops = Json::parse(contents_of(here + "ops.json"));
  REQUIRE_FALSE(kept_ops.empty());
  for (const Json& kept : kept_ops) {
    const std::string id = kept["id"];
    CAPTURE(id);
    const Json& op = ops.at(id);
    CHECK(still_has(op["defaults"], kept["defaults"], 0));
    for (const char* key : {"inputs", "optional_inputs", "outputs", "attributes"}) {
      for (const Json& name : kept[key]) CHECK_MESSAGE(lists(op[key], name), name.dump());
    }
    for (const Json& name : op["inputs"])
      CHECK_MESSAGE((lists(kept["inputs"], name) || lists(op["optional_inputs"], name)), name.dump());
  }
}

TEST_CASE_FIXTURE(Shell, "an export's manifest has all that the kept one has") {
  output("ir-dump '" + here + "export/bins.kir' weight=2 --export vulkan -o .");
  const std::string manifest = contents_of(path("bins.json"));
  CHECK_MESSAGE(still_has(Json::parse(manifest), Json::parse(contents_of(here + "export/bins.json")), 0),
                manifest);
}

TEST_CASE("the kept programs use every operation of the language") {
  std::string text;
  for (const auto& file : std::filesystem::directory_iterator(here + "kir")) text += contents_of(file.path());
  for (const ir::OpInfo& op : ir::all_ops()) {
    if (op.form == ir::Form::special) continue;
    const char* after = op.form >= ir::Form::function ? "(" : op.form == ir::Form::infix ? " " : "";
    const std::string use = fmt::format(" {}{}", op.name, after);
    CHECK_MESSAGE(has(text, use), use);
  }
}

TEST_CASE("text of a later version is refused, whatever it goes on to say") {
  const std::string program = "program p { kernel k workgroup(1) groups(1) { } }";
  for (const char* start : {"version 1\n", "# a comment\n\nversion 1 # another\n\n", "version 1; "})
    CHECK_EQ(parse(start + program).to_text(), parse(program).to_text());

  for (const std::string number : {"2", "10", "99999999999999999999999"}) {
    const Diagnostic error = error_of([&] { parse("version " + number + "\n@ ` $ \"open"); });
    CHECK(error.code == ErrorCode::invalid_file);
    CHECK(has(error.message, number));
    CHECK(has(error.fix, "later release"));
    CHECK_EQ(error.location.line, 1);
  }
  for (const std::string number : {"", "0", "01", "1.0", "-1", "0x1", "one", "1\nversion 1"}) {
    CAPTURE(number);
    CHECK(error_of([&] { parse(fmt::format("version {}\n{}", number, program)); }).code == ErrorCode::syntax);
  }
}

TEST_CASE_FIXTURE(Folder, "so is a .npy file of a later version") {
  std::string bytes = contents_of(here + "tensors/plain.npy");
  bytes[6] = 4;
  const Diagnostic error = error_of([&] { read_npy(write("later.npy", bytes)); });
  CHECK(error.code == ErrorCode::invalid_file);
  CHECK(has(error.message, "version 4"));
}

TEST_CASE_FIXTURE(Shell, "the manual's commands print what it shows") {
  check_transcripts(contents_of(KILN_SOURCE_DIR "/docs/compatibility.md"));
}
