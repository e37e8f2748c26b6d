#include "ops/library/quantized/blocks.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include <fmt/core.h>

#include "ops/core/shapes.h"

namespace kiln::ops::quantized {

/// One block's bytes, and the place `i` in the first half of one of its runs. The digit there is wanted, or
/// with `are_four` the next three as well, a byte each. All is little-endian.
struct Block {
  const View& bytes;
  Expr row, block, run, i;
  bool are_four = false;

  Expr byte(const Expr& at) const { return cast(u32, bytes.load({row, block, cast(u32, at)})); }
  Expr two_bytes(const Expr& at) const { return byte(at) | byte(at + 1) << 8; }
  Expr four_bytes(const Expr& at) const { return two_bytes(at) | two_bytes(at + 2) << 16; }
  Expr half_float(std::uint32_t at) const { return bitcast(f16, cast(u16, two_bytes(at))); }

  /// Of an array with a byte for each digit, those that are wanted.
  Expr wanted(const Expr& array) const { return are_four ? four_bytes(array + i) : byte(array + i); }
  Expr masked(const Expr& bits, std::uint32_t mask) const {
    return bits & (are_four ? mask * each_byte : mask);
  }
  /// The low bits of `bits`, one to each wanted byte.
  Expr spread(const Expr& bits) const { return masked(are_four ? (bits & 0x0f) * 0x0020'4081 : bits, 1); }
};

/// They are what `mask` picks of each byte.
struct Digits {
  Expr bytes;
  std::uint32_t mask;
};

namespace {

/// Sixteen bytes, with the run's first half in their low halves.
template <std::uint32_t at>
Digits nibbles(const Block& b, std::uint32_t which) {
  return {b.wanted(at), 0x0fU << 4 * which};
}

/// A u32 with a fifth bit for each weight, and then those.
template <std::uint32_t at>
Digits five_bits(const Block& b, std::uint32_t which) {
  return {b.masked(b.wanted(at + 4) >> 4 * which, 0x0f) | b.spread(b.four_bytes(at) >> (half * which + b.i))
                                                              << 4,
          0x1f};
}

Digits signed_bytes(const Block& b, std::uint32_t which) {
  return {b.wanted(2 + half * which) ^ b.masked(cast(u32, ~0U), 0x80), 0xff};
}

/// After 16 bytes, perhaps 32 have a fifth bit for each run. Each 32 after that have two runs.
template <bool has_fifths>
Digits run_nibbles(const Block& b, std::uint32_t which) {
  const Expr low = b.wanted((has_fifths ? 48 : 16) + half * which + b.run / 2 * 32) >> b.run % 2 * 4;
  if (!has_fifths) return {low, 0x0f};
  return {b.masked(low, 0x0f) | b.masked(b.wanted(16 + half * which) >> b.run, 1) << 4, 0x1f};
}

/// Twelve bytes hold two of six bits for each run.
Expr packed_multiplier(const Block& b, std::uint32_t which) {
  const Expr early = b.byte(4 + 4 * which + b.run % 4), late = b.byte(12 + b.run % 4) >> 4 * which;
  return select(b.run < 4, early & 63, (late & 0x0f) | (early >> 6) << 4);
}

/// 128 bytes of low halves, and 64 of high pairs of bits.
Digits six_bits(const Block& b, std::uint32_t which) {
  const Expr low = b.wanted(half * which + b.run / 4 * 64 + b.run % 2 * 32) >> b.run / 2 % 2 * 4;
  const Expr high = b.wanted(128 + half * which + b.run / 4 * 32) >> b.run % 4 * 2;
  return {b.masked(low, 0x0f) | b.masked(high, 3) << 4, 0x3f};
}

constexpr auto formats = std::to_array<Format>({
    {"q4_0", 18, 1, 4, 0, false, nibbles<2>},
    {"q4_1", 20, 1, 4, 0, true, nibbles<4>},
    {"q5_0", 22, 1, 5, 0, false, five_bits<2>},
    {"q5_1", 24, 1, 5, 0, true, five_bits<4>},
    {"q8_0", 34, 1, 8, 0, false, signed_bytes},
    {"q4_k", 144, 8, 4, 0, true, run_nibbles<false>, packed_multiplier},
    {"q5_k", 176, 8, 5, 0, true, run_nibbles<true>, packed_multiplier},
    {"q6_k", 210, 8, 6, 208, false, six_bits,
     [](const Block& b, std::uint32_t which) { return b.byte(192 + which + 2 * b.run); }},
});

Expr as_signed_byte(const Expr& bits) { return bitcast(i8, cast(u8, bits)); }

/// In the low bits of 2^23 a digit counts in ones, and so it does four bits higher in 2^19, whose bits are
/// among those of 2^23. That spares a shift and a conversion.
Expr level(const Digits& digit, int zero) {
  if (digit.mask == 0xff) return cast(f32, cast(i32, as_signed_byte(digit.bytes ^ 0x80)));
  const float base = std::ldexp(1.0F, 23 - std::countr_zero(digit.mask));
  return bitcast(f32, (digit.bytes | 0x4b00'0000) & (std::bit_cast<std::uint32_t>(base) | digit.mask)) -
         (double{base} + zero);
}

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
  const Expr scale = factors.scale_of(which);
  return factors.offset ? fma(scale, levels.at(which), *factors.offset) : scale * levels.at(which);
}

Factors Format::factors(const Source& header, const Source& multipliers) const {
  const auto times = [&](std::uint32_t factor, std::uint32_t which) {
    const Expr value = cast(f32, header(factor));
    return multiplier == nullptr ? value : value * cast(f32, multipliers(which));
  };
  if (has_second_scale()) return {times(0, 0), {}, times(0, 1)};
  if (has_offset) return {times(0, 0), multiplier == nullptr ? times(1, 1) : -times(1, 1)};
  return {times(0, 0)};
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

Pair Blocks::pair(const Expr& row, const Expr& block, const Expr& run, const Expr& i) const {
  const Block b = {bytes_, row, block, run, i};
  const Format& f = *format_;
  return {{level(f.digits(b, 0), f.zero()), level(f.digits(b, 1), f.zero())},
          f.factors([&](std::uint32_t which) { return b.half_float(f.scale_at + 2 * which); },
                    [&](std::uint32_t which) { return as_signed_byte(f.multiplier(b, which)); })};
}

Pair Blocks::pair(const Expr& row, const Expr& run, const Expr& i) const {
  return pair(row, run / format_->runs, run % format_->runs, i);
}

Block Blocks::block_of(const Expr& row, const Expr& run, const Expr& i) const {
  return {bytes_, row, run / format_->runs, run % format_->runs, cast(u32, i), true};
}

Expr Blocks::word(const Expr& row, const Expr& run, std::uint32_t which_half, const Expr& i) const {
  const Block b = block_of(row, run, i);
  const Digits digits = format_->digits(b, which_half);
  return b.masked(digits.bytes, digits.mask) >> std::countr_zero(digits.mask);
}

Expr Blocks::header(const Expr& row, const Expr& run, std::uint32_t which) const {
  return block_of(row, run).half_float(format_->scale_at + 2 * which);
}

Expr Blocks::multiplier(const Expr& row, const Expr& run, std::uint32_t which) const {
  return as_signed_byte(format_->multiplier(block_of(row, run), which));
}

View Blocks::weights() const {
  return {{f32, {rows(), width()}}, [*this](const Dims& at) {
            const Pair both = pair(at[0], at[1] / run_size, at[1] % half);
            return select(at[1] % run_size < half, both.weight(0), both.weight(1));
          }};
}

}  // namespace kiln::ops::quantized
