// ir-ops: lists, describes, checks and times the registry's ops.

#include <algorithm>

#include <fmt/core.h>
#include <kiln/registry.h>

#include "ir/runtime/layout.h"
#include "ir/support/messages.h"
#include "tools/cli/command_line.h"
#include "tools/cli/devices.h"
#include "tools/cli/fixtures.h"
#include "tools/cli/json.h"
#include "tools/cli/op_reference.h"
#include "tools/cli/running.h"
#include "tools/cli/text.h"
#include "tools/cli/verdict.h"

namespace kiln::cli {

namespace {

constexpr const char* synopsis = R"(Usage: ir-ops COMMAND [OP ...] [options]

Commands:
  list            every op, with its category and summary
  show OP         an op's inputs, outputs, attributes and fixtures
  check [OP ...]  run each fixture, and hold it against its expected outputs
  bench [OP ...]  time each op on its largest fixture
  devices         each device, and what it does about subnormals, fma and division

An OP may be a .kir file with lines such as `# fixture: x=[1, 2] -> y=[2, 4]`, or with its inputs and
outputs in a .safetensors file beside it.
)";

constexpr const char* footer = R"(Examples:
  ir-ops show conv2d
  ir-ops check smooth_l1 smooth_l1_backward --backend all

Exit status: 0 done; 1 a check failed; 2 bad usage; 3 the back end is absent or cannot run an op;
4 a bug in kiln.
)";

Usage usage() {
  return {
      "ir-ops", synopsis,
      concat({backend_options("Default: reference for `check`, cpu for `bench`."),
              compiler_options(),
              {{"--target", "TARGET",
                "Which tiling to build. Default: a device's own; `check` tries all three on the reference."},
               {"--json", "", "Print JSON: the result or the error."},
               {"--markdown", "", "Make `list` print the manual's op reference."}}}),
      footer};
}

std::string attribute_json(const Attribute& attribute) {
  if (const double* number = std::get_if<double>(&attribute.value())) return to_json(Scalar(*number));
  return attribute.kind() == Attribute::Kind::word ? json_string(attribute.to_string())
                                                   : attribute.to_string();
}

JsonObject op_json(const OpDef& op) {
  std::vector<std::string> inputs;
  std::vector<std::string> optional_inputs;
  for (const InputInfo& input : op.inputs) {
    inputs.push_back(input.name);
    if (input.optional) optional_inputs.push_back(input.name);
  }
  std::vector<std::string> attributes;
  JsonObject defaults;
  for (const AttributeInfo& attribute : op.attributes) {
    attributes.push_back(attribute.name);
    if (attribute.default_value) defaults.add(attribute.name, attribute_json(*attribute.default_value));
  }
  JsonObject object;
  object.add_string("id", op.id).add_string("category", op.category).add_string("summary", op.summary);
  object.add("inputs", json_strings(inputs)).add("optional_inputs", json_strings(optional_inputs));
  object.add("outputs", json_strings(op.outputs));
  object.add("attributes", json_strings(attributes)).add("defaults", defaults.text());
  if (!op.backward.empty()) object.add_string("backward", op.backward);
  return object;
}

/// As `ir-dump` takes it: "input=f32[4] beta=0.5".
std::string describe(const Fixture& fixture) {
  std::vector<std::string> words;
  for (const auto& [name, tensor] : fixture.inputs) {
    words.push_back(name + "=" + ir::format_type(tensor.dtype(), tensor.shape()));
    std::erase(words.back(), ' ');
  }
  for (const auto& [name, value] : fixture.attributes) words.push_back(name + "=" + value.to_string());
  return join(words, " ");
}

std::string describe(const AttributeInfo& attribute) {
  const std::string initial = attribute.default_value ? "=" + attribute.default_value->to_string() : "";
  return fmt::format("{}{} ({})  {}", attribute.name, initial, join(values_of(attribute), "|"),
                     attribute.summary);
}

std::string describe(const OpDef& op) {
  std::vector<std::string> inputs;
  inputs.reserve(op.inputs.size());
  for (const InputInfo& input : op.inputs)
    inputs.push_back(input.name + (input.optional ? " (optional)" : ""));
  std::vector<std::vector<std::string>> rows = {
      {"category", op.category}, {"inputs", join(inputs)}, {"outputs", join(op.outputs)}};
  for (const AttributeInfo& attribute : op.attributes) rows.push_back({"attribute", describe(attribute)});
  if (!op.backward.empty()) rows.push_back({"backward", op.backward});
  rows.push_back({"tolerance", fmt::format("rtol {}, atol {}", op.tolerance.rtol, op.tolerance.atol)});
  for (const Fixture& fixture : op.fixtures) rows.push_back({"fixture", describe(fixture)});
  return fmt::format("{}: {}\n\n{}", op.id, op.summary, format_table(rows));
}

