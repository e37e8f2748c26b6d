// The math functions as compiled code.

#include <doctest/doctest.h>
#include <fmt/core.h>

#include <algorithm>
#include <cstdlib>
#include <limits>
#include <string>
#include <vector>

#include <kiln/compare.h>
#include <kiln/evaluate.h>

#include "tests/support/checks.h"
#include "tests/support/devices.h"

namespace kiln {

namespace {

constexpr const char* sweep = R"(program sweep {{
  param stride: u32
  buffer worst: write f32[65536]

  kernel main workgroup(64) groups(1024) {{
    var largest = 0.0
    for high in 0..65536 step stride {{
      let x = bitcast<f32>(global_id.x + (high << 16))
      let actual = {0}(x)
      let exact = {0}(f64(x))
      let binade = bitcast<f64>(bitcast<u64>(exact) & 0x7ff0000000000000)
      let error = f32(abs(f64(actual) - exact) / max(binade, 1.1754943508222875e-38) * 8388608)
      let same_special = (isnan(actual) && isnan(exact)) || (actual == f32(exact) && abs(actual) == inf)
      largest = max(largest, same_special ? 0 : (isnan(error) ? inf : error))
    }}
    worst[global_id.x] = largest
  }}
}})";

// Against the f64 definitions, which tests/ir holds against the C library. KILN_FULL_TESTS tries every f32.
TEST_CASE("f32 math is within 3 ULP in every binade") {
  // A binade is 128 values of `high`.
  const unsigned stride = std::getenv("KILN_FULL_TESTS") != nullptr ? 1 : 127;
  for (const Device& device : test::devices()) {
    if (device.name() != "cpu") continue;
    for (const char* name :
         {"exp", "exp2", "expm1", "log", "log2", "log1p", "sin", "cos", "tanh", "erf", "rsqrt"}) {
      SUBCASE(name) {
        const Executable executable = device.compile(parse(fmt::format(sweep, name)));
        const float worst =
            std::ranges::max(executable.run({{"stride", stride}})["worst"].to_vector<float>());
        fmt::print("f32 {}: {:.2f} ULP\n", name, worst);
        CHECK_LE(worst, 3);
      }
    }
  }
}

constexpr const char* pointwise = R"(program pointwise {{
  param n: u32
  buffer xs: read {0}[n]
  buffer out: write {0}[n]
  kernel main workgroup(64) groups(ceil_div(n, 64)) {{
    let i = global_id.x
    if i < n {{ let x = xs[i]; out[i] = {1} }}
  }}
}})";

/// A formula over x in [-2, 2), and how many epsilons a device without exact arithmetic may be off.
struct Formula {
  const char* text;
  double relative;
  double absolute = 0;
};

constexpr Formula formulas[] = {
    {"exp(x * 40)", 2},       {"exp2(x * 60)", 2},
    {"expm1(x)", 3},          {"log(x)", 3},
    {"log2(x)", 3},           {"log1p(x)", 3},
    {"sin(x * 30000)", 0, 2}, {"cos(x * 30000)", 0, 2},
    {"sin(x * 1e30)", 3},     {"tanh(x * x * x)", 4},
    {"erf(x * x * x)", 4},    {"rsqrt(x)", 3},
    {"pow(x, 3)", 32},        {"pow(abs(x), x * 2)", 32},
};

TEST_CASE("an exact device gives the reference's bits, and any other comes close") {
  for (const DType type : {f32, f64}) {
    const double epsilon = type == f32 ? 0x1p-23 : 0x1p-52;
    const Tensor xs = test::random_tensor(type, {4001}, 1);
    xs.set(0, 0.0);
    xs.set(1, std::numeric_limits<double>::infinity());
    xs.set(2, std::numeric_limits<double>::quiet_NaN());
    for (const Formula& formula : formulas) {
      const Program program = parse(fmt::format(pointwise, name_of(type), formula.text));
      const TensorMap expected = evaluate(program, {{"xs", xs}});
      for (const Device& device : test::devices()) {
        INFO(fmt::format("{} in {} on {}", formula.text, name_of(type), device.description()));
        const Numerics numerics = device.numerics();
        const Tolerance tolerance = numerics.fused_fma && numerics.exact_division && numerics.keeps_subnormals
                                        ? Tolerance{}
                                        : Tolerance{formula.relative * epsilon, formula.absolute * epsilon};
        const auto difference = compare(device.compile(program).run({{"xs", xs}}), expected, tolerance);
        CHECK_EQ(difference ? difference->message : "", "");
      }
    }
  }
}

TEST_CASE("on the CPU exp gives the reference's bits where it underflows and overflows, in any strip") {
  constexpr const char* edges = R"(program edges {{
    buffer out: write {0}[2, 2, 2048]
    kernel main workgroup({1}) groups(2048 / {1}, 2) {{
      let power = (group_id.y == 0 ? {2} : {3}) + {0}(global_id.x) / 32
      out[0, group_id.y, global_id.x] = exp2(power)
      out[1, group_id.y, global_id.x] = exp(power * 0.6931)
    }}
  }})";
  for (const int lanes : {1, 8, 16, 64}) {
    for (const std::string& text :
         {fmt::format(edges, "f32", lanes, -160, 100), fmt::format(edges, "f64", lanes, -1080, 1000)}) {
      const Program program = parse(text);
      CHECK_EQ(test::difference(test::run_on("cpu", program, {}), evaluate(program, {})), "");
    }
  }
}

}  // namespace

}  // namespace kiln
