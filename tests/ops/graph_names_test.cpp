// Buffers that have a checkpoint's names, and one map of them for several programs.

#include <cstdint>
#include <string>
#include <vector>

#include <doctest/doctest.h>
#include <kiln/kiln.h>

#include "tests/support/checks.h"
#include "tests/support/devices.h"

namespace kiln::test {
namespace {

using Floats = std::vector<float>;

TensorMap checkpoint() {
  return {{"0.weight", Tensor::of<float>({1, 2, 3, 4}, {2, 2})},
          {"/h/1:w-b", Tensor::of<float>({0, 1, 1, 0}, {2, 2})},
          {"global_id.x", Tensor::of<float>({5, 6})},
          {"head.bias", Tensor::of<float>({7, 8})},
          {"out.y", Tensor::of<float>({0, 0})}};
}

Program two_layers() {
  Graph graph("layers");
  Value x = graph.input("x", f32, {"n", 2});
  for (const char* name : {"0.weight", "/h/1:w-b"})
    x = matmul(x, transpose(graph.weight(name, f32, {2, 2}), {1, 0}));
  graph.output("out.y", x + graph.input("global_id.x", f32, {2}));
  return graph.program();
}

TEST_CASE("such names are bound, printed, read back and differentiated") {
  const Program program = two_layers();
  const Tensor x = Tensor::of<float>({1, 10}, {1, 2});
  const Arguments arguments = arguments_for(program, checkpoint(), {{"x", x}});
  const Program again = parse(program.to_text());
  CHECK_EQ(again.to_text(), program.to_text());
  CHECK_EQ(check_everywhere(again, arguments)["out.y"].to_vector<float>(), Floats{48, 27});
  const TensorMap results = Device::open("cpu").compile(program, {.line_info = true}).run(arguments);
  CHECK_EQ(results["out.y"].to_vector<float>(), Floats{48, 27});

  const Program backward = parse(gradient(program, {.wrt = {"0.weight"}}).to_text());
  const TensorMap slopes =
      check_everywhere(backward, arguments_for(backward, checkpoint(), {{"x", x}, {"grad_out.y", x}}));
  CHECK_EQ(slopes["grad_0.weight"].to_vector<float>(), Floats{10, 100, 1, 10});
  CHECK_EQ(parse(dump(backward, "lowered", "vulkan")).buffers()[1].name, "0.weight");
}

TEST_CASE("many slices of such a buffer share one kernel") {
  Graph graph("steps");
  const Value all = graph.input("0.inputs", f32, {12, 1, 2}), w = graph.input("0.weight", f32, {2, 2});
  Value state = graph.input("state", f32, {1, 2});
  for (const Value& x : split(all, 0, std::vector<std::int64_t>(12, 1)))
    state = matmul(state, w) + reshape(x, {1, 2});
  graph.output("last.state", state);
  const Arguments arguments = {{"0.inputs", Tensor::of(Floats(24, 1), {12, 1, 2})},
                               {"0.weight", Tensor::of<float>({0, 1, 1, 0}, {2, 2})},
                               {"state", Tensor::of<float>({1, 2}, {1, 2})}};
  CHECK_EQ(check_everywhere(graph.program(), arguments)["last.state"].to_vector<float>(), Floats{13, 14});
  CHECK(has(dump(graph.program(), "lowered", "cpu"), "_0_inputs_view"));
}

TEST_CASE("other names are refused") {
  Graph graph("g");
  for (const char* name : {"a b.c", "-a", "..", "é.a", "a`.b", "if", "2x", ""})
    CHECK(error_of([&] { graph.input(name, f32, {}); }).code == ErrorCode::invalid_program);
  CHECK(error_of([&] { graph.input("x", f32, {"a.b"}); }).code == ErrorCode::invalid_program);
  for (const std::string text :
       {"param `a.b`: u32", "buffer `a.b: read f32[]", "buffer ``: read f32[]", "buffer a.b: read f32[]",
        "kernel k workgroup(1) groups(1) { let `a.b` = 1 }"}) {
    CAPTURE(text);
    CHECK_EQ(error_of([&] { parse("program p {\n" + text + "\n}"); }).location.line, 2);
  }
}

TEST_CASE("a map may hold more than a program takes, and a misspelt name is still found") {
  const Program program = two_layers();
  const Tensor x(f32, {1, 2});
  const auto failure = [&](const TensorMap& available, const Arguments& given) {
    return error_of([&] { evaluate(program, arguments_for(program, available, given)); });
  };
  CHECK(failure(checkpoint(), {{"xx", x}}).code == ErrorCode::unknown_name);
  CHECK(has(failure(checkpoint(), {{"x", x}, {"0.wieght", x}}).fix, "`0.weight`"));
  const Diagnostic missing = failure({{"0.wieght", x}}, {{"x", x}});
  CHECK((missing.code == ErrorCode::missing_argument && has(missing.message, "`0.weight`") &&
         has(missing.fix, "`0.wieght`")));

  const Arguments given = {{"x", x}, {"global_id.x", Tensor::of<float>({-1, -2})}};
  CHECK_EQ(evaluate(program, arguments_for(program, checkpoint(), given))["out.y"].to_vector<float>(),
           Floats{-1, -2});
  const Program viewing = parse(R"(program p {
    buffer `head.bias`: read f32[2]; view `head.row`: f32[1, 2] of `head.bias`
    kernel k workgroup(1) groups(1) { assert `head.row`[0, 1] == 0, "it is the map's" }
  })");
  CHECK_NOTHROW(evaluate(viewing, arguments_for(viewing, checkpoint(), {{"head.row", x}})));
}

}  // namespace
}  // namespace kiln::test
