// Constant buffers: in the builder, in an op, in a graph, and as an option.

#include <kiln/kiln.h>

#include "expect.h"

int main() {
  using Names = std::vector<std::string>;
  kiln::Builder builder("b");
  builder.read_constant("w", kiln::f32, {2});
  expect(builder.finish().constants() == Names{"w"});

  Names seen;
  const kiln::OpDef probe = {.id = "probe", .inputs = {{"a"}, {"b"}}, .emit = [&](kiln::OpCall& call) {
                               seen = {call.is_constant("a") ? "a" : "", call.is_constant("b") ? "b" : ""};
                             }};
  const kiln::Tensor pair = kiln::Tensor::of<float>({2, 3});
  const kiln::OpProgram built(probe, {{"a", pair}, {"b", pair}}, {}, {.constant = {"b"}});
  expect(seen == Names{"", "b"});
  kiln::Builder other("other");
  emit(probe, other, {.types = {{"a", {}}, {"b", {}}}, .constant = {"a"}});
  expect(seen == Names{"a", ""});

  kiln::Graph graph("g");
  const kiln::Value v = graph.weight("v", kiln::f32, {2});
  const kiln::Value w = graph.weight("w", pair);
  graph.output("y", graph.input("x", pair) + v * w);
  const kiln::Launch launch = kiln::Device::open("cpu")
                                  .compile(graph.program(), {.constant = {"x"}})
                                  .bind({{"v", pair}, {"w", pair}, {"x", pair}});
  launch.start();
  expect(holds<float>(launch.outputs()["y"], {6, 12}));
  expect(launch.constant_bytes() > 0);
}
