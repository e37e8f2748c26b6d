// The caller's own memory.

#include <kiln/kiln.h>

#include "expect.h"

int main() {
  const std::vector<float> table = {1, 2, 3, 4, 5, 6};
  std::vector<float> sums = {10, 20, 30};
  const kiln::Device cpu = kiln::Device::open("cpu");
  const kiln::Tensor even = kiln::Tensor::borrow({table.data(), 24}, kiln::f32, {3}, {2}, 1);
  const kiln::Tensor total = cpu.borrow(kiln::ExternalMemory(sums.data(), 12, nullptr), kiln::f32, {3});
  const kiln::OpInputs inputs = {{"lhs", total}, {"rhs", even}};
  const kiln::OpProgram add(kiln::Registry::builtin().at("add"), inputs, {{"in_place", "lhs"}});
  const kiln::Launch launch = cpu.compile(add.program()).bind(add.arguments(inputs));
  launch.start();
  launch.wait();
  expect(sums == std::vector<float>{12, 24, 36});
  expect(thrown_by([&] { even.copy_from(total); }).code == kiln::ErrorCode::invalid_argument);

  const kiln::CudaStream stream = {.handle = nullptr, .owner = {}};
  const auto adopt = [&] { kiln::Device::adopt(stream, {.device = "no such card"}); };
  expect(thrown_by(adopt).code == kiln::ErrorCode::unavailable);
}
