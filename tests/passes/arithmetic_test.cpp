// expand_arithmetic, swept over the values where an expansion is most likely to be wrong.

#include <cmath>
#include <limits>

#include <fmt/core.h>

#include "tests/passes/fixture.h"

namespace kiln::test {
namespace {

constexpr std::array all_types = {boolean, i8, u8, i16, u16, i32, u32, i64, u64, f16, bf16, f32, f64};

Tensor tensor_of(DType type, const std::vector<Scalar>& values) {
  Tensor tensor(type, {static_cast<std::int64_t>(values.size())});
  for (std::size_t i = 0; i < values.size(); ++i) tensor.set(i, values[i].cast(type));
  return tensor;
}

/// Few enough to try in pairs.
Tensor edge_values(DType type) {
  constexpr double infinity = std::numeric_limits<double>::infinity();
  std::vector<Scalar> values = {0, 1, -1, 2, -2, 7, -7, 31, 32, 33, 64, 65, 1000, infinity, -infinity};
  if (is_float(type)) {
    values.insert(values.end(), {-0.0, std::nan(""), 0.5, -0.5, 2.5, -1.5, 1e30, Scalar::from_bits(type, 1)});
  } else {
    values.insert(values.end(),
                  {0xffff'ffffULL, 0x1'0000'0000ULL, 0x9e37'79b9'7f4a'7c15ULL, 0x7fff'ffff'8000'0001ULL});
  }
  return tensor_of(type, values);
}

/// Every value of a small type; otherwise each power of two, each tie of f16 and bf16 beside it, and their
/// neighbours.
Tensor rounding_cases(DType type) {
  std::vector<Scalar> values;
  const auto add_around = [&](Scalar value) {
    for (const int step : {-1, 0, 1}) values.push_back(Scalar::from_bits(type, value.bits() + step));
  };
  if (size_of(type) <= 2) {
    for (unsigned bits = 0; bits < 1U << (8 * size_of(type)); ++bits)
      values.push_back(Scalar::from_bits(type, bits));
    return tensor_of(type, values);
  }
  for (int exponent = is_float(type) ? -152 : 0; exponent <= (is_float(type) ? 129 : 64); ++exponent) {
    for (const double fraction : {0.0, 0x1p-11, 0x3p-11, 0x1p-8, 0x3p-8, 0.5, 1 - 0x1p-8, 1 - 0x1p-11}) {
      for (const double sign : {1, -1})
        add_around(Scalar(sign * std::ldexp(1 + fraction, exponent)).cast(type));
    }
  }
  add_around(Scalar(std::numeric_limits<double>::infinity()).cast(type));
  add_around(Scalar::from_bits(type, 0));
  return tensor_of(type, values);
}

/// Holds `formula` over `x`, and `y` if it has one, against the reference's own operation.
void sweep(const std::string& formula, DType result, const Tensor& values) {
  const bool pairs = formula.find('y') != std::string::npos;
  const std::string text = fmt::format(
      "program p {{\nparam n: u32\nlet cases = {}\nbuffer values: read {}[n]\nbuffer out: write {}[cases]\n"
      "kernel k workgroup(256) groups(ceil_div(cases, 256)) {{\nlet i = global_id.x\nif i >= cases {{ return "
      "}}\n"
      "let x = values[i % n]\nlet y = values[i / n]\nout[i] = {}\n}}\n}}",
      pairs ? "n * n" : "n", name_of(values.dtype()), name_of(result), formula);
  INFO(formula, " on ", std::string(name_of(values.dtype())));
  const Subject p(text, Arguments{{"values", values}});
  for (const Target& target : {Target::cuda(), Target::vulkan()}) Subject(p).lowered(target);
}

TEST_CASE("integer operations") {
  for (const DType type : {i32, u32, i64, u64}) {
    for (const char* formula :
         {"x / y", "x % y", "ceil_div(x, y)", "x << y", "x >> y", "mul_hi(x, y)", "clz(x)", "popcount(x)",
          "abs(x)", "clamp(x, y, 33)", "x / 7", "x % 7", "ceil_div(x, 7)", "x / 0", "x % 0", "ceil_div(x, 0)",
          "x << 65", "7 / x", "x >> (y & 127)"}) {
      sweep(formula, type, edge_values(type));
    }
    if (!is_signed(type)) continue;
    for (const char* formula :
         {"x / -1", "x % -1", "ceil_div(x, -1)", "x % -7", "ceil_div(x, -7)", "x >> -1"}) {
      sweep(formula, type, edge_values(type));
    }
  }
}

TEST_CASE("float operations") {
  for (const DType type : {f32, f64}) {
    for (const char* formula : {"min(x, y)", "max(x, y)", "max(x, 0)", "min(-0.0, x)", "max(1, x)",
                                "min(x, nan)", "clamp(x, y, 2)", "clamp(0, x, y)", "trunc(x)"}) {
      sweep(formula, type, edge_values(type));
    }
    sweep("isnan(x)", boolean, edge_values(type));
  }
}

TEST_CASE("every cast rounds once, and saturates") {
  for (const DType from : all_types) {
    const Tensor values = rounding_cases(from);
    for (const DType to : all_types) sweep(fmt::format("{}(x)", name_of(to)), to, values);
  }
}

TEST_CASE("a safe constant needs no guard") {
  Subject p("out[i] = (a[i] / 3 + a[i] % 5) >> 2");
  CHECK_EQ(p.lowered(Target::cuda()).count(ir::Op::select) + p.count(ir::Op::bit_and), 0);
}

TEST_CASE("a divisor keeps its guard under a test, for the lanes that are masked off") {
  CHECK_GT(Subject("if i != 0 { out[i] = i32(n / i) }").lowered(Target::cpu()).count(ir::Op::select), 0);
}

}  // namespace
}  // namespace kiln::test
