#include "ir/eval/arithmetic.h"

#include <cmath>
#include <limits>
#include <random>
#include <vector>

#include <doctest/doctest.h>

namespace kiln::ir {
namespace {

constexpr float inf = std::numeric_limits<float>::infinity();
constexpr float nan = std::numeric_limits<float>::quiet_NaN();
constexpr std::int32_t min32 = std::numeric_limits<std::int32_t>::min();
constexpr std::int64_t min64 = std::numeric_limits<std::int64_t>::min();
constexpr std::uint64_t max64 = std::numeric_limits<std::uint64_t>::max();

Scalar value_of(Op op, const std::vector<Scalar>& operands) {
  return compute(op, info(op).result(operands.back().type()), operands);
}

std::string text_of(Op op, const std::vector<Scalar>& operands) { return value_of(op, operands).to_string(); }

TEST_CASE("integers wrap, and every division and shift has a value") {
  CHECK_EQ(text_of(Op::add, {2147483647, 1}), "-2147483648");
  CHECK_EQ(text_of(Op::sub, {0U, 1U}), "4294967295");
  CHECK_EQ(text_of(Op::mul, {min64, std::int64_t{-1}}), "-9223372036854775808");
  CHECK_EQ(text_of(Op::abs, {min32}), "-2147483648");
  CHECK_EQ(text_of(Op::abs, {0x8000'0001U}), "2147483649");
  CHECK_EQ(text_of(Op::div, {-7, 2}), "-3");
  CHECK_EQ(text_of(Op::rem, {-7, 2}), "-1");
  CHECK_EQ(text_of(Op::rem, {7, -2}), "1");
  CHECK_EQ(text_of(Op::div, {7, 0}), "0");
  CHECK_EQ(text_of(Op::rem, {7U, 0U}), "0");
  CHECK_EQ(text_of(Op::div, {min32, -1}), "-2147483648");
  CHECK_EQ(text_of(Op::rem, {min32, -1}), "0");
  CHECK_EQ(text_of(Op::div, {5U, 0xffff'ffffU}), "0");
  CHECK_EQ(text_of(Op::shl, {1U, 33U}), "2");
  CHECK_EQ(text_of(Op::shl, {1, -1}), "-2147483648");
  CHECK_EQ(text_of(Op::shr, {-8, 34}), "-2");
  CHECK_EQ(text_of(Op::shr, {max64, std::uint64_t{127}}), "1");
}

TEST_CASE("integer functions") {
  CHECK_EQ(text_of(Op::ceil_div, {7, 2}), "4");
  CHECK_EQ(text_of(Op::ceil_div, {-7, 2}), "-3");
  CHECK_EQ(text_of(Op::ceil_div, {7, -2}), "-3");
  CHECK_EQ(text_of(Op::ceil_div, {-7, -2}), "4");
  CHECK_EQ(text_of(Op::ceil_div, {7, 0}), "0");
  CHECK_EQ(text_of(Op::ceil_div, {0xffff'ffffU, 2U}), "2147483648");
  CHECK_EQ(text_of(Op::clz, {0U}), "32");
  CHECK_EQ(text_of(Op::clz, {std::int64_t{1}}), "63");
  CHECK_EQ(text_of(Op::popcount, {-1}), "32");
  CHECK_EQ(text_of(Op::mul_hi, {-1, 1}), "-1");
  CHECK_EQ(text_of(Op::mul_hi, {max64, max64}), "18446744073709551614");
  CHECK_EQ(text_of(Op::mul_hi, {min64, min64}), "4611686018427387904");
  CHECK_EQ(text_of(Op::clamp, {5, 3, 1}), "1");
}

TEST_CASE("floats follow IEEE 754") {
  CHECK_EQ(text_of(Op::min, {0.0F, -0.0F}), "-0.0");
  CHECK_EQ(text_of(Op::max, {-0.0F, 0.0F}), "0.0");
  CHECK_EQ(text_of(Op::max, {1.0F, nan}), "nan");
  CHECK_EQ(text_of(Op::min, {nan, 1.0F}), "nan");
  CHECK_EQ(text_of(Op::eq, {0.0F, -0.0F}), "true");
  CHECK_EQ(text_of(Op::ge, {nan, nan}), "false");
  CHECK_EQ(text_of(Op::ne, {nan, nan}), "true");
  CHECK_EQ(text_of(Op::round, {2.5F}), "2.0");
  CHECK_EQ(text_of(Op::round, {-0.5}), "-0.0");
  CHECK(value_of(Op::fma, {1 + 0x1p-12F, 1 - 0x1p-12F, -1.0F}) == Scalar(-0x1p-24F));
  CHECK(value_of(Op::mul, {0x1p-126F, 0x1p-23F}) == Scalar(0x1p-149F));
}

TEST_CASE("sign operations and moves keep a NaN's bits") {
  const Scalar signalling = Scalar::from_bits(f32, 0xff80'0123);
  CHECK_EQ(value_of(Op::abs, {signalling}).bits(), 0x7f80'0123);
  CHECK_EQ(value_of(Op::neg, {signalling}).bits(), 0x7f80'0123);
  CHECK_EQ(value_of(Op::select, {false, 1.0F, signalling}).bits(), 0xff80'0123);
  CHECK_EQ(compute(Op::bitcast, u32, {&signalling, 1}).bits(), 0xff80'0123);
}

TEST_CASE("math functions run their definitions") {
  CHECK_EQ(text_of(Op::exp2, {10.0F}), "1024.0");
  CHECK_EQ(text_of(Op::log, {0.0}), "-inf");
  CHECK(std::abs(value_of(Op::sin, {1e22}).to_double() + 0.8522008497671888) < 1e-15);
}

TEST_CASE("casts to integers saturate from floats and wrap from integers") {
  CHECK_EQ(Scalar(-1.9F).cast(i32).to_string(), "-1");
  CHECK_EQ(Scalar(-1.9F).cast(u32).to_string(), "0");
  CHECK_EQ(Scalar(0x1p31F).cast(i32).to_string(), "2147483647");
  CHECK_EQ(Scalar(inf).cast(u64).bits(), max64);
  CHECK_EQ(Scalar(-1e300).cast(i8).to_string(), "-128");
  CHECK_EQ(Scalar(nan).cast(i64).to_string(), "0");
  CHECK_EQ(Scalar(300).cast(u8).to_string(), "44");
  CHECK_EQ(Scalar(std::int8_t{-1}).cast(u64).bits(), max64);
  CHECK_EQ(Scalar(256).cast(boolean).to_string(), "true");
  CHECK_EQ(Scalar(nan).cast(boolean).to_string(), "true");
  CHECK_EQ(Scalar::from_bits(f16, 0x8000).cast(boolean).to_string(), "false");
}

TEST_CASE("casts to floats round once") {
  // Each lies just above a tie, by less than an f32, or an f64, on the way would keep.
  CHECK_EQ(Scalar(1 + 0x1p-11 + 0x1p-40).cast(f16).bits(), 0x3c01);
  CHECK_EQ(Scalar(1 + 0x1p-8 + 0x1p-40).cast(bf16).bits(), 0x3f81);
  CHECK_EQ(Scalar(std::int64_t{0x4040'0000'0000'0001}).cast(bf16).bits(), 0x5e81);
  CHECK_EQ(Scalar(std::uint64_t{0x8000'0080'0000'0001}).cast(f32).bits(), 0x5f00'0001);
  CHECK_EQ(Scalar(min64).cast(bf16).bits(), 0xdf00);
  CHECK_EQ(Scalar(65519.9F).cast(f16).bits(), 0x7bff);
  CHECK_EQ(Scalar(65520).cast(f16).bits(), 0x7c00);
  CHECK_EQ(Scalar(0x1p-25F).cast(f16).bits(), 0);
  CHECK_EQ(Scalar(-0x1.000002p-25F).cast(f16).bits(), 0x8001);
  CHECK_EQ(Scalar::from_bits(f32, 0x7f80'0001).cast(bf16).to_string(), "nan");
}

TEST_CASE("every 16-bit float widens exactly, and ties between neighbours go to the even one") {
  for (const DType type : {f16, bf16}) {
    const int fraction_bits = type == f16 ? 10 : 7;
    const int bias = type == f16 ? 15 : 127;
    const auto decode = [&](int bits) {
      const int exponent = bits >> fraction_bits;
      const int significand = bits % (1 << fraction_bits) + (exponent > 0 ? 1 << fraction_bits : 0);
      return std::ldexp(significand, std::max(exponent, 1) - bias - fraction_bits);
    };
    int wrong = 0;
    for (int bits = 0; bits < (2 * bias + 1) << fraction_bits; ++bits) {
      const double tie = (decode(bits) + decode(bits + 1)) / 2;
      const auto rounded = [&](double x) { return static_cast<int>(Scalar(x).cast(type).bits()); };
      wrong += Scalar::from_bits(type, bits).to_double() != decode(bits) || rounded(tie) != bits + bits % 2 ||
               rounded(std::nextafter(tie, 0)) != bits || rounded(std::nextafter(tie, 1e300)) != bits + 1;
    }
    CHECK_EQ(wrong, 0);
  }
}

TEST_CASE("a scalar's text is the shortest that reads back") {
  CHECK_EQ(Scalar(0.1F).to_string(), "0.1");
  CHECK_EQ(Scalar(1e-5).to_string(), "1e-05");
  CHECK_EQ(Scalar(7.0F).to_string(), "7.0");
  CHECK_EQ(Scalar(-inf).to_string(), "-inf");
  CHECK_EQ(Scalar(0.1).cast(f16).to_string(), "0.1");
  CHECK_EQ(Scalar(3.14159).cast(bf16).to_string(), "3.14");
  std::mt19937_64 random(1);
  for (const DType type : {f16, bf16, f32, f64}) {
    for (int i = 0; i < 2000; ++i) {
      const Scalar value = Scalar::from_bits(type, random());
      if (std::isnan(value.to_double())) continue;
      CHECK_EQ(Scalar(std::strtod(value.to_string().c_str(), nullptr)).cast(type).bits(), value.bits());
    }
  }
}

TEST_CASE("a number fits a type as a literal would") {
  CHECK(fit(255, u8) == Scalar(std::uint8_t{255}));
  CHECK(fit(16777217, f32) == Scalar(16777216.0F));
  CHECK(fit(inf, f16) == Scalar::from_bits(f16, 0x7c00));
  CHECK_FALSE(fit(256, u8));
  CHECK_FALSE(fit(-1, u64));
  CHECK_FALSE(fit(max64, i64));
  CHECK_FALSE(fit(1.0, i32));
  CHECK_FALSE(fit(1e39, f32));
  CHECK_FALSE(fit(70000, f16));
  CHECK_FALSE(fit(true, u32));
  CHECK_FALSE(fit(1, boolean));
}

}  // namespace
}  // namespace kiln::ir
