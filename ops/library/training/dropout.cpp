// Dropout, with a mask that is a function of the seed, the offset and the position alone.

#include <array>
#include <cmath>

#include "ops/core/operands.h"
#include "ops/library/family.h"
#include "ops/library/library.h"
#include "ops/tiling/elementwise.h"

namespace kiln::ops {

namespace {

using Words = std::array<Expr, 4>;

/// Philox4x32-10, of Salmon and others, "Parallel random numbers: as easy as 1, 2, 3" (2011).
Words philox(Words x, std::array<Expr, 2> key) {
  constexpr std::uint32_t factor0 = 0xd251'1f53;
  constexpr std::uint32_t factor1 = 0xcd9e'8d57;
  for (int round = 0; round < 10; ++round) {
    x = {mul_hi(x[2], factor1) ^ x[1] ^ key[0], x[2] * factor1, mul_hi(x[0], factor0) ^ x[3] ^ key[1],
         x[0] * factor0};
    key = {key[0] + 0x9e37'79b9U, key[1] + 0xbb67'ae85U};
  }
  return x;
}

/// The low and the high word of the value, as 64 bits. A 32-bit one needs no 64-bit type for that.
std::array<Expr, 2> words_of(Kernel& k, const View& scalar) {
  const Expr value = k.let("value", scalar.load({}));
  if (size_of(value.type()) == 8) return {cast(u32, value), cast(u32, value >> 32)};
  return {cast(u32, value), is_signed(value.type()) ? cast(u32, value >> 31) : cast(u32, 0)};
}

View integer_input(const OpCall& call, const std::string& name) {
  if (!call.has(name)) return {{u32, {}}, [](const Dims&) { return Expr(0); }};
  expect_index(call, name);
  return scalar_input(call, name);
}

/// The forward and the backward apply the same mask.
void drop(const OpCall& call, const View& from, const std::string& output) {
  const double p = call.attributes().number("p");
  expect_attribute(call, "p", p >= 0 && p <= 1, "from 0 to 1");
  const View seed = integer_input(call, "seed");
  const View offset = integer_input(call, "offset");
  const Sink to = call.output(output, from.type());
  if (p == 0 || !call.attributes().flag("training")) return copy(call, from, to);

  // The four words of one counter go to elements a row apart, so that each access is contiguous.
  constexpr std::uint32_t row = 64;
  const Expr size = from.type().size();
  const View input = from.reshape({size});
  const Sink out = to.reshape({size});
  const DType type = compute_type(input.dtype());
  const Expr threshold = cast(u32, std::ldexp(p, 32));
  const Expr scale = cast(type, p == 1 ? 0 : 1 / (1 - p));
  for_each(call, {ceil_div(size, 4 * row), row}, [&](Kernel& k, const Dims& at) {
    const std::array<Expr, 2> stream = words_of(k, offset);
    Words words = philox({at[0] * row + at[1], cast(u32, 0), stream[0], stream[1]}, words_of(k, seed));
    for (Expr& word : words) word = k.let("word", word);
    for (std::uint32_t word = 0; word < words.size(); ++word) {
      const Expr i = k.let("i", (at[0] * 4 + word) * row + at[1]);
      k.if_(i < size, [&] {
        out.store({i}, cast(type, input.load({i})) * select(words.at(word) >= threshold, scale, 0));
      });
    }
  });
}

void forward(const OpCall& call) {
  call.expect_float("input");
  drop(call, call.input("input"), "out");
}

}  // namespace

void add_dropout(Registry& registry) {
  // Random123's known answer for zeros starts with 0x6627e8d5, which is 0.39905 of 2^32.
  const auto fixture = [](double p, float factor) {
    return Fixture{{{"input", floats({3})}, {"seed", Tensor(i64, {})}, {"grad_out", floats({2})}},
                   {{"p", p}},
                   {{"out", floats({3 * factor})}, {"grad_input", floats({2 * factor})}}};
  };
  registry.add(with_backward(
      {.id = "dropout",
       .category = "training",
       .summary = "Zeroes each element with probability p, and divides the rest by 1 - p. The seed and the "
                  "offset choose the mask.",
       .inputs = {{"input"},
                  {.name = "seed", .list_type = i64},
                  {.name = "offset", .optional = true, .list_type = i64}},
       .outputs = {"out"},
       .attributes = {{"p", Attribute::Kind::number, 0.5, "The probability of a zero."},
                      {"training", Attribute::Kind::flag, true, "Otherwise the result is the input."}},
       .fixtures = {fixture(0.399, 1 / 0.601F), fixture(0.3991, 0)},
       .emit = forward},
      {"input"}, [](const OpCall& call) { drop(call, grad_out(call, call.type("input")), "grad_input"); }));
}

}  // namespace kiln::ops
