// Every operator and cast, at the edges of every type: each device gives the reference's bits.

#include <cmath>
#include <limits>

#include <doctest/doctest.h>
#include <fmt/core.h>
#include <kiln/evaluate.h>

#include "tests/support/checks.h"
#include "tests/support/devices.h"

namespace kiln::test {
namespace {

constexpr std::array all_types = {boolean, i8, u8, i16, u16, i32, u32, i64, u64, f16, bf16, f32, f64};

template <class Float>
void add_float_edges(std::vector<Scalar>& values) {
  using Limits = std::numeric_limits<Float>;
  for (const Float x : {Limits::denorm_min(), Limits::min(), Limits::max(), 1 + Limits::epsilon(),
                        Float{0.5} - Limits::epsilon() / 4, 1 / Limits::epsilon() - Float{0.5}}) {
    values.insert(values.end(), {x, -x});
  }
}

std::vector<Scalar> edges(DType type) {
  std::vector<Scalar> values;
  if (is_float(type)) {
    // Ties of f16 and bf16, both ends of f16, and the ends of the integer types.
    for (const double x : {0.0,
                           0.5,
                           1.0,
                           1.5,
                           2.5,
                           3.0,
                           1 / 3.0,
                           1 + 0x1p-11,
                           1 + 0x3p-11,
                           1 + 0x1p-11 + 0x1p-40,
                           1 + 0x1p-8,
                           1 + 0x3p-8,
                           1 + 0x1p-8 + 0x1p-40,
                           0x1p-25,
                           0x3p-25,
                           0x1p-14 - 0x1p-26,
                           128.5,
                           255.9,
                           65504.0,
                           65519.9,
                           65520.0,
                           1e8,
                           0x1p31,
                           0x1p32,
                           0x1p63,
                           0x1p64,
                           HUGE_VAL}) {
      values.insert(values.end(), {x, -x});
    }
    values.emplace_back(std::nan(""));
    add_float_edges<float>(values);
    if (type == f64) add_float_edges<double>(values);
  } else {
    for (const std::uint64_t x : {0ULL,
                                  1ULL,
                                  2ULL,
                                  3ULL,
                                  7ULL,
                                  31ULL,
                                  32ULL,
                                  33ULL,
                                  63ULL,
                                  64ULL,
                                  127ULL,
                                  128ULL,
                                  0x8000ULL,
                                  0x100'0001ULL,
                                  0x101'0001ULL,
                                  0x7fff'ffffULL,
                                  0x8000'0000ULL,
                                  0x8000'0081ULL,
                                  0x1'0000'0000ULL,
                                  0x1234'5678'9abc'def1ULL,
                                  0x4000'0040'0000'0001ULL,
                                  0x7fff'ffff'ffff'ffffULL,
                                  0x8000'0000'0000'0000ULL}) {
      values.insert(values.end(), {x, 0 - x});
    }
  }
  for (Scalar& value : values) value = value.cast(type);
  return values;
}

/// `a` and `b` run through every pair of edges, and `c` through the edges in another order.
TensorMap operands(DType type) {
  const std::vector<Scalar> values = edges(type);
  const std::size_t n = values.size();
  const Shape shape = {static_cast<std::int64_t>(n * n)};
  TensorMap inputs = {{"a", Tensor(type, shape)}, {"b", Tensor(type, shape)}, {"c", Tensor(type, shape)}};
  for (std::size_t i = 0; i < n * n; ++i) {
    inputs["a"].set(i, values[i / n]);
    inputs["b"].set(i, values[i % n]);
    inputs["c"].set(i, values[(i / n * 5 + i * 3) % n]);
  }
  return inputs;
}

struct Formula {
  std::string text;  ///< Over x, y and z.
  DType type;
};

std::vector<Formula> formulas(DType type, std::initializer_list<const char*> texts) {
  std::vector<Formula> list;
  for (const char* text : texts) list.push_back({text, type});
  return list;
}

Program program_for(DType type, const std::vector<Formula>& list) {
  std::string buffers;
  std::string stores;
  for (std::size_t k = 0; k < list.size(); ++k) {
    buffers += fmt::format("buffer out{}: write {}[n]\n", k, name_of(list[k].type));
    stores += fmt::format("out{}[i] = {}\n", k, list[k].text);
  }
  return parse(fmt::format(R"(program values {{
    type T = {}
    param n: u32
    buffer a: read T[n]; buffer b: read T[n]; buffer c: read T[n]
    {}
    kernel main workgroup(32) groups(ceil_div(n, 32)) {{
      let i = global_id.x
      if i >= n {{ return }}
      let x = a[i]; let y = b[i]; let z = c[i]
      {}
    }}
  }})",
                           name_of(type), buffers, stores));
}

