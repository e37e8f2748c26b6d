#include "tools/cli/fixtures.h"

#include <algorithm>
#include <filesystem>
#include <sstream>

#include <kiln/files.h>
#include <kiln/registry.h>

#include "ir/core/module.h"
#include "ir/core/reject.h"
#include "tools/cli/command_line.h"
#include "tools/cli/tensor_file.h"
#include "tools/cli/values.h"

namespace kiln::cli {

namespace {

/// Of the tensor that the op or its backward calls so.
std::optional<DType> type_of(const Program& program, const std::string& name) {
  for (const BufferInfo& buffer : program.buffers()) {
    for (const char* prefix : {"", "new_", "grad_", "grad_new_"}) {
      if (prefix + buffer.name == name) return buffer.type;
    }
  }
  return std::nullopt;
}

/// White space parts words, but not within brackets.
std::vector<std::string> words_of(std::string_view text) {
  std::vector<std::string> words = {""};
  int depth = 0;
  for (const char c : text) {
    depth += c == '[' ? 1 : c == ']' ? -1 : 0;
    std::isspace(static_cast<unsigned char>(c)) != 0 && depth <= 0 ? void(words.emplace_back())
                                                                   : words.back().push_back(c);
  }
  std::erase(words, "");
  return words;
}

Fixture parse_fixture(const Program& program, std::string_view text, const std::filesystem::path& folder) {
  const std::vector<std::string> words = words_of(text);
  const auto arrow = std::ranges::find(words, "->");
  if (arrow == words.end() || arrow + 1 == words.end())
    usage_error("this fixture has no expected output", "write `# fixture: x=[1, 2] -> y=[2, 4]`.");
  const auto tensor = [&](Setting setting) {
    const std::optional<DType> type = type_of(program, setting.name);
    if (!type)
      usage_error("the program has no buffer " + ir::in_quotes(setting.name), "name one of its outputs.");
    if (setting.value.ends_with(".npy") || setting.value.find(".safetensors") != std::string::npos)
      setting.value = folder / setting.value;
    return tensor_value(setting, *type);
  };
  Fixture fixture;
  for (const Setting& setting : parse_settings({words.begin(), arrow}))
    type_of(program, setting.name)
        ? void(fixture.inputs.set(setting.name, tensor(setting)))
        : void(fixture.attributes.set(setting.name, Attribute::parse(setting.value)));
  for (const Setting& setting : parse_settings({arrow + 1, words.end()}))
    fixture.expected.set(setting.name, tensor(setting));
  return fixture;
}

/// One for each op that the file has an output of.
void read_beside(const TensorFile& file, const OpDef& op, std::vector<Fixture>& fixtures) {
  Fixture fixture;
  for (const std::string& name : file.names()) {
    const auto attribute = std::ranges::find(op.attributes, name, &AttributeInfo::name);
    if (std::ranges::count(op.outputs, name) > 0) fixture.expected.set(name, file.read(name));
    if (std::ranges::count(op.inputs, name, &InputInfo::name) > 0) fixture.inputs.set(name, file.read(name));
    if (attribute == op.attributes.end()) continue;
    const Tensor tensor = file.read(name);
    if (tensor.size() != 1)
      usage_error("the param `" + name + "` is not one number in the fixture's file", "save it as a scalar.");
    const Scalar value = tensor.get(0);
    fixture.attributes.set(name, value.type() == boolean  ? Attribute(value.bits() != 0)
                                 : is_float(value.type()) ? Attribute(value.to_double())
                                                          : Attribute(value.to_int()));
  }
  if (!fixture.expected.empty()) fixtures.push_back(std::move(fixture));
}

}  // namespace

std::vector<OpDef> read_ops(const std::string& path) {
  const Program program = read_kir(path);
  std::vector<Fixture> fixtures;
  std::istringstream lines(*ir::module_of(program).sources.at(0).text);
  std::uint32_t number = 1;
  for (std::string line; std::getline(lines, line); ++number) {
    const std::string_view label = "fixture:";
    const std::size_t comment = line.find_first_not_of(" \t\xEF\xBB\xBF"),
                      start = line.find_first_not_of("# \t", comment);
    if (start == std::string::npos || line[comment] != '#' || line.compare(start, label.size(), label) != 0)
      continue;
    try {
      fixtures.push_back(parse_fixture(program, std::string_view(line).substr(start + label.size()),
                                       std::filesystem::path(path).parent_path()));
    } catch (const Error& error) {
      Diagnostic diagnostic = error.diagnostic();
      diagnostic.location = {path, number, 1};
      throw Error(std::move(diagnostic));
    }
  }
  const std::filesystem::path beside = std::filesystem::path(path).replace_extension(".safetensors");
  if (std::error_code ignored; std::filesystem::exists(beside, ignored)) {
    const TensorFile file(beside);
    Registry bare;
    bare.add(program);
    for (const std::string& id : bare.ids()) read_beside(file, bare.at(id), fixtures);
  }
  if (fixtures.empty())
    usage_error(ir::in_quotes(path) + " has no fixture",
                "add a line such as `# fixture: x=[1, 2] -> y=[2, 4]`, or save the inputs and outputs in " +
                    beside.string() + ".");
  Registry registry;
  registry.add(program, fixtures);
  std::vector<OpDef> ops;
  for (const std::string& id : registry.ids()) {
    if (!registry.at(id).fixtures.empty()) ops.push_back(registry.at(id));
  }
  return ops;
}

}  // namespace kiln::cli
