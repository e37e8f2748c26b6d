// Derived gradients, against finite differences and values that are worked out.

#include <cmath>
#include <cstdlib>

#include <doctest/doctest.h>
#include <fmt/core.h>

#include <kiln/evaluate.h>
#include <kiln/gradient.h>

#include "tests/support/checks.h"
#include "tests/support/folder.h"
#include "tests/support/random_expressions.h"
#include "tests/support/random_program.h"
#include "tests/support/random_smooth.h"
#include "tests/support/shrink.h"

using namespace kiln;
using namespace kiln::test;

namespace {

double dot(const Tensor& a, const Tensor& b) {
  double sum = 0;
  for (std::size_t i = 0; i < a.size(); ++i) sum += a.get(i).to_double() * b.get(i).to_double();
  return sum;
}

/// Empty if, for random weights on the results, each input's gradient has the slope that the program has
/// along a random direction. A kink may lie within one step, so several are tried.
std::string misjudged(const Program& program, const Program& derived, const TensorMap& inputs,
                      std::uint64_t seed) {
  TensorMap weights, given = inputs;
  for (const auto& [name, result] : evaluate(program, inputs, {.threads = 1})) {
    weights.set(name, random_tensor(f64, result.shape(), ++seed));
    given.set("grad_" + name, weights[name]);
  }
  for (const auto& [name, found] : evaluate(derived, given, {.threads = 1})) {
    const std::string input = name.substr(std::string_view("grad_").size());
    const Tensor direction = random_tensor(f64, found.shape(), ++seed);
    const auto loss = [&](double step) {
      const Tensor moved(f64, direction.shape());
      for (std::size_t i = 0; i < moved.size(); ++i)
        moved.set(i, inputs[input].get(i).to_double() + step * direction.get(i).to_double());
      TensorMap changed = inputs;
      changed.set(input, moved);
      double sum = 0;
      for (const auto& [output, result] : evaluate(program, changed, {.threads = 1}))
        sum += dot(result, weights[output]);
      return sum;
    };
    const double slope = dot(found, direction);
    double expected = 0;
    const auto agrees = [&](double step) {
      expected = (loss(step) - loss(-step)) / (2 * step);
      return std::abs(slope - expected) <= 2e-6 * (1 + std::abs(expected));
    };
    if (!agrees(1e-6) && !agrees(3e-8) && !agrees(2e-9))
      return fmt::format("{} gives the slope {}, not {}", name, slope, expected);
  }
  return "";
}

/// One invocation, with `x` and `y` of two elements.
Program small(const std::string& body, const std::string& before = "") {
  return parse(
      before +
      "program p {\nbuffer x: read f64[2]; buffer y: write f64[2] = 0\nkernel k workgroup(1) groups(1) {\n" +
      body + "\n}}");
}

Tensor pair(double a, double b) {
  const Tensor tensor(f64, {2});
  tensor.set(0, a);
  tensor.set(1, b);
  return tensor;
}

void check_gradient(const Program& program, const Tensor& x, const Tensor& expected) {
  CHECK_EQ(
      difference(evaluate(gradient(program), {{"x", x}, {"grad_y", pair(1, 10)}}), {{"grad_x", expected}}),
      "");
}

}  // namespace

TEST_CASE("random programs have the gradients that finite differences give, and no fault") {
  const std::uint64_t rounds = std::getenv("KILN_FULL_TESTS") != nullptr ? 6 : 1;
  for_each_seed(300, [&](std::uint64_t first) {
    for (std::uint64_t seed = first * rounds; seed < (first + 1) * rounds; ++seed) {
      const SmoothProgram made = random_smooth_program(seed);
      const Program program = parse(made.text);
      const GradientOptions options{seed % 5 == 0 ? std::vector<std::string>{"w"}
                                                  : std::vector<std::string>()};
      std::string problem;
      try {
        problem = misjudged(program, parse(gradient(program, options).to_text()), made.inputs, seed);
      } catch (const Error& error) {
        problem = error.what();
      }
      CHECK_MESSAGE(problem.empty(), problem, "\n", program.to_text());
    }
  });
}

