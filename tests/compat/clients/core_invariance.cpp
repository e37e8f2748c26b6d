// Invariance, as an option and as a target's feature.

#include <kiln/evaluate.h>
#include <kiln/graph_ops.h>
#include <kiln/registry.h>

#include "expect.h"

int main() {
  const kiln::Target card = kiln::Target::named("h100,+invariant");
  expect(card.has(kiln::Target::Feature::invariant) && kiln::Target::named(card.to_string()) == card);
  expect(kiln::Target::named("h100,+invariant,-invariant") == kiln::Target::named("h100"));
  expect(kiln::Target::named("h100").to_string().find("invariant") == std::string::npos);

  // Added in order, each 1 is lost beside 2^24.
  std::vector<float> terms(64, 1);
  const kiln::Tensor ones = kiln::Tensor::of(terms);
  terms[0] = 16'777'216;
  const kiln::TensorMap inputs = {{"lhs", kiln::Tensor::of(terms)}, {"rhs", ones}};
  const kiln::OpProgram built(kiln::Registry::builtin().at("matmul"), to_inputs(inputs), {},
                              {.invariant = true});
  expect(
      holds<float>(kiln::evaluate(built.program(), built.arguments(to_inputs(inputs)))["out"], {16'777'216}));

  kiln::Graph graph("dot");
  const kiln::Value lhs = graph.input("lhs", ones);
  graph.output("out", matmul(lhs, graph.input("rhs", ones)));
  expect(holds<float>(kiln::evaluate(graph.program({.invariant = true}), inputs)["out"], {16'777'216}));
}
