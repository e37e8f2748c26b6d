#include "tools/bundle/case.h"

#include <algorithm>
#include <random>

#include <kiln/error.h>
#include <kiln/files.h>
#include <nlohmann/json.hpp>

#include "ir/files/file.h"

namespace kiln::bundle {

namespace {

using Json = nlohmann::json;

Tensor as_tensor(Scalar value) {
  Tensor tensor(value.type(), {});
  tensor.set(0, value);
  return tensor;
}

/// The same on every machine: the standard fixes the engine's numbers, though not a distribution's.
Tensor generate(const SeededInput& input) {
  std::seed_seq seed(input.name.begin(), input.name.end());
  std::mt19937 engine(seed);
  const Tensor values(f32, input.shape);
  for (float& value : values.data<float>())
    value =
        static_cast<float>(input.low + (input.high - input.low) * 0x1p-32 * static_cast<double>(engine()));
  return input.type == f32 ? values : values.cast(input.type);
}

Case from_json(const Json& json) {
  Case each{json.at("kind"), json.at("name"), ""};
  each.options.unchecked = json.at("unchecked");
  each.fault = json.at("fault");
  each.tolerance = {json.at("rtol"), json.at("atol"), json.at("of_largest")};
  for (const Json& input : json.at("seeded")) {
    each.seeded.push_back({input.at("name"), dtype_named(input.at("type").get<std::string>()).value_or(f32),
                           input.at("shape"), input.at("low"), input.at("high")});
  }
  return each;
}

}  // namespace

Arguments Case::all_arguments() const {
  Arguments all = arguments;
  for (const SeededInput& input : seeded) all.push_back({input.name, generate(input)});
  return all;
}

void write_case(const std::filesystem::path& folder, const Case& each) {
  Json json = {{"kind", each.kind},
               {"name", each.name},
               {"unchecked", each.options.unchecked},
               {"fault", each.fault},
               {"rtol", each.tolerance.rtol},
               {"atol", each.tolerance.atol},
               {"of_largest", each.tolerance.of_largest},
               {"seeded", Json::array()}};
  for (const SeededInput& input : each.seeded) {
    json["seeded"].push_back({{"name", input.name},
                              {"type", name_of(input.type)},
                              {"shape", input.shape},
                              {"low", input.low},
                              {"high", input.high}});
  }
  TensorMap data;
  for (const auto& [name, value] : each.arguments) {
    const Tensor* tensor = std::get_if<Tensor>(&value);
    data.set((tensor != nullptr ? "input." : "param.") + name,
             tensor != nullptr ? *tensor : as_tensor(std::get<Scalar>(value)));
  }
  for (const auto& [name, value] : each.options.fixed) data.set("fixed." + name, as_tensor(value));
  for (const auto& [name, tensor] : each.expected) data.set("expected." + name, tensor);

  std::filesystem::create_directories(folder);
  write_file(folder / "program.kir", each.text);
  write_file(folder / "case.json", json.dump(2));
  write_safetensors(folder / "data.safetensors", data);
}

Case read_case(const std::filesystem::path& folder) {
  Case each;
  try {
    each = from_json(Json::parse(read_file(folder / "case.json")));
  } catch (const Json::exception& error) {
    throw Error(ErrorCode::invalid_file, (folder / "case.json").string() + ": " + error.what(),
                "unpack the bundle again.");
  }
  each.text = read_file(folder / "program.kir");
  for (const auto& [key, tensor] : read_safetensors(folder / "data.safetensors")) {
    const std::string name = key.substr(key.find('.') + 1);
    if (key.starts_with("input.")) each.arguments.push_back({name, tensor});
    if (key.starts_with("param.")) each.arguments.push_back({name, tensor.get(0)});
    if (key.starts_with("fixed.")) each.options.fixed.emplace(name, tensor.get(0));
    if (key.starts_with("expected.")) each.expected.set(name, tensor);
  }
  return each;
}

std::vector<std::filesystem::path> cases_in(const std::filesystem::path& folder) {
  std::error_code absent;
  std::vector<std::filesystem::path> cases(std::filesystem::directory_iterator(folder, absent), {});
  std::ranges::sort(cases);
  return cases;
}

TensorMap sample(const TensorMap& tensors) {
  TensorMap samples;
  for (const auto& [name, tensor] : tensors) {
    const auto count = static_cast<std::int64_t>(tensor.size());
    // An odd step meets every lane of a tile whose sides are powers of two.
    samples.set(name, tensor.to_host().reshape({count}).slice(0, 0, count, count / 1024 | 1).to_host());
  }
  return samples;
}

void write_file(const std::filesystem::path& path, std::string_view bytes) {
  ir::OutputFile file(path);
  file.write(bytes);
  file.commit();
}

std::string read_file(const std::filesystem::path& path) {
  const ir::InputFile file(path);
  return file.text(0, file.size());
}

}  // namespace kiln::bundle