TEST_CASE("whatever the indices, an element that several invocations reach keeps its atomic") {
  int without_atomics = 0;
  for_each_seed(600, [&](std::uint64_t seed) {
    Dice dice(seed);
    const auto index = [&] {
      std::vector<std::string> parts = {
          "local_id.x",  "local_id.y",  "group_id.x",      "group_id.y",      "i",    "j",
          "global_id.x", "local_index", "global_id.x / 2", "global_id.x % 2", "i / w"};
      std::string sum = dice.number(0, 1);
      for (std::size_t part = 0; part < parts.size(); ++part) {
        if (dice.percent(part < 6 ? 70 : 12))
          sum += fill(" + #0 * #1",
                      {parts[part], dice.word({"1", "1", "2", "4", "4", "8", "16", "w", "(4 * w)"})});
      }
      return dice.percent(10) ? fill("(#0) #1", {sum, dice.word({"% 5", "/ 2", "& 6", ">> 1"})}) : sum;
    };
    const auto load = [&] {
      return dice.percent(50)
                 ? fill("x[#0]", {index()})
                 : fill("v[#0, #1]", {dice.word({"0", "group_id.x", "local_id.x", "j"}), index()});
    };
    const std::string first = load(), second = dice.percent(25) ? load() : first;
    const std::string store =
        dice.percent(30) ? fill("y[me + 64 * ((#0) % 4)] = t", {index()})
                         : fill("y[me * 4 + #0] #1 t",
                                {dice.word({"0", "j", "j / 2", "i % 2 + j"}), dice.word({"=", "=", "+="})});
    const Program program = parse(
        fill(R"(program p { param w: u32 = #0; buffer x: read f64[1536]; buffer y: write f64[256] = 0
      view v: f64[4, 1024] of x strides(#1, 1)
      kernel k workgroup(#2, #3) groups(#4, #5) {
        let me = (group_id.y * 2 + group_id.x) * 8 + local_index
        for i in #6 { for j in 0..#7 { if #8 { let t = #9; )",
             {dice.number(0, 3), dice.word({"0", "1", "64", "w"}), dice.word({"1", "2", "4"}),
              dice.word({"1", "1", "2"}), dice.number(1, 2), dice.word({"1", "1", "2"}),
              dice.word({"0..1", "0..w", "local_index..8 step 4", "local_id.x..w + 4 step 2",
                         "group_id.x * 4..min(group_id.x * 4 + 5, 4 * w) step 4"}),
              dice.number(1, 3),
              dice.word({"true", "local_index == 0", "local_id.x < 2", "local_id.y == 0", "group_id.x == j"}),
              first + " * " + second}) +
        store + " } } } } }");
    const Program derived = gradient(program);
    without_atomics += has(derived.to_text(), "atomic_") ? 0 : 1;
    CAPTURE(program.to_text());
    const TensorMap inputs = {{"x", random_tensor(f64, {1536}, seed)}};
    try {
      evaluate(program, inputs, {.threads = 1});
    } catch (const Error&) {
      return;  // Its own stores race.
    }
    CHECK_EQ(misjudged(program, derived, inputs, seed), "");
  });
  CHECK_GT(without_atomics, 50);
}

TEST_CASE("a call computes what its function does when written out") {
  for_each_seed(100, [](std::uint64_t seed) {
    const SmoothProgram made = random_smooth_program(seed);
    CHECK_EQ(
        difference(evaluate(parse(made.text), made.inputs, {.threads = 1}),
                   evaluate(parse(random_smooth_program(seed, false).text), made.inputs, {.threads = 1})),
        "");
  });
}

TEST_CASE("a program of any types has a gradient that runs without a fault, or is refused") {
  int derived = 0;
  for_each_seed(150, [&](std::uint64_t seed) {
    const RandomProgram made = random_program(seed);
    const Program program = parse(without_marks(made.marked_text));
    std::optional<Program> backward;
    try {
      backward = gradient(program);
    } catch (const Error& error) {
      CHECK_MESSAGE((has(error.what(), "cannot be derived") || has(error.what(), "and so no gradient")),
                    error.what());
      return;
    }
    Arguments arguments = made.arguments;
    for (const auto& [name, result] : evaluate(program, made.arguments, {.threads = 1})) {
      if (is_float(result.dtype()))
        arguments.push_back({"grad_" + name, random_tensor(result.dtype(), result.shape(), seed)});
    }
    CHECK_NOTHROW(evaluate(*backward, arguments, {.threads = 1}));
    ++derived;
  });
  CHECK_GT(derived, 0);
}

TEST_CASE("mistakes that are planted in a gradient are caught") {
  const std::vector<std::pair<std::string, std::string>> mistakes = {
      {"barrier\n", "\n"}, {" += ", " = "}, {" + ", " - "}, {" * cos(", " * sin("}};
  for (const auto& [right, wrong] : mistakes) {
    int caught = 0;
    for (std::uint64_t seed = 1; seed <= 40 && caught < 3; ++seed) {
      const SmoothProgram made = random_smooth_program(seed);
      const Program program = parse(made.text);
      std::string text = gradient(program).to_text();
      const std::size_t at = text.rfind(right);
      if (at == std::string::npos) continue;
      const Program planted = parse(text.replace(at, right.size(), wrong));
      try {
        caught += misjudged(program, planted, made.inputs, seed).empty() ? 0 : 1;
      } catch (const Error&) {
        ++caught;
      }
    }
    CHECK_MESSAGE(caught == 3, right);
  }
}

TEST_CASE("a branch that is not taken gives no NaN") {
  check_gradient(small("for i in 0..2 { y[i] = x[i] > 0 ? sqrt(x[i]) : 3 * x[i] }"), pair(4, -1),
                 pair(0.25, 30));
  check_gradient(small("for i in 0..2 { let r = 1 / x[i]\n if x[i] != 0 { y[i] = r } }"), pair(0, 2),
                 pair(0, -2.5));
}

TEST_CASE("a value can be detached, and a function can have its own derivative") {
  check_gradient(small("y[0] = x[0] * detach(x[0]); y[1] = with_gradient(floor(x[1]), x[1])"), pair(3, 2.5),
                 pair(3, 10));
  check_gradient(small("y[0] = snap(x[0], x[1])",
                       "fn snap(a, b) { return round(a) * b }\nderivative snap(a) { return b }\nderivative "
                       "snap(b) { return round(a) }\n"),
                 pair(2.75, 5), pair(5, 3));
}

TEST_CASE("what cannot be derived is refused at its line") {
  for (const char* body : {"y[0] = bitcast<f64>(bitcast<u64>(x[0]) >> 1)", "y[0] = atomic_add(y[1], x[0])"}) {
    const Diagnostic error = error_of([&] { gradient(small(body)); });
    CHECK(has(error.message, "the gradient cannot be derived"));
    CHECK_EQ(error.location.line, 4);
  }
  CHECK_EQ(error_of([] { gradient(small("y[0] = x[0]"), {{"z"}}); }).code, ErrorCode::unknown_name);
}

TEST_CASE("a loop past its tape is a fault, and the tape can be made longer") {
  const Program derived =
      gradient(small("var a = x[0]\nvar i = 0.0\nwhile i < 2000 { a *= x[1]; i += 1 }\ny[0] = a"));
  Arguments arguments = {{"x", pair(3, 1)}, {"grad_y", pair(1, 1)}};
  CHECK(has(error_of([&] { evaluate(derived, arguments); }).message, "max_trips"));
  arguments.push_back({"max_trips", 2001});
  CHECK_EQ(difference(evaluate(derived, arguments), {{"grad_x", pair(1, 6000)}}), "");
}

TEST_CASE("atomics remain only where several invocations add to one element") {
  const auto has_atomics = [](const std::string& path) {
    return has(gradient(parse(contents_of(source_path(path)))).to_text(), "atomic_");
  };
  CHECK_FALSE(has_atomics("tools/bench/kernels/smooth_l1.kir"));
  CHECK_FALSE(has_atomics("tools/bench/kernels/ln_scale_backward.kir"));
  CHECK(has_atomics("tests/programs/gather.kir"));
}
