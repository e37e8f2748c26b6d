#include "ops/library/quantized/blocks.h"

#include <algorithm>

#include <fmt/core.h>

#include "ops/core/shapes.h"

namespace kiln::ops::quantized {

namespace {

/// One block's bytes, and the place in it of the pair that is wanted. All is little-endian.
struct Block {
  const View& bytes;
  Expr row, block, run, i;

  Expr byte(const Expr& at) const { return cast(u32, bytes.load({row, block, cast(u32, at)})); }
  Expr signed_byte(const Expr& at) const {
    return cast(f32, bitcast(i8, bytes.load({row, block, cast(u32, at)})));
  }
  Expr word(std::uint32_t at) const { return byte(at) | byte(at + 1) << 8; }
  Expr scale(std::uint32_t at) const { return cast(f32, bitcast(f16, cast(u16, word(at)))); }
};

/// In the low bits of 2^23, a digit counts in ones: that spares a conversion.
Expr level(const Expr& digit, int zero = 0) { return bitcast(f32, digit | 0x4b000000) - (0x1p23 + zero); }

/// Sixteen bytes, with the first sixteen weights in their low halves. The high halves count in ones under
/// 2^19, whose bits are among those of 2^23. `fifths` is a u32 with a further bit for each weight.
std::array<Expr, 2> nibbles(const Block& b, std::uint32_t at, int zero,
                            const std::optional<Expr>& fifths = {}) {
  const Expr both = b.byte(at + b.i) | 0x4b000000;
  const auto one = [&](std::uint32_t mask, double base, std::uint32_t first) {
    const Expr digit = bitcast(f32, both & mask);
    if (!fifths) return digit - (base + zero);
    return digit -
           select(bitcast(i32, *fifths << (31 - first - b.i)) < 0, cast(f32, base + zero - 16), base + zero);
  };
  return {one(0x4b00000f, 0x1p23, 0), one(0x490000f0, 0x1p19, half)};
}

/// Two f16s multiply a 6-bit scale and minimum for each run, which twelve bytes hold. Then perhaps 32 bytes
/// have a fifth bit for each run, and each 32 bytes after that have two runs.
Pair with_minimums(const Block& b, bool has_fifths) {
  const auto six_bits = [&](std::uint32_t which) {
    const Expr early = b.byte(4 + 4 * which + b.run % 4), late = b.byte(12 + b.run % 4) >> 4 * which;
    return cast(f32, select(b.run < 4, early & 63, (late & 0x0f) | (early >> 6) << 4));
  };
  const auto at = [&](const Expr& place) {
    const Expr low = b.byte((has_fifths ? 48 : 16) + b.run / 2 * 32 + place) >> b.run % 2 * 4 & 0x0f;
    return level(has_fifths ? low | (b.byte(16 + place) >> b.run & 1) << 4 : low);
  };
  return {{at(b.i), at(b.i + half)}, b.scale(0) * six_bits(0), -(b.scale(2) * six_bits(1))};
}

/// 128 bytes of low halves, 64 of high pairs of bits, a signed scale for each 16 weights, and an f16 for
/// those.
Pair six_bits(const Block& b) {
  const auto at = [&](const Expr& place) {
    const Expr low = b.byte(b.run / 4 * 64 + b.run % 2 * 32 + place) >> b.run / 2 % 2 * 4 & 0x0f;
    return level(low | (b.byte(128 + b.run / 4 * 32 + place) >> b.run % 4 * 2 & 3) << 4, 32);
  };
  const Expr scale = b.scale(208);
  return {{at(b.i), at(b.i + half)},
          scale * b.signed_byte(192 + 2 * b.run),
          {},
          scale * b.signed_byte(193 + 2 * b.run)};
}

}  // namespace

struct Format {
  std::string_view name;
  std::int64_t bytes, runs;  ///< In a block.
  Pair (*pair)(const Block&);
};

namespace {

constexpr auto formats = std::to_array<Format>({
    {"q4_0", 18, 1, [](const Block& b) { return Pair{nibbles(b, 2, 8), b.scale(0)}; }},
    {"q4_1", 20, 1, [](const Block& b) { return Pair{nibbles(b, 4, 0), b.scale(0), b.scale(2)}; }},
    {"q5_0", 22, 1,
     [](const Block& b) { return Pair{nibbles(b, 6, 16, b.word(2) | b.word(4) << 16), b.scale(0)}; }},
    {"q5_1", 24, 1,
     [](const Block& b) {
       return Pair{nibbles(b, 8, 0, b.word(4) | b.word(6) << 16), b.scale(0), b.scale(2)};
     }},
    {"q8_0", 34, 1,
     [](const Block& b) {
       return Pair{{b.signed_byte(2 + b.i), b.signed_byte(2 + half + b.i)}, b.scale(0)};
     }},
    {"q4_k", 144, 8, [](const Block& b) { return with_minimums(b, false); }},
    {"q5_k", 176, 8, [](const Block& b) { return with_minimums(b, true); }},
    {"q6_k", 210, 8, six_bits},
});

View checked(const OpCall& call, const std::string& name, std::int64_t block_bytes) {
  call.expect_dtype(name, {u8});
  const Dims& shape = call.type(name).shape;
  call.require(shape.empty() ? Expr(false) : shape.back() % block_bytes == 0,
               fmt::format("`{}` is {}, but its last axis must be whole blocks of {} bytes", name,
                           format(shape), block_bytes),
               ErrorCode::shape_mismatch, "give the bytes as the GGUF file has them, and their `format`.");
  return call.input(name).reshape({product(std::span(shape).first(shape.size() - 1)),
                                   settled(call.builder(), "blocks", shape.back() / block_bytes),
                                   block_bytes});
}

}  // namespace

// The product is exact wherever there is an offset, so fusing it changes no bit.
Expr Pair::weight(std::size_t which) const {
  const Expr factor = which == 1 ? second_scale.value_or(scale) : scale;
  return offset ? fma(factor, levels.at(which), *offset) : factor * levels.at(which);
}

std::vector<std::string> format_names() {
  std::vector<std::string> names;
  names.reserve(formats.size());
  for (const Format& each : formats) names.emplace_back(each.name);
  return names;
}

Blocks::Blocks(const OpCall& call, const std::string& name)
    : format_(&*std::ranges::find(formats, call.attributes().word("format"), &Format::name)),
      bytes_(checked(call, name, format_->bytes)) {}

std::int64_t Blocks::runs_per_block() const { return format_->runs; }

Pair Blocks::pair(const Expr& row, const Expr& block, const Expr& run, const Expr& i) const {
  return format_->pair({bytes_, row, block, run, i});
}

Pair Blocks::pair(const Expr& row, const Expr& run, const Expr& i) const {
  return pair(row, run / format_->runs, run % format_->runs, i);
}

View Blocks::weights() const {
  return {{f32, {rows(), width()}}, [*this](const Dims& at) {
            const Pair both = pair(at[0], at[1] / run_size, at[1] % half);
            return select(at[1] % run_size < half, both.weight(0), both.weight(1));
          }};
}

}  // namespace kiln::ops::quantized
