// A graph: ops, views, gradients and an update in place.

#include <kiln/evaluate.h>
#include <kiln/graph_ops.h>

#include "expect.h"

using kiln::Tensor;
using kiln::Value;

int main() {
  const kiln::TensorMap inputs = {{"x", Tensor::of<float>({1, 2, 3, 4}, {2, 2})},
                                  {"w", Tensor::of<float>({2, -1}, {1, 2})},
                                  {"b", Tensor::of<float>({-1})}};
  kiln::Graph graph("step");
  const Value x = graph.input("x", kiln::f32, {"batch", 2});
  const Value w = graph.input("w", inputs["w"]);
  const Value b = graph.input("b", kiln::f32, {1});
  expect(x.dtype() == kiln::f32 && !x.dim(0).number() && x.shape()[1].number() == 2);

  const Value y = relu(linear(x, w, b));
  const Value loss = sum(y * y + detach(y));
  const std::vector<Value> slopes = gradients(loss, {w, b});
  graph.output("loss", loss);
  graph.output("grad_b", slopes[1]);
  graph.update(w, w - 0.5 * slopes[0]);

  const Value second = reshape(slice(transpose(x, {1, 0}), 0, {.start = 1}), {-1});
  graph.output("second", second + cast(kiln::f32, graph.arange(kiln::i32, x.dim(0))));
  graph.output("joined", kiln::concat({broadcast(b, {2}), graph.constant(kiln::f32, 7, {1})}, 0));
  graph.output("chosen", where(x > 2, x, kiln::call("neg", {x})));
  graph.output("means", kiln::call_by_name("mean", {{"input", x}}, {{"axes", 1}}).at("out"));
  expect(thrown_by([&] { linear(x, transpose(w, {1, 0}), b); }).location.file.ends_with("core_graph.cpp"));

  for (const bool fuse : {true, false}) {
    const kiln::TensorMap results = kiln::evaluate(graph.program({.fuse = fuse}), inputs);
    expect(holds<float>(results["loss"], {2}) && holds<float>(results["grad_b"], {2}));
    expect(holds<float>(results["w"], {2 - 3, -1 - 4}));
    expect(holds<float>(results["second"], {2, 5}) && holds<float>(results["joined"], {-1, -1, 7}));
    expect(holds<float>(results["chosen"], {-1, -2, 3, 4}) && holds<float>(results["means"], {1.5, 3.5}));
  }
}
