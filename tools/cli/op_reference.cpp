#include "tools/cli/op_reference.h"

#include <algorithm>
#include <array>
#include <map>
#include <set>
#include <utility>

#include <fmt/core.h>

#include "tools/cli/text.h"

namespace kiln::cli {

namespace {

using Words = std::vector<std::string>;

constexpr const char* preamble = R"(# Op reference

`ir-ops list --markdown` writes this page from the registry. [Ops](ops.md) has the rules that they share.
An input in brackets is optional. An attribute is shown with its default, if it has one.
A backward that is named among an op's outputs takes that op's inputs and attributes, and then `grad_out`. Any other
backward has a row of its own.
)";

std::string row(const Words& cells) {
  std::string text = "|";
  for (const std::string& cell : cells) {
    text += ' ';
    for (const char c : cell) {
      if (c == '|' || c == '*' || c == '<') text += '\\';
      text += c;
    }
    text += " |";
  }
  return text + "\n";
}

std::string code(const Words& words) { return words.empty() ? "" : "`" + join(words, " ") + "`"; }

Words signature_of(const OpDef& op) {
  Words inputs;
  inputs.reserve(op.inputs.size());
  for (const InputInfo& input : op.inputs)
    inputs.push_back(input.optional ? "[" + input.name + "]" : input.name);
  Words attributes;
  attributes.reserve(op.attributes.size());
  for (const AttributeInfo& each : op.attributes)
    attributes.push_back(each.name + (each.default_value ? "=" + each.default_value->to_string() : ""));
  return {join(inputs, " "), join(attributes, " ")};
}

/// Whether `backward` needs no more words than its outputs.
bool is_usual_backward(const OpDef& backward, const OpDef& op) {
  const Words own = signature_of(op);
  return backward.id == op.backward && signature_of(backward) == Words{own[0] + " grad_out", own[1]} &&
         backward.summary.starts_with("The gradient") && backward.summary.ends_with(" of " + op.id + ".");
}

std::string op_row(const OpDef& op, const OpDef* backward) {
  const Words signature = signature_of(op);
  const std::string outputs =
      code(op.outputs) +
      (backward != nullptr ? "; " + code({backward->id}) + ": " + code(backward->outputs) : "");
  return row({code({op.id}), code({signature[0]}), signature[1].empty() ? "" : code({signature[1]}), outputs,
              op.summary});
}

/// One row for each meaning of an attribute. A backward is listed only where it differs from its forward.
std::string attribute_rows(const std::vector<const OpDef*>& ops) {
  std::map<std::array<std::string, 3>, Words> users;
  std::set<std::pair<std::array<std::string, 3>, std::string>> implied;
  for (const OpDef* op : ops) {
    for (const AttributeInfo& each : op->attributes) {
      const std::array key = {each.name, join(values_of(each)), each.summary};
      if (!implied.contains({key, op->id})) users[key].push_back(op->id);
      implied.emplace(key, op->backward);
    }
  }
  std::string text;
  for (const auto& [key, ids] : users) text += row({code({key[0]}), code(ids), key[1], key[2]});
  return text;
}

}  // namespace

std::vector<std::string> values_of(const AttributeInfo& attribute) {
  constexpr std::array kinds = {"true or false", "an integer", "a number", "a word", "integers"};
  Words values = attribute.choices;
  if (values.empty() || attribute.kind != Attribute::Kind::word) {
    values.emplace(values.begin(), kinds.at(static_cast<std::size_t>(attribute.kind)));
  }
  return values;
}

std::string op_reference(const std::vector<OpDef>& ops) {
  std::map<std::string, std::vector<const OpDef*>> categories;
  for (const OpDef& op : ops) categories[op.category].push_back(&op);
  std::string text = preamble;
  for (const auto& [category, members] : categories) {
    text += fmt::format("\n## {}\n\n| Op | Inputs | Attributes | Outputs | Gives |\n|---|---|---|---|---|\n",
                        category);
    std::set<const OpDef*> folded;
    for (const OpDef* op : members) {
      const auto backward =
          std::ranges::find_if(members, [&](const OpDef* each) { return is_usual_backward(*each, *op); });
      if (backward != members.end()) folded.insert(*backward);
      if (!folded.contains(op)) text += op_row(*op, backward != members.end() ? *backward : nullptr);
    }
    const std::string attributes = attribute_rows(members);
    if (!attributes.empty())
      text += "\n| Attribute | Of | Values | Meaning |\n|---|---|---|---|\n" + attributes;
  }
  return text;
}

}  // namespace kiln::cli
