// Splitting, a target's gradient, and cancelling.

#include <kiln/kiln.h>

#include "expect.h"

int main() {
  kiln::Graph graph("g");
  const kiln::Value x = graph.input("x", kiln::f32, {4});
  const std::vector<kiln::Value> halves = split(x, 0, {2, 2});
  graph.output("slope", gradients(mse(halves[0], halves[1], {{"detach_target", false}}), {x})[0]);
  const kiln::Device cpu = kiln::Device::open("cpu");
  const kiln::Launch launch =
      cpu.compile(graph.program()).bind({{"x", cpu.upload(kiln::Tensor::of<float>({1, 2, 4, 8}))}});
  launch.cancel();
  launch.start();
  expect(thrown_by([&] { launch.wait(); }).code == kiln::ErrorCode::interrupted);
  launch.start();
  launch.wait();
  expect(holds<float>(launch.outputs()["slope"], {-3, -6, 3, 6}));
}
