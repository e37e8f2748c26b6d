// A user's program as an op, with its derived gradient as that op's backward.

#include <algorithm>
#include <mutex>

#include <kiln/gradient.h>
#include <kiln/registry.h>

#include "ir/core/module.h"
#include "ops/library/program/splice.h"

namespace kiln {

namespace {

bool is_input(const BufferInfo& buffer) {
  return buffer.access == BufferAccess::read || buffer.access == BufferAccess::read_write;
}
bool is_output(const BufferInfo& buffer) {
  return buffer.access == BufferAccess::write || buffer.access == BufferAccess::read_write;
}
std::string output_name(const BufferInfo& buffer) { return (is_input(buffer) ? "new_" : "") + buffer.name; }

std::vector<AttributeInfo> attributes_of(const Program& program) {
  std::vector<std::string> dims;
  for (const BufferInfo& buffer : program.buffers()) {
    if (is_input(buffer)) dims.insert(dims.end(), buffer.dims.begin(), buffer.dims.end());
  }
  std::vector<AttributeInfo> attributes;
  for (const auto& [name, type, initial] : program.params()) {
    if (std::ranges::count(dims, name) > 0) continue;
    const Scalar value = initial.value_or(Scalar(0).cast(type));
    const Attribute example = type == boolean  ? Attribute(value.bits() != 0)
                              : is_float(type) ? Attribute(value.to_double())
                                               : Attribute(value.to_int());
    attributes.push_back({name, example.kind()});
    // A u64 past 2^63 is no attribute's value, but stays the param's default.
    if (initial && (type != u64 || value.to_int() >= 0)) attributes.back().default_value = example;
  }
  return attributes;
}

/// Each is derived when it is first asked for, so a program that has no gradient is still an op.
class Gradients {
 public:
  explicit Gradients(Program forward) : forward_(std::move(forward)) {}

  void emit(const OpCall& call) {
    GradientOptions options;
    ops::Interface names;
    for (const BufferInfo& buffer : forward_.buffers()) {
      const std::string gradient = "grad_" + buffer.name;
      if (is_input(buffer)) names.inputs[buffer.name] = buffer.name;
      if (!is_float(buffer.type)) continue;
      if (is_output(buffer)) names.inputs[gradient] = "grad_" + output_name(buffer);
      if (!is_input(buffer) || !call.attributes().flag("return_" + gradient)) continue;
      names.outputs[gradient] = gradient;
      options.wrt.push_back(buffer.name);
    }
    if (options.wrt.empty())
      throw Error(ErrorCode::invalid_argument, "no gradient is asked for",
                  "leave one `return_grad_NAME` true.");
    ops::splice(call, derived(options), names);
  }

 private:
  Program derived(const GradientOptions& options) {
    const std::scoped_lock lock(mutex_);
    if (!derived_.contains(options.wrt)) derived_.emplace(options.wrt, gradient(forward_, options));
    return derived_.at(options.wrt);
  }

  Program forward_;
  std::mutex mutex_;
  std::map<std::vector<std::string>, Program> derived_;
};

}  // namespace

void Registry::add(const Program& program, const std::vector<Fixture>& fixtures) {
  OpDef forward{.id = program.name(), .category = "program", .attributes = attributes_of(program)};
  OpDef backward = forward;
  backward.id += "_backward";
  ops::Interface names;
  for (const BufferInfo& buffer : program.buffers()) {
    if (is_input(buffer))
      forward.inputs.push_back({.name = names.inputs[buffer.name] = buffer.name, .list_type = buffer.type});
    if (is_output(buffer)) forward.outputs.push_back(names.outputs[buffer.name] = output_name(buffer));
    if (!is_float(buffer.type)) continue;
    if (is_output(buffer))
      backward.inputs.push_back({.name = "grad_" + output_name(buffer), .list_type = buffer.type});
    if (!is_input(buffer)) continue;
    backward.outputs.push_back("grad_" + buffer.name);
    backward.attributes.push_back({"return_grad_" + buffer.name, Attribute::Kind::flag, true});
  }
  // A program that is itself a backward may have these names already.
  const auto is_taken = [&](const std::string& name) { return ir::module_of(program).find(name) != nullptr; };
  const bool has_backward = !backward.inputs.empty() && !backward.outputs.empty() &&
                            std::ranges::none_of(backward.outputs, is_taken) &&
                            std::ranges::none_of(backward.inputs, is_taken, &InputInfo::name);
  backward.inputs.insert(backward.inputs.begin(), forward.inputs.begin(), forward.inputs.end());
  for (const Fixture& fixture : fixtures) {
    const auto is_gradient = [&](const std::string& name) { return fixture.expected.contains(name); };
    (has_backward && std::ranges::any_of(backward.outputs, is_gradient) ? backward : forward)
        .fixtures.push_back(fixture);
  }
  forward.emit = [program, names](const OpCall& call) { ops::splice(call, program, names); };
  if (!has_backward) return add(std::move(forward));
  forward.backward = backward.id;
  backward.emit = [gradients = std::make_shared<Gradients>(program)](const OpCall& call) {
    gradients->emit(call);
  };
  add(std::vector{forward, backward});
}

}  // namespace kiln
