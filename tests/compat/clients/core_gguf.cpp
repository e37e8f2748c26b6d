// A GGUF file, which make_gguf.py wrote.

#include <kiln/gguf.h>
#include <kiln/registry.h>

#include "expect.h"

int main() {
  const kiln::GgufFile file(KILN_SOURCE_DIR "/tests/compat/tensors/small.gguf");
  const auto& metadata = file.metadata();
  expect(std::get<std::string>(metadata.at("general.architecture")) == "small");
  expect(std::get<kiln::Scalar>(metadata.at("small.layers")).to_int() == 3);
  expect(std::get<kiln::Scalar>(metadata.at("small.epsilon")).to_double() == 0.25);
  expect(std::get<std::vector<std::string>>(metadata.at("small.words")) ==
         std::vector<std::string>{"one", "", "três"});
  expect(holds<std::int32_t>(std::get<kiln::Tensor>(metadata.at("small.numbers")), {4, -5}));

  expect(file.names() == std::vector<std::string>{"other", "packed", "plain.weight"} &&
         !file.contains("plain"));
  const kiln::Tensor plain = file.read("plain.weight");
  expect(file.format("plain.weight") == "f16" && plain.shape() == kiln::Shape{2, 3} &&
         plain.get(5).to_double() == 5);
  plain.set(5, 9);
  expect(file.read("plain.weight").get(5).to_double() == 5);
  const kiln::Tensor weights = kiln::Registry::builtin().run("dequantize", {{"input", file.read("packed")}},
                                                             {{"format", file.format("packed")}})["out"];
  expect(weights.shape() == kiln::Shape{1, 32} && weights.get(0).to_double() == 96 &&
         weights.get(31).to_double() == 127);
  expect(thrown_by([&] { file.read("absent"); }).code == kiln::ErrorCode::unknown_name);
}