/// Subnormal as an f32 or as an f64, or so near that a step on the way to it may have been.
bool is_tiny(Scalar value) {
  const double size = std::abs(value.to_double());
  return (size > 0 && size <= 0x1p-1022) || (size >= 0x1p-150 && size <= 0x1p-126);
}

bool is_inexact(const Numerics& numerics, DType type, std::string_view formula) {
  const auto has = [&](std::string_view word) { return formula.find(word) != std::string_view::npos; };
  return is_float(type) &&
         ((has("fma") && !numerics.fused_fma) || ((has("/") || has("sqrt")) && !numerics.exact_division));
}

std::string first_mismatch(const TensorMap& inputs, const Tensor& got, const Tensor& wanted, bool flushes) {
  const Tensor& a = inputs["a"];
  const Tensor& b = inputs["b"];
  const Tensor& c = inputs["c"];
  for (std::size_t i = 0; i < got.size(); ++i) {
    if (got.get(i) == wanted.get(i)) continue;
    if (std::isnan(got.get(i).to_double()) && std::isnan(wanted.get(i).to_double())) continue;
    if (flushes && std::ranges::any_of(std::array{a.get(i), b.get(i), c.get(i), wanted.get(i)}, is_tiny))
      continue;
    return fmt::format("{}, not {}, at x = {}, y = {}, z = {}", got.get(i).to_string(),
                       wanted.get(i).to_string(), a.get(i).to_string(), b.get(i).to_string(),
                       c.get(i).to_string());
  }
  return "";
}

void check_formulas(DType type, const std::vector<Formula>& list) {
  const TensorMap inputs = operands(type);
  const Arguments arguments = {{"a", inputs["a"]}, {"b", inputs["b"]}, {"c", inputs["c"]}};
  const Program program = program_for(type, list);
  const TensorMap expected = evaluate(program, arguments);
  for (const Device& device : devices()) {
    const Numerics numerics = device.numerics();
    const TensorMap results = device.compile(program).run(arguments);
    for (std::size_t k = 0; k < list.size(); ++k) {
      if (is_inexact(numerics, type, list[k].text)) continue;
      INFO(list[k].text, " of ", name_of(type), " on ", device.name());
      const std::string out = fmt::format("out{}", k);
      CHECK_EQ(first_mismatch(inputs, results[out], expected[out], !numerics.keeps_subnormals), "");
    }
  }
}

TEST_CASE("integer operators") {
  for (const DType type : {i32, u32, i64, u64}) {
    check_formulas(type,
                   formulas(type, {"-x",           "~x",        "x + y",          "x - y",          "x * y",
                                   "x / y",        "x % y",     "x << y",         "x >> y",         "x & y",
                                   "x | y",        "x ^ y",     "ceil_div(x, y)", "popcount(x)",    "clz(x)",
                                   "mul_hi(x, y)", "min(x, y)", "max(x, y)",      "clamp(x, y, z)", "abs(x)",
                                   "x / 7",        "x % 7",     "x / 8",          "x % 8",          "x / 0",
                                   "x >> 33",      "x * y + z"}));
  }
}

TEST_CASE("float operators") {
  for (const DType type : {f32, f64}) {
    check_formulas(
        type, formulas(type, {"-x", "x + y", "x - y", "x * y", "x / y", "sqrt(x)", "fma(x, y, z)",
                              "min(x, y)", "max(x, y)", "clamp(x, y, z)", "abs(x)", "floor(x)", "ceil(x)",
                              "trunc(x)", "round(x)", "x < y ? x : y", "x >= y ? x : y", "x < 0 ? -x : x"}));
  }
}

TEST_CASE("floats are not simplified as if they were real numbers") {
  for (const DType type : {f32, f64}) {
    // `i & 0` and its kin are zeros that only a compiler's own analysis finds.
    check_formulas(type, formulas(type, {"x + 0",        "0 + x",
                                         "x - 0",        "0 - x",
                                         "x + -0.0",     "x * 0",
                                         "x * -0.0",     "0 / x",
                                         "x / 0",        "x - x",
                                         "x / x",        "x + -x",
                                         "x * 1",        "x * -1",
                                         "1 / x",        "x / 3",
                                         "x * y + z",    "(x + 1e8) - 1e8",
                                         "(x + y) - y",  "x * 3 * 5",
                                         "fma(x, 0, y)", "fma(x, y, 0)",
                                         "x * T(i & 0)", "x + T((i | 1) - (i | 1))",
                                         "x * T(y < z)", "x * (y < z ? T(1) : T(0))",
                                         "T(f16(x))",    "T(f32(x))",
                                         "T(i32(x))"}));
  }
}

