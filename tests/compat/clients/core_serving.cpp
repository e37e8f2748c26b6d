// A paged cache, a checkpoint's names, and what steers a gradient in the builder.

#include <kiln/evaluate.h>
#include <kiln/gradient.h>
#include <kiln/graph_ops.h>

#include "expect.h"

using kiln::Tensor;
using kiln::Value;

namespace {

void serving() {
  const kiln::TensorMap tensors = {{"layers.0.cache", Tensor::of<float>({1, 2, 3, 4, 5, 6})},
                                   {"slots", Tensor::of<std::int32_t>({0, -1, 0})},
                                   {"table", Tensor::of<std::int32_t>({2, 0})},
                                   {"another.weight", Tensor::of<float>({0})}};
  kiln::Graph graph("step");
  const Value cache = graph.input("layers.0.cache", kiln::f32, {6});
  const Value written = scatter(cache, graph.input("slots", kiln::i32, {3}),
                                graph.input("new", kiln::f32, {3}), {{"ignore_index", -1}});
  graph.update(cache, written);
  const Value pages = reshape(written, {3, 1, 2, 1});
  graph.output("out.0", paged_attention(graph.constant(kiln::f32, 0, {1, 2, 1}), pages, pages,
                                        graph.input("table", kiln::i32, {2}), graph.constant(kiln::i32, 3),
                                        graph.constant(kiln::i32, 1), {{"causal", true}, {"window", 2}}));
  const kiln::Program program = graph.program({.tuning = kiln::Tuning()});
  const kiln::TensorMap results = kiln::evaluate(
      program, kiln::arguments_for(program, tensors, {{"new", Tensor::of<float>({7, 8, 10})}}));
  expect(holds<float>(results["layers.0.cache"], {10, 2, 3, 4, 5, 6}) &&
         holds<float>(results["out.0"], {8, 0}));
  expect(thrown_by([&] { kiln::arguments_for(program, tensors); }).code == kiln::ErrorCode::missing_argument);
}

void steering() {
  kiln::Builder b("steered");
  const kiln::Array x = b.read("x", kiln::f32, {1});
  const kiln::Array y = b.write("y", kiln::f32, {1}), top = b.write("top", kiln::u8, {1});
  const kiln::View bytes = kiln::View(x).retype(kiln::u8, {4});
  b.kernel("main", {{1}, {1}}, [&](kiln::Kernel&) {
    y(0) = x(0) * kiln::detach(x(0)) + kiln::with_gradient(floor(x(0)), 10 * x(0));
    top(0) = bytes.load({cast(kiln::u32, 3)});
  });
  const kiln::Program program = b.finish();
  const Tensor given = Tensor::of<float>({2.5});
  const kiln::TensorMap results = kiln::evaluate(program, {{"x", given}});
  expect(holds<float>(results["y"], {8.25}) && holds<std::uint8_t>(results["top"], {0x40}));
  expect(holds<float>(
      kiln::evaluate(kiln::gradient(program), {{"x", given}, {"grad_y", Tensor::of<float>({1})}})["grad_x"],
      {12.5}));
}

}  // namespace

int main() {
  serving();
  steering();
}
