#include <cmath>
#include <cstdio>
#include <vector>

#include <kiln/kiln.h>

using kiln::f32;
using kiln::Tensor;
using kiln::Value;

/// A tensor of `f(0)`, `f(1)` and so on.
Tensor table(const kiln::Shape& shape, double (*f)(double)) {
  const Tensor tensor(f32, shape);
  for (std::size_t i = 0; i < tensor.size(); ++i) tensor.set(i, f(static_cast<double>(i)));
  return tensor;
}

int main() try {
  const kiln::Device device = kiln::Device::open("cpu");
  kiln::Graph graph("fit");
  kiln::Arguments arguments = {
      {"x", device.upload(table({65, 1}, [](double i) { return i / 32 - 1; }))},
      {"y", device.upload(table({65, 1}, [](double i) { return std::abs(i / 32 - 1); }))}};
  const auto weight = [&](const char* name, const kiln::Shape& shape) {
    const Tensor initial = table(shape, [](double i) { return std::sin(i * i + 1); });
    arguments.push_back({name, device.upload(initial)});
    return graph.input(name, initial);
  };

  const Value x = graph.input("x", f32, {"batch", 1}), y = graph.input("y", f32, {"batch", 1});
  const Value w1 = weight("w1", {16, 1}), b1 = weight("b1", {16});
  const Value w2 = weight("w2", {1, 16}), b2 = weight("b2", {1});
  const Value loss = smooth_l1(linear(relu(linear(x, w1, b1)), w2, b2), y);
  graph.output("loss", loss);

  const std::vector<Value> weights = {w1, b1, w2, b2};
  const std::vector<Value> slopes = gradients(loss, weights);
  for (std::size_t i = 0; i < weights.size(); ++i) graph.update(weights[i], weights[i] - 0.25 * slopes[i]);

  const kiln::Program program = graph.program({.target = device.target()});
  kiln::evaluate(program, arguments);  // Throws if there is a race or a stray access.
  const kiln::Launch step = device.compile(program).bind(arguments);
  for (int i = 0; i <= 400; ++i) {
    step.start();
    if (i % 200 == 0) std::printf("step %d: loss %.4f\n", i, step.outputs()["loss"].to_vector<float>()[0]);
  }
} catch (const kiln::Error& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