/// Those that follow the command, or all.
std::vector<OpDef> chosen_ops(const CommandLine& line) {
  const Registry registry = Registry::builtin();
  const std::vector<std::string> named(line.words.begin() + 1, line.words.end());
  std::vector<OpDef> ops;
  for (const std::string& id : named.empty() ? registry.ids() : named) {
    const bool is_file = id.find_first_of("./") != std::string::npos;
    for (OpDef& op : is_file ? read_ops(id) : std::vector{registry.at(id)}) ops.push_back(std::move(op));
  }
  return ops;
}

int report(const CommandLine& line, const std::vector<Verdict>& verdicts) {
  print(line.has("--json") ? to_json(verdicts) + "\n" : format_verdicts(verdicts));
  return report_errors(verdicts);
}

using OpWork = void (*)(const CommandLine&, const OpDef&, const Backend&, Verdict&);

int for_each_op(const CommandLine& line, const std::string& default_backend, OpWork work) {
  const std::vector<OpDef> ops = chosen_ops(line);
  std::vector<Verdict> verdicts;
  for (const Backend& backend : open_backends(line.value("--backend", default_backend), line)) {
    for (const OpDef& op : ops) {
      verdicts.push_back(attempt(backend, [&](Verdict& verdict) { work(line, op, backend, verdict); }));
      verdicts.back().op = backend.trouble ? "*" : op.id;
      if (backend.trouble) break;
    }
  }
  return report(line, verdicts);
}

void check_op(const CommandLine& line, const OpDef& op, const Backend& backend, Verdict& verdict) {
  const CompileOptions options = {.exact = line.has("--exact"), .cache = cache_options(line)};
  const Runner runner = [&](const Program& program, const Arguments& arguments) {
    return backend.device ? backend.device->compile(program, options).run(arguments)
                          : evaluate(program, arguments, {.threads = thread_count(line)});
  };
  std::vector<std::string> tilings = backend.device ? std::vector{backend.name} : device_names();
  if (line.has("--target")) tilings = {line.value("--target")};
  for (const std::string& tiling : tilings) check(op, backend.target(tiling), runner);
  verdict.detail = fmt::format("{} fixture{}, tiled for {}", op.fixtures.size(),
                               op.fixtures.size() == 1 ? "" : "s", join(tilings));
}

std::size_t elements_in(const Fixture& fixture) {
  std::size_t count = 0;
  for (const auto& [name, tensor] : fixture.inputs) count += tensor.size();
  return count;
}

void bench_op(const CommandLine& line, const OpDef& op, const Backend& backend, Verdict& verdict) {
  if (op.fixtures.empty())
    usage_error("op `" + op.id + "` has no fixture", "time it with `ir-eval --bench`.");
  const Fixture& fixture = *std::ranges::max_element(op.fixtures, {}, elements_in);
  const OpInputs inputs = to_inputs(fixture.inputs);
  const Target target = line.has("--target") ? backend.target(line.value("--target")) : backend.target();
  const OpProgram built(op, inputs, fixture.attributes, {.target = target});
  verdict.outcome = run(backend, {built.program(), built.arguments(inputs)},
                        {.reference = {.threads = thread_count(line)},
                         .bench = true,
                         .exact = line.has("--exact"),
                         .cache = cache_options(line)});
  verdict.detail = format_timing(backend, *verdict.outcome) + " on " + describe(fixture);
}

int list(const CommandLine& line) {
  if (line.has("--markdown")) {
    print(op_reference(chosen_ops(line)));
    return 0;
  }
  std::vector<std::string> objects;
  std::vector<std::vector<std::string>> rows;
  for (const OpDef& op : chosen_ops(line)) {
    objects.push_back(op_json(op).text());
    rows.push_back({op.id, op.category, op.summary});
  }
  print(line.has("--json") ? json_array(objects) + "\n" : format_table(rows));
  return 0;
}

int show(const CommandLine& line) {
  if (line.words.size() != 2) usage_error("`show` takes one op", "name one from `ir-ops list`.");
  const OpDef op = chosen_ops(line)[0];
  print(line.has("--json") ? op_json(op).document() : describe(op));
  return 0;
}

int dispatch(const CommandLine& line) {
  const std::vector<std::string> commands = {"list", "show", "check", "bench", "devices"};
  if (line.words.empty()) usage_error("no command is given", "use one of " + join(commands) + ".");
  const std::string& command = line.words[0];
  if (line.has("--markdown") && (command != "list" || line.has("--json")))
    usage_error("`--markdown` goes only with `list`, and not with `--json`",
                "write `ir-ops list --markdown`.");
  if (command == "list") return list(line);
  if (command == "show") return show(line);
  if (command == "check") return for_each_op(line, "reference", check_op);
  if (command == "bench") return for_each_op(line, "cpu", bench_op);
  if (command == "devices") return list_devices(line);
  usage_error("there is no command `" + command + "`", ir::suggest(command, commands));
}

}  // namespace

}  // namespace kiln::cli

int main(int argc, char** argv) {
  return kiln::cli::run_tool(kiln::cli::usage(), {argv, argv + argc}, kiln::cli::dispatch);
}
