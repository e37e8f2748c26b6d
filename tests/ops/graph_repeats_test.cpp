// A step that repeats an earlier one gets a copy of its kernels.

#include <doctest/doctest.h>
#include <kiln/kiln.h>

#include "ir/core/validate.h"
#include "tests/support/checks.h"
#include "tests/support/devices.h"

namespace kiln::test {
namespace {

TEST_CASE("repeated layers give what each gives alone, and read back as text") {
  const auto layer = [](const Value& x, const Value& w) {
    const Value y = softmax(linear(x, w) + x);
    return y * sum(y * y, {{"axes", 0}}) + slice(w, 0, {1, 2});
  };
  for (const Target& target : {Target::cpu(), Target::cuda()}) {
    Graph one("one"), many("many");
    one.output("out", layer(one.input("x", f32, {"n", 8}), one.input("w", f32, {8, 8})));
    const Program alone = one.program({.target = target});
    Value x = many.input("x", f32, {"n", 8});
    Tensor expected = random_tensor(f32, {5, 8}, 1);
    Arguments arguments = {{"x", expected}};
    for (int i = 0; i < 5; ++i) {
      const std::string name = "w" + std::to_string(i);
      const Tensor w = random_tensor(f32, {8, 8}, 2 + i);
      arguments.push_back({name, w});
      x = layer(x, many.input(name, w));
      expected = evaluate(alone, {{"x", expected}, {"w", w}})["out"];
    }
    many.output("out", x);
    const Program program = many.program({.target = target});
    ir::validate(ir::module_of(program));
    CHECK_FALSE(compare(evaluate(program, arguments), {{"out", expected}}, {1e-5, 1e-5}));
    CHECK_EQ(difference(evaluate(parse(program.to_text()), arguments), evaluate(program, arguments)), "");
    for (const Device& each : devices()) {
      if (each.target().kind() == target.kind())
        CHECK_EQ(difference(each.compile(program).run(arguments), evaluate(program, arguments)), "");
    }
  }
}

TEST_CASE("a fault in a copy is reported at its own call") {
  Graph graph("g");
  const Value table = graph.input("table", f32, {3, 2});
  graph.output("first", embedding(graph.input("a", i32, {1}), table));
  const auto line = std::source_location::current().line() + 1;
  graph.output("second", embedding(graph.input("b", i32, {1}), table));
  const Arguments arguments = {
      {"table", Tensor(f32, {3, 2})}, {"a", Tensor::of({2})}, {"b", Tensor::of({3})}};
  CHECK_EQ(error_of([&] { evaluate(graph.program(), arguments); }).location.line, line);
  for (const Device& each : devices())
    CHECK_EQ(error_of([&] { each.compile(graph.program()).run(arguments); }).location.line, line);
}

}  // namespace
}  // namespace kiln::test
