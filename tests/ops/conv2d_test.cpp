#include <cmath>
#include <limits>
#include <random>
#include <string>
#include <vector>

#include <doctest/doctest.h>
#include <fmt/core.h>
#include <kiln/evaluate.h>
#include <kiln/graph_ops.h>
#include <kiln/registry.h>

#include "ops/library/conv/fixtures.h"
#include "tests/support/builtin_ops.h"
#include "tests/support/checks.h"
#include "tests/support/devices.h"

namespace kiln {
namespace {

using ops::conv::loop_nest;
using ops::conv::sawtooth;
using test::registry;

/// Its operands are small integers, so every order of addition gives the same bits.
struct Problem {
  TensorMap tensors;
  Attributes attributes;

  std::string describe() const {
    std::string text;
    for (const auto& [name, tensor] : tensors) {
      text += fmt::format("{}={}", name, name_of(tensor.dtype()));
      for (const std::int64_t dim : tensor.shape()) text += fmt::format(":{}", dim);
      text += ' ';
    }
    for (const auto& [name, value] : attributes) text += fmt::format("{}={} ", name, value.to_string());
    return text;
  }
};

struct Setup {
  Target target = Target::cpu();
  std::string backend = "reference";
  std::string algorithm = "fast";
  bool named_sizes = false;
};

/// The results of both ops.
TensorMap run(const Problem& problem, const Setup& setup) {
  Attributes attributes = problem.attributes;
  attributes.set("algorithm", setup.algorithm);
  TensorMap results;
  for (const std::string id : {"conv2d", "conv2d_backward"}) {
    OpInputs inputs = to_inputs(problem.tensors);
    if (id == "conv2d") inputs.erase("grad_out");
    OpInputs types = inputs;
    for (const std::string name : {"input", "grad_out"}) {
      if (!setup.named_sizes || !types.contains(name)) continue;
      const Tensor& tensor = problem.tensors[name];
      types.at(name) = TensorSpec{tensor.dtype(), {"n", tensor.shape()[1], name + "_h", name + "_w"}};
    }
    const OpProgram op(registry().at(id), types, attributes, {.target = setup.target});
    for (const auto& [name, tensor] : test::run_on(setup.backend, op.program(), op.arguments(inputs))) {
      results.set(name, tensor);
    }
  }
  return results;
}

void check(const Problem& problem, const std::vector<Setup>& setups) {
  const TensorMap expected = loop_nest(problem.tensors, problem.attributes);
  for (const Setup& setup : setups) {
    if (setup.backend != "reference" && test::is_left_out(setup.backend)) continue;
    INFO(problem.describe(), setup.algorithm, " for ", setup.target.name(), setup.target.vector_lanes(),
         " on ", setup.backend);
    CHECK_EQ(test::difference(run(problem, setup), expected), "");
  }
}

struct Window {
  std::int64_t size = 1, kernel = 1, stride = 1, padding = 0, dilation = 1;

