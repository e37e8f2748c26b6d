#include <kiln/registry.h>

#include <algorithm>
#include <set>

#include <fmt/core.h>
#include <kiln/compare.h>
#include <kiln/evaluate.h>

#include "ir/core/names.h"
#include "ir/core/reject.h"
#include "ir/support/messages.h"
#include "ops/core/naming.h"

namespace kiln {

namespace {

/// Refuses an entry that could not be built, or named on a command line.
void check_entry(const OpDef& op) {
  std::vector<std::string> names = ops::names_of(op.inputs);
  names.insert(names.end(), op.outputs.begin(), op.outputs.end());
  for (const AttributeInfo& attribute : op.attributes) names.push_back(attribute.name);
  std::set<std::string> seen;
  for (const std::string& name : names) {
    if (seen.insert(name).second) continue;
    throw Error(ErrorCode::duplicate_name,
                fmt::format("{}: the name {} is used twice", op.id, ir::in_quotes(name)),
                "give each input, output and attribute a name of its own.");
  }
  names.push_back(op.id);
  for (const std::string& name : names) {
    if (ir::is_valid_name(name)) continue;
    throw Error(ErrorCode::invalid_argument, fmt::format("{}: {} is not a name", op.id, ir::in_quotes(name)),
                "use letters, digits and `_`, and no keyword of the language.");
  }
  if (!op.emit) throw Error(ErrorCode::usage, op.id + ": the op has no `emit`", "give its OpDef one.");
}

/// Widened by one unit in the last place for the half types, whose results are rounded from f32.
Tolerance tolerance_for(DType type, Tolerance tolerance) {
  if (type == f16) tolerance = {tolerance.rtol + 0x1p-10, tolerance.atol + 0x1p-24, tolerance.of_largest};
  if (type == bf16) tolerance.rtol += 0x1p-7;
  return tolerance;
}

bool works_in_place(const Program& program) {
  return std::ranges::count(program.buffers(), BufferAccess::read_write, &BufferInfo::access) > 0;
}

bool is_strided(const OpInputs::value_type& input) {
  const Tensor* tensor = std::get_if<Tensor>(&input.second);
  return tensor != nullptr && !tensor->is_contiguous();
}

TensorMap run_op(const OpDef& op, OpInputs inputs, const Attributes& attributes, const Target& target,
                 const Runner& runner) {
  OpProgram built(op, inputs, attributes, {.target = target});
  if (works_in_place(built.program()) && std::ranges::any_of(inputs, is_strided)) {
    // Over a strided tensor the result would be the memory under the view, and not the view.
    for (auto& [name, input] : inputs) {
      if (const Tensor* tensor = std::get_if<Tensor>(&input)) input = tensor->to_host();
    }
    built = OpProgram(op, inputs, attributes, {.target = target});
  }
  const Arguments arguments = built.arguments(inputs);
  return runner ? runner(built.program(), arguments) : evaluate(built.program(), arguments);
}

}  // namespace

void check(const OpDef& op, const Target& target, const Runner& runner) {
  const auto checks_nothing = [](const Fixture& fixture) { return fixture.expected.empty(); };
  if (op.fixtures.empty() || std::ranges::any_of(op.fixtures, checks_nothing)) {
    throw Error(ErrorCode::usage, op.id + ": there is no fixture, or one with no expected output",
                "give the op a fixture, with outputs that were worked out without kiln.");
  }
  for (std::size_t i = 0; i < op.fixtures.size(); ++i) {
    const Fixture& fixture = op.fixtures[i];
    const std::string which = fmt::format("fixture {}, tiled for {}", i + 1, target.name());
    TensorMap actual;
    try {
      actual = run_op(op, to_inputs(fixture.inputs), fixture.attributes, target, runner);
    } catch (const Error& error) {
      Diagnostic diagnostic = error.diagnostic();
      diagnostic.notes.push_back({fmt::format("while checking {}: {}", op.id, which)});
      throw Error(std::move(diagnostic));
    }
    for (const auto& [name, expected] : fixture.expected) {
      const auto difference =
          compare(actual, {{name, expected}}, tolerance_for(expected.dtype(), op.tolerance));
      if (!difference) continue;
      throw Error(ErrorCode::mismatch, fmt::format("{}: {}: {}", op.id, which, difference->message),
                  "correct the op, or the fixture if that is what is wrong.");
    }
  }
}

void Registry::add(OpDef op) {
  check_entry(op);
  if (contains(op.id)) {
    throw Error(ErrorCode::duplicate_name, fmt::format("there is already an op `{}`", op.id),
                "choose another id.");
  }
  const std::string id = op.id;
  ops_.emplace(id, std::move(op));
}

void Registry::add(const std::vector<OpDef>& family) {
  std::size_t added = 0;
  try {
    for (; added < family.size(); ++added) add(family[added]);
  } catch (...) {
    while (added > 0) ops_.erase(family[--added].id);
    throw;
  }
}

const OpDef& Registry::at(std::string_view id) const {
  if (const auto found = ops_.find(id); found != ops_.end()) return found->second;
  throw Error(ErrorCode::unknown_name, "there is no op " + ir::in_quotes(id), ir::suggest(id, ids()));
}

std::vector<std::string> Registry::ids() const {
  std::vector<std::string> result;
  result.reserve(ops_.size());
  for (const auto& [id, op] : ops_) result.push_back(id);
  return result;
}

TensorMap Registry::run(std::string_view id, const OpInputs& inputs, const Attributes& attributes) const {
  return run_op(at(id), inputs, attributes, Target::cpu(), {});
}

TensorMap Registry::run(const Device& device, std::string_view id, const OpInputs& inputs,
                        const Attributes& attributes) const {
  return run_op(at(id), inputs, attributes, device.target(),
                [&](const Program& program, const Arguments& arguments) {
                  return device.compile(program).run(arguments);
                });
}

}  // namespace kiln
