#include <cstdio>

#include <kiln/kiln.h>

using kiln::Tensor;
using kiln::Value;

int main() try {
  kiln::Registry registry = kiln::Registry::builtin();
  registry.add(kiln::read_kir("smooth.kir"));

  kiln::Graph graph("follow", registry);
  const Value x = graph.input("x", kiln::f32, {1, "length"}), rate = graph.input("rate", kiln::f32, {1});
  const Value loss = sum(kiln::call("smooth", {x, rate}, {{"start", 2}}));
  graph.output("loss", loss);
  graph.output("slope", gradients(loss, {rate})[0]);

  const kiln::Device cpu = kiln::Device::open("cpu");
  const auto results =
      cpu.compile(graph.program())
          .run({{"x", Tensor::of<float>({4, 0}, {1, 2})}, {"rate", Tensor::of<float>({0.25})}});
  for (const auto& [name, tensor] : results)
    std::printf("%s = %g\n", name.c_str(), tensor.get(0).to_double());
} catch (const kiln::Error& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
