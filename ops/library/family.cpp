#include "ops/library/family.h"

#include <algorithm>
#include <optional>

#include <fmt/core.h>

#include "ops/core/naming.h"

namespace kiln::ops {

namespace {

using Names = std::vector<std::string>;

/// The part of a fixture that concerns one op, if it has all that the op needs.
std::optional<Fixture> share_of(const Fixture& fixture, const OpDef& op) {
  Fixture share;
  for (const InputInfo& input : op.inputs) {
    if (fixture.inputs.contains(input.name)) share.inputs.set(input.name, fixture.inputs[input.name]);
  }
  for (const auto& [name, value] : fixture.attributes) {
    if (std::ranges::count(op.attributes, name, &AttributeInfo::name) > 0) share.attributes.set(name, value);
  }
  for (const std::string& output : op.outputs) {
    if (fixture.expected.contains(output)) share.expected.set(output, fixture.expected[output]);
  }
  return share.expected.empty() ? std::nullopt : std::optional(share);
}

/// Deals each fixture out to the ops, and refuses a name that neither knows, which would go unchecked.
void deal_fixtures(const std::vector<Fixture>& fixtures, std::vector<OpDef>& family) {
  Names inputs;
  Names outputs;
  Names attributes;
  for (OpDef& op : family) {
    for (const InputInfo& input : op.inputs) inputs.push_back(input.name);
    for (const AttributeInfo& attribute : op.attributes) attributes.push_back(attribute.name);
    outputs.insert(outputs.end(), op.outputs.begin(), op.outputs.end());
    op.fixtures.clear();
    for (const Fixture& fixture : fixtures) {
      if (std::optional<Fixture> share = share_of(fixture, op)) op.fixtures.push_back(std::move(*share));
    }
  }
  for (const Fixture& fixture : fixtures) {
    for (const auto& entry : fixture.inputs) expect_known("input", entry.first, inputs);
    for (const auto& entry : fixture.expected) expect_known("output", entry.first, outputs);
    for (const auto& entry : fixture.attributes) expect_known("attribute", entry.first, attributes);
  }
}

}  // namespace

std::vector<OpDef> sharing_fixtures(OpDef forward, OpDef backward) {
  const std::vector<Fixture> fixtures = std::move(forward.fixtures);
  std::vector<OpDef> family;
  family.push_back(std::move(forward));
  family.push_back(std::move(backward));
  naming_op(family[0], [&] { deal_fixtures(fixtures, family); });
  return family;
}

std::vector<OpDef> with_backward(OpDef forward, const Names& differentiable,
                                 const std::function<void(OpCall&)>& emit,
                                 const std::vector<InputInfo>& saved) {
  forward.backward = forward.id + "_backward";
  OpDef backward{
      .id = forward.backward,
      .category = forward.category,
      .summary = fmt::format("The gradient{} of {}.", differentiable.size() > 1 ? "s" : "", forward.id),
      .inputs = forward.inputs,
      .attributes = forward.attributes,
      .tolerance = forward.tolerance,
      .sizes_at_launch = forward.sizes_at_launch,
      .emit = emit};
  for (InputInfo& input : backward.inputs) input.read_once = false;
  backward.inputs.push_back({"grad_out"});
  backward.inputs.insert(backward.inputs.end(), saved.begin(), saved.end());
  for (const std::string& input : differentiable) backward.outputs.push_back("grad_" + input);
  return sharing_fixtures(std::move(forward), std::move(backward));
}

}  // namespace kiln::ops