  std::int64_t spare() const { return size + 2 * padding - dilation * (kernel - 1) - 1; }
  std::int64_t outputs() const { return spare() / stride + 1; }
};

/// `inputs` and `outputs` are the channels of one group.
Problem problem_of(std::int64_t batch, std::int64_t groups, std::int64_t inputs, std::int64_t outputs,
                   Window y, Window x, DType type = f32) {
  const auto integers = [&](const Shape& shape, std::uint64_t seed) {
    return test::random_tensor(f32, shape, seed).cast(i8).cast(type);
  };
  return {{{"input", integers({batch, groups * inputs, y.size, x.size}, 1)},
           {"weight", integers({groups * outputs, inputs, y.kernel, x.kernel}, 2)},
           {"bias", integers({groups * outputs}, 3)},
           {"grad_out", integers({batch, groups * outputs, y.outputs(), x.outputs()}, 4)}},
          {{"stride", {y.stride, x.stride}},
           {"padding", {y.padding, x.padding}},
           {"dilation", {y.dilation, x.dilation}},
           {"groups", groups}}};
}

Problem random_problem(std::uint64_t seed) {
  std::mt19937_64 random(seed);
  const auto pick = [&](const std::vector<std::int64_t>& choices) {
    return choices[random() % choices.size()];
  };
  const auto window = [&](std::int64_t longest) {
    while (true) {
      const Window w{1 + static_cast<std::int64_t>(random() >> 8) % longest, pick({1, 1, 2, 3, 3, 4, 7, 17}),
                     pick({1, 1, 1, 2, 2, 3, 4, 6}), pick({0, 0, 1, 1, 2, 3, 9}), pick({1, 1, 1, 2, 3, 9})};
      if (w.spare() >= 0) return w;
    }
  };
  const Shape sizes = {pick({1, 1, 2, 3}), pick({1, 1, 2, 3}), pick({1, 2, 3, 7}), pick({1, 2, 5, 8, 19})};
  const Window y = window(9);
  const Window x = window(24);
  const std::vector<DType> types = {f32, f32, f32, f16, bf16, f64};
  return problem_of(sizes[0], sizes[1], sizes[2], sizes[3], y, x, types[random() % types.size()]);
}

TEST_CASE("the loop nest that gives the expected values agrees with a worked example") {
  const Problem problem = {{{"input", Tensor::of<float>({1, 2, 3, 4, 5, 6}, {1, 1, 2, 3})},
                            {"weight", Tensor::of<float>({1, 10}, {1, 1, 1, 2})},
                            {"bias", Tensor::of({0.5F})},
                            {"grad_out", Tensor::of<float>({1, 2, 3, 4}, {1, 1, 2, 2})}},
                           {{"padding", {0, 1}}, {"stride", {1, 2}}}};
  const TensorMap expected = {{"out", Tensor::of<float>({10.5, 32.5, 40.5, 65.5}, {1, 1, 2, 2})},
                              {"grad_input", Tensor::of<float>({10, 2, 20, 30, 4, 40}, {1, 1, 2, 3})},
                              {"grad_weight", Tensor::of<float>({24, 43}, {1, 1, 1, 2})},
                              {"grad_bias", Tensor::of({10.0F})}};
  CHECK_EQ(test::difference(loop_nest(problem.tensors, problem.attributes), expected), "");
}

TEST_CASE("serial and fast agree bit for bit on small integers") {
  const std::vector<Setup> compiled = {{Target::cpu(), "cpu"},
                                       {Target::cpu(), "cpu", "serial"},
                                       {Target::vulkan(), "vulkan"},
                                       {Target::vulkan(), "vulkan", "serial"}};
  for (const std::int64_t stride : {1, 2}) {
    const Problem small = {{{"input", sawtooth({1, 2, 4, 4}, 7, 3)},
                            {"weight", sawtooth({3, 2, 3, 3}, 5, 2)},
                            {"grad_out", sawtooth({1, 3, 4 / stride, 4 / stride}, 6, 2)}},
                           {{"padding", 1}, {"stride", stride}}};
    check(small, compiled);
    check(small, {{}, {.algorithm = "serial"}});
  }
  const Problem large = {{{"input", sawtooth({1, 16, 64, 48}, 9, 4)},
                          {"weight", sawtooth({48, 16, 3, 3}, 5, 2)},
                          {"grad_out", sawtooth({1, 48, 64, 48}, 7, 3)}},
                         {{"padding", 1}}};
  check(large, compiled);
  check(large, {{}});
}

TEST_CASE("random geometries have no faults at any tiling") {
  const std::vector<Setup> setups = {
      {Target::cpu(8, 16)}, {Target::cpu(16, 32)},   {Target::cpu(4, 32)},
      {Target::cuda()},     {.algorithm = "serial"}, {.target = Target::cpu(8, 16), .named_sizes = true}};
  for (std::uint64_t seed = 0; seed < 240; ++seed)
    check(random_problem(seed), {setups[seed % setups.size()]});
  for (std::uint64_t seed = 300; seed < 312; ++seed)
    check(random_problem(seed), {{.target = Target::cuda(), .named_sizes = true}});
}

TEST_CASE("a GPU's ways with strides, single taps and single channels") {
  for (const Problem& problem :
       {problem_of(2, 1, 5, 6, {8, 3, 2, 1}, {12, 3, 2, 1}),
        problem_of(1, 2, 3, 2, {9, 3, 3, 2, 2}, {20, 4, 4, 1, 6}),
        problem_of(1, 1, 2, 3, {20, 2, 9}, {7, 1, 2}), problem_of(2, 1, 8, 12, {4}, {6}),
        problem_of(2, 4, 1, 1, {6, 3, 1, 1}, {8, 3, 1, 1})})
    check(problem, {{Target::cuda()}, {Target::cuda(), "cuda"}});
}

TEST_CASE("random geometries on the devices") {
  for (std::uint64_t seed = 1000; seed < 1008; ++seed) {
    check(random_problem(seed), {{Target::cpu(), "cpu", "fast", seed % 4 == 0}});
    if (seed % 3 == 0) check(random_problem(seed), {{Target::vulkan(), "vulkan"}});
  }
}

TEST_CASE("Winograd's kernels are exact on small integers") {
  const std::vector<Problem> problems = {
      problem_of(5, 1, 12, 13, {4, 3, 1, 1}, {5, 3, 1, 1}),        // Several images in a patch.
      problem_of(1, 2, 17, 12, {7, 3, 1, 0}, {71, 3, 1, 2}, f16),  // Several patches across a line.
      problem_of(1, 1, 70, 67, {7, 3, 1, 2}, {9, 3, 1, 0}),        // Several blocks of channels.
      problem_of(3, 1, 16, 12, {29, 3, 1, 1}, {22, 3, 1, 1})};     // Several parts.
  for (const Problem& problem : problems) {
    const OpProgram op(registry().at("conv2d_backward"), to_inputs(problem.tensors), problem.attributes);
    CHECK_NE(op.program().to_text().find("shared factors"), std::string::npos);
    check(problem,
          {{Target::cpu(16, 32)}, {Target::cpu(8, 16)}, {Target::cpu(4, 32)}, {Target::cpu(), "cpu"}});
  }
}

/// Checks the forward pass alone, with constant weights, and returns its program's text.
std::string check_forward(const Problem& problem, const Target& target,
                          const std::string& backend = "reference") {
  if (backend != "reference" && test::is_left_out(backend)) return "";
  INFO(problem.describe(), " for ", target.vector_lanes(), " lanes on ", backend);
  OpInputs inputs = to_inputs(problem.tensors);
  inputs.erase("grad_out");
  OpInputs types = inputs;
  const Tensor& input = problem.tensors["input"];
  if (input.shape()[0] == 2)
    types.at("input") =
        TensorSpec{input.dtype(), {"n", input.shape()[1], input.shape()[2], input.shape()[3]}};
  const OpProgram op(registry().at("conv2d"), types, problem.attributes,
                     {.target = target, .constant = {"weight"}});
  CHECK_EQ(test::difference(test::run_on(backend, op.program(), op.arguments(inputs)),
                            {{"out", loop_nest(problem.tensors, problem.attributes)["out"]}}),
           "");
  return op.program().to_text();
}

TEST_CASE("random geometries with channels in the lanes: depthwise, and with constant weights") {
  const std::vector<Target> targets = {Target::cpu(8, 16), Target::cpu(16, 32), Target::cpu(4, 32)};
  std::mt19937_64 random(7);
  const auto pick = [&](const std::vector<std::int64_t>& choices) {
    return choices[random() % choices.size()];
  };
  const auto window = [&](const std::vector<std::int64_t>& sizes) {
    while (true) {
      const Window w{pick(sizes), pick({1, 1, 2, 3, 3, 7}), pick({1, 1, 2, 3}), pick({0, 0, 1, 3}),
                     pick({1, 1, 1, 2})};
      if (w.spare() >= 0 && w.padding < w.kernel) return w;
    }
  };
  int depthwise = 0, packed = 0;
  for (std::size_t i = 0; i < 72; ++i) {
    const Window y = window({1, 4, 7, 13}), x = window({2, 7, 12, 16, 29});
    const Shape sizes = i % 2 == 0
                            ? Shape{pick({1, 2}), pick({9, 16, 19}), 1, 1}
                            : Shape{pick({1, 2}), pick({1, 1, 2}), pick({1, 3, 7}), pick({16, 21, 35})};
    const Problem problem = problem_of(sizes[0], sizes[1], sizes[2], sizes[3], y, x, i % 7 == 0 ? f16 : f32);
    const std::string text = check_forward(problem, targets[i % 3]);
    depthwise += text.find("kernel depthwise") != std::string::npos ? 1 : 0;
    packed += text.find("kernel packed") != std::string::npos ? 1 : 0;
    if (i % 9 == 0) check_forward(problem, Target::cpu(), "cpu");
  }
  CHECK_EQ(depthwise, 36);
  CHECK_GT(packed, 20);
}

TEST_CASE("channels in the lanes, over several patches and chunks") {
  for (const Problem& problem :
       {problem_of(1, 9, 1, 1, {41, 3, 1, 1}, {139, 5, 1, 2}),
        problem_of(1, 9, 1, 1, {19, 3, 2, 1}, {261, 3, 2, 1}), problem_of(2, 1, 301, 37, {5}, {7}),
        problem_of(1, 1, 61, 50, {7, 3, 2, 1}, {9, 3, 2, 1}),
        problem_of(1, 1, 2, 17, {2, 2}, {1103, 3, 1, 1}), problem_of(1, 1, 9, 16, {37}, {31}),
        problem_of(1, 1, 141, 139, {5, 3, 1, 1}, {11, 3, 1, 1})}) {
    check_forward(problem, Target::cpu(8, 16));
    check_forward(problem, Target::cpu(), "cpu");
  }
}

TEST_CASE("in a graph, convolutions with constant weights take strided inputs and fused stores") {
  const TensorMap weights = {{"pointwise", sawtooth({17, 9, 1, 1}, 5, 2)},
                             {"depthwise", sawtooth({17, 1, 3, 3}, 4, 2)},
                             {"square", sawtooth({17, 17, 3, 3}, 3, 1)},
                             {"strided", sawtooth({19, 17, 3, 3}, 5, 2)}};
  const Tensor image = sawtooth({1, 9, 7, 9}, 7, 3);
  const auto result = [&](const char* algorithm, const std::string& backend) {
    Graph graph("block");
    Arguments arguments = {{"x", image}};
    const auto layer = [&](const Value& x, const std::string& name, Attributes attributes) {
      arguments.emplace_back(name, weights[name]);
      attributes.set("algorithm", algorithm);
      return conv2d(x, graph.weight(name, weights[name]), {}, attributes);
    };
    Value x = relu(layer(transpose(graph.input("x", image), {0, 3, 1, 2}), "pointwise", {}));
    x = relu(x + layer(x, "depthwise", {{"padding", 1}, {"groups", 17}}));
    x = relu(x + layer(x, "square", {{"padding", 1}}));
    graph.output("out", layer(x, "strided", {{"padding", 1}, {"stride", 2}}));
    return test::run_on(backend, graph.program(), arguments);
  };
  const TensorMap expected = result("serial", "reference");
  CHECK_EQ(test::difference(result("fast", "reference"), expected), "");
  if (!test::is_left_out("cpu")) CHECK_EQ(test::difference(result("fast", "cpu"), expected), "");
}

TEST_CASE("long sums are split, so that no GPU invocation loops for long") {
  const EvaluateOptions brief = {.max_steps = 50'000};
  const auto check_brief = [&](const Problem& problem) {
    const OpProgram op(registry().at("conv2d_backward"), to_inputs(problem.tensors), problem.attributes,
                       {.target = Target::vulkan()});
    const TensorMap expected = loop_nest(problem.tensors, problem.attributes);
    for (const auto& [name, tensor] :
         evaluate(op.program(), op.arguments(to_inputs(problem.tensors)), brief)) {
      CHECK_EQ(test::difference({{name, tensor}}, {{name, expected[name]}}), "");
    }
  };
  check_brief(problem_of(1, 1, 1, 17, {}, {70'000, 2}));
  check_brief(problem_of(3, 1, 1, 1, {20'000}, {2, 2, 1, 1}));
  check_brief(problem_of(1, 1, 1, 70'000, {}, {}));
  check(problem_of(1, 1, 70'000, 1, {}, {}), {{Target::vulkan()}});
  check(problem_of(2, 1, 2, 9, {3}, {9000, 3, 1, 1}), {{Target::cpu(), "cpu"}});
}

TEST_CASE("either kind of gradient can be had alone") {
  const Problem problem = problem_of(2, 1, 2, 3, {4, 3}, {5, 2});
  const TensorMap expected = loop_nest(problem.tensors, problem.attributes);
  const auto only = [&](const char* wanted) {
    return registry().run("conv2d_backward", to_inputs(problem.tensors), {{"gradients", wanted}});
  };
  CHECK_EQ(test::difference(only("input"), {{"grad_input", expected["grad_input"]}}), "");
  CHECK_EQ(test::difference(only("parameters"),
                            {{"grad_weight", expected["grad_weight"]}, {"grad_bias", expected["grad_bias"]}}),
           "");
}

TEST_CASE("edge cases") {
  const std::vector<Setup> setups = {{}, {.algorithm = "serial"}, {.named_sizes = true}, {Target::vulkan()}};
  SUBCASE("an empty batch") { check(problem_of(0, 1, 2, 9, {4, 3}, {4, 3}), setups); }
  SUBCASE("no input channels") { check(problem_of(2, 1, 0, 3, {4, 3}, {4, 3}), setups); }
  SUBCASE("depthwise") { check(problem_of(2, 5, 1, 2, {9, 3, 1, 1}, {20, 3, 1, 1}), setups); }
  SUBCASE("a stride longer than the image") {
    check(problem_of(1, 1, 2, 2, {3, 2, 1'000'000'000}, {3, 1, 7}), {{}});
  }
  SUBCASE("a dilation longer than the image") {
    check(problem_of(1, 1, 2, 2, {3, 3, 1, 100'000, 100'000}, {3, 3, 2, 100'001, 100'000}), {{}});
  }
}

TEST_CASE("`padding=same` puts an odd zero after the image, and `valid` adds none") {
  const TensorMap tensors = {{"input", Tensor::of<float>({1, 2, 3}, {1, 1, 1, 3})},
                             {"weight", Tensor::of<float>({1, 10, 100, 1000}, {1, 1, 1, 4})},
                             {"grad_out", Tensor::of<float>({1, 2, 4}, {1, 1, 1, 3})}};
  const TensorMap expected = {{"out", Tensor::of<float>({3210, 321, 32}, {1, 1, 1, 3})},
                              {"grad_input", Tensor::of<float>({12, 124, 1240}, {1, 1, 1, 3})},
                              {"grad_weight", Tensor::of<float>({10, 17, 8, 3}, {1, 1, 1, 4})},
                              {"grad_bias", Tensor::of({7.0F})}};
  const std::vector<Setup> setups = {{}, {Target::vulkan()}, {.named_sizes = true}, {.algorithm = "serial"}};
  for (const Setup& setup : setups)
    CHECK_EQ(test::difference(run({tensors, {{"padding", "same"}}}, setup), expected), "");

  for (std::int64_t kernel = 1; kernel <= 6; ++kernel) {
    for (const std::int64_t dilation : {1, 2, 3}) {
      Problem problem = problem_of(2, 1, 2, 3, {4, 7 - kernel, 1, 9, dilation}, {11, kernel, 1, 9, dilation});
      problem.tensors.set("grad_out", sawtooth({2, 3, 4, 11}, 7, 3));
      problem.attributes.set("padding", "same");
      INFO(problem.describe());
      CHECK_EQ(test::difference(run(problem, setups[static_cast<std::size_t>(kernel + dilation) % 3]),
                                run(problem, setups.back())),
               "");
    }
  }

  Problem valid = problem_of(1, 1, 2, 2, {5, 2, 2}, {5, 3});
  const TensorMap unpadded = loop_nest(valid.tensors, valid.attributes);
  valid.attributes.set("padding", "valid");
  CHECK_EQ(test::difference(run(valid, {}), unpadded), "");
}

TEST_CASE("input that no window reads does not reach a result, even if it is NaN") {
  const Problem problem = problem_of(1, 1, 1, 6, {6, 3, 2}, {6, 3, 2});
  for (std::size_t i = 0; i < 36; ++i) {
    if (i % 6 == 5 || i >= 30) problem.tensors["input"].set(i, std::numeric_limits<float>::quiet_NaN());
  }
  check(problem, {{}, {Target::vulkan()}});
}

TEST_CASE("an image without a batch, and a strided input") {
  const Problem problem = problem_of(1, 1, 3, 2, {5, 3}, {5, 2});
  const TensorMap expected = loop_nest(problem.tensors, problem.attributes);
  OpInputs inputs = to_inputs(problem.tensors);
  inputs.at("input") = problem.tensors["input"].reshape({3, 5, 5}).transpose(0, 2).to_host().transpose(0, 2);
  inputs.at("grad_out") = problem.tensors["grad_out"].reshape({2, 3, 4});
  CHECK_EQ(test::difference(registry().run("conv2d_backward", inputs),
                            {{"grad_input", expected["grad_input"].reshape({3, 5, 5})},
                             {"grad_weight", expected["grad_weight"]},
                             {"grad_bias", expected["grad_bias"]}}),
           "");
  inputs.erase("grad_out");
  CHECK_EQ(test::difference(registry().run("conv2d", inputs), {{"out", expected["out"].reshape({2, 3, 4})}}),
           "");
}

TEST_CASE("mistakes are named") {
  const auto error = [](const std::string& input, const std::string& weight,
                        const Attributes& attributes = {}, const std::string& grad_out = "f32[1,6,3,3]") {
    const OpInputs inputs = {{"input", TensorSpec::parse(input)},
                             {"weight", TensorSpec::parse(weight)},
                             {"bias", TensorSpec::parse("f32[6]")},
                             {"grad_out", TensorSpec::parse(grad_out)}};
    const Diagnostic found =
        test::error_of([&] { OpProgram(registry().at("conv2d_backward"), inputs, attributes); });
    return fmt::format("{}: {}", name_of(found.code), found.message);
  };
  const auto says = [](const std::string& text, const std::string& code, const std::string& part) {
    CAPTURE(text);
    CHECK((text.starts_with(code) && text.find(part) != std::string::npos));
  };
  const std::string input = "f32[1,4,5,5]";
  const std::string weight = "f32[6,4,3,3]";
  says(error("i32[1,4,5,5]", weight), "type-mismatch", "i32");
  says(error(input, "f16[6,4,3,3]"), "type-mismatch", "`weight` is f16");
  says(error("f32[5,5]", weight), "shape-mismatch", "rank 4");
  says(error(input, "f32[6,3,3,3]"), "shape-mismatch", "must have 3 channels");
  says(error(input, "f32[6,1,3,3]", {{"groups", 4}}), "shape-mismatch", "4 groups");
  says(error(input, "f32[5,4,3,3]"), "shape-mismatch", "`bias`");
  says(error(input, "f32[6,4,0,3]"), "shape-mismatch", "height is 0");
  says(error(input, weight, {{"dilation", {1, 3}}}), "shape-mismatch", "spans 7");
  says(error(input, weight, {}, "f32[1,6,3,4]"), "shape-mismatch", "[1, 6, 3, 3]");
  says(error("f32[1,4,0,5]", weight, {{"padding", 2}}), "empty-input", "empty");
  says(error(input, weight, {{"stride", 0}}), "invalid-argument", "`stride`");
  says(error(input, weight, {{"padding", {0, -1}}}), "invalid-argument", "`padding`");
  says(error(input, weight, {{"padding", 2'000'000'000}}), "invalid-size", "padding");
  says(error(input, weight, {{"stride", {1, 1, 1}}}), "invalid-argument", "stride");
  says(error(input, weight, {{"padding", "same"}, {"stride", {1, 2}}}), "invalid-argument", "stride of 1");
  says(error(input, weight, {{"padding", "full"}}), "invalid-argument", "same or valid");
  says(error("f32[weight,4,5,5]", weight), "duplicate-name", "`weight` names one of the op's tensors");
}

TEST_CASE("an output that is too large is refused with its shape") {
  const OpInputs inputs = {{"input", Tensor(f32, {1, 1, 1, 1})}, {"weight", Tensor(f32, {1, 1, 1, 1})}};
  const Diagnostic found = test::error_of([&] { registry().run("conv2d", inputs, {{"padding", 100'000}}); });
  CHECK_EQ(found.code, ErrorCode::limit_exceeded);
  CHECK_NE(found.message.find("[1, 1, 200001, 200001]"), std::string::npos);
}

}  // namespace
}  // namespace kiln
