#include <cstdio>

#include <kiln/kiln.h>

using kiln::Expr;
using kiln::Tensor;

int main() try {
  kiln::Registry registry = kiln::Registry::builtin();
  const Tensor lhs = Tensor::of<float>({3, 5});
  const Tensor rhs = Tensor::of<float>({1});
  const Tensor ones = Tensor::of<float>({1, 1});

  const auto formula = [](const Expr& a, const Expr& b, const kiln::Attributes& attributes) {
    return attributes.number("weight") * (a - b) * (a - b);
  };
  registry.add(kiln::pointwise("squared_error", "weight * (lhs - rhs)^2", formula)
                   .attribute("weight", 1)
                   .fixture({.inputs = {{"lhs", lhs}, {"rhs", rhs}, {"grad_out", ones}},
                             .expected = {{"out", Tensor::of<float>({4, 16})},
                                          {"grad_lhs", Tensor::of<float>({4, 8})},
                                          {"grad_rhs", Tensor::of<float>({-12})}}}));
  kiln::check(registry.at("squared_error"));
  kiln::check(registry.at("squared_error_backward"));

  const kiln::Device cpu = kiln::Device::open("cpu");
  const auto results = registry.run(cpu, "squared_error", {{"lhs", lhs}, {"rhs", rhs}}, {{"weight", 0.5}});
  for (float value : results["out"].to_vector<float>()) std::printf("%g\n", value);
} catch (const kiln::Error& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