TEST_CASE("comparisons") {
  for (const DType type : {i32, u32, i64, u64, f32, f64}) {
    auto list =
        formulas(boolean, {"x == y", "x != y", "x < y", "x <= y", "x > y", "x >= y", "!(x < y)", "!(x >= y)",
                           "x == x", "x != x", "x <= x", "x - y < 0", "x < y || x >= y", "x < y && x < z"});
    if (is_float(type)) list.push_back({"isnan(x)", boolean});
    check_formulas(type, list);
  }
}

TEST_CASE("bool operators") {
  check_formulas(boolean, formulas(boolean, {"!x", "x && y", "x || y", "x & y", "x | y", "x ^ y", "x == y",
                                             "x != y", "x ? y : z"}));
}

TEST_CASE("casts, bitcasts and choices between every two types") {
  for (const DType from : all_types) {
    std::vector<Formula> list = {{"i % 3 == 0 ? x : y", from}};
    for (const DType to : all_types) {
      list.push_back({fmt::format("{}(x)", name_of(to)), to});
      if (size_of(to) != size_of(from) || to == boolean || from == boolean) continue;
      list.push_back({fmt::format("bitcast<{}>(x)", name_of(to)), to});
    }
    check_formulas(from, list);
  }
}

TEST_CASE("every f16 widens exactly, and what lies between two rounds to the nearer or the even one") {
  const Program program = parse(R"(program halves {
    buffer wide: write f32[65536]
    buffer narrow: write f16[65536, 4]
    kernel main workgroup(64) groups(1024) {
      let i = global_id.x
      let x = f32(bitcast<f16>(u16(i)))
      let middle = (x + f32(bitcast<f16>(u16(i + 1)))) * 0.5
      wide[i] = x
      narrow[i, 0] = f16(x)
      narrow[i, 1] = f16(middle)
      narrow[i, 2] = f16(middle * 1.0000001)
      narrow[i, 3] = f16(middle * 0.9999999)
    }
  })");
  const TensorMap results = check_everywhere(program, {});
  CHECK_EQ(results["wide"].get(1), Scalar(0x1p-24F));
  CHECK_EQ(results["wide"].get(0x7bff), Scalar(65504.0F));
  CHECK_EQ(results["narrow"].get(4 * 0x3c01 + 1).bits(), 0x3c02);
}

/// The distance between two floats of one sign, in units of the last place.
std::uint64_t ulps_between(Scalar a, Scalar b) {
  return std::max(a.bits(), b.bits()) - std::min(a.bits(), b.bits());
}

TEST_CASE("math functions give the reference's bits, or nearly where a device's arithmetic is inexact") {
  for (const DType type : {f32, f64}) {
    const auto list = formulas(
        type, {"exp(x * 20)", "exp2(x * 20)", "expm1(x)", "log(abs(x))", "log2(abs(x))", "log1p(abs(x))",
               "sin(x * 100)", "cos(x * 1e20)", "tanh(x * 30)", "erf(x)", "pow(abs(x), y)", "rsqrt(abs(x))"});
    const Program program = program_for(type, list);
    const Arguments arguments = {{"a", random_tensor(type, {999}, 1)},
                                 {"b", random_tensor(type, {999}, 2)},
                                 {"c", Tensor(type, {999})}};
    const TensorMap expected = evaluate(program, arguments);
    for (const Device& device : devices()) {
      const bool exact = device.numerics().fused_fma && device.numerics().exact_division;
      const TensorMap results = device.compile(program).run(arguments);
      for (std::size_t k = 0; k < list.size(); ++k) {
        const std::string out = fmt::format("out{}", k);
        std::uint64_t worst = 0;
        for (std::size_t i = 0; i < 999; ++i)
          worst = std::max(worst, ulps_between(results[out].get(i), expected[out].get(i)));
        INFO(list[k].text, " of ", name_of(type), " on ", device.name());
        CHECK_LE(worst, exact ? 0 : 16);
      }
    }
  }
}

}  // namespace
}  // namespace kiln::test
