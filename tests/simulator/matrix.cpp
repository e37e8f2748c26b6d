// The matrix unit: `mma` and `ldmatrix`.
//
// A register holds a lane's part of a fragment of 8 rows of 16 bytes: lane `l` has word `l % 4` of row `l /
// 4`. A's registers go down and then along the depth. B's go along the depth, and its "rows" are its columns.
// A lane has two neighbours in row `l / 4` of the accumulator, and the two that are 8 rows below them.

#include "tests/simulator/matrix.h"

#include <algorithm>
#include <cmath>

#include "tests/simulator/place.h"

namespace simulator {

namespace {

using std::uint32_t;

constexpr unsigned rows = 16;
constexpr unsigned columns = 8;

// The slots of an `mma`, after the member mask. `elements` is how many registers B has; A has twice as many.
constexpr unsigned first_d = 1;
constexpr unsigned first_c = 5;
constexpr unsigned first_a = 9;
constexpr unsigned first_b = 13;

/// Calls `set(row, k, bits)` for each element of A, or `set(column, k, bits)` for each of B.
template <class Element, class Set>
void read_operand(const Instruction& in, const Warp& warp, unsigned first_slot, Set set) {
  constexpr unsigned per_word = 4 / sizeof(Element);
  const unsigned down = first_slot == first_a ? 2 : 1;
  for (unsigned i = 0; i < down * in.elements; ++i) {
    const Lanes& words = warp.registers[in.slots[first_slot + i]];
    for (unsigned lane = 0; lane < warp_size; ++lane) {
      for (unsigned j = 0; j < per_word; ++j) {
        set(i % down * 8 + lane / 4, (i / down * 4 + lane % 4) * per_word + j,
            static_cast<Element>(words[lane] >> (8 * sizeof(Element) * j)));
      }
    }
  }
}

template <class T, class Update>
void update_accumulator(const Instruction& in, Warp& warp, Update update) {
  Accumulator<T> sums;
  const auto at = [&](unsigned i, unsigned lane) -> T& {
    return sums[i / 2 * 8 + lane / 4][lane % 4 * 2 + i % 2];
  };
  for (unsigned i = 0; i < 4; ++i) {
    const Lanes& c = warp.registers[in.slots[first_c + i]];
    for (unsigned lane = 0; lane < warp_size; ++lane) at(i, lane) = from_bits<T>(c[lane]);
  }
  update(sums);
  for (unsigned i = 0; i < 4; ++i) {
    Lanes& d = warp.registers[in.slots[first_d + i]];
    for (unsigned lane = 0; lane < warp_size; ++lane) d[lane] = to_bits(at(i, lane));
  }
}

/// The sum wraps, or is clamped if `target` is set.
template <class A, class B>
void multiply_integers(const Instruction& in, Warp& warp, Mask mask) {
  require_whole_warp(mask);
  using Run = std::array<std::int16_t, 32>;
  std::array<Run, rows> a = {};
  std::array<Run, columns> b = {};
  // NOLINTBEGIN(bugprone-signed-char-misuse): they are numbers
  read_operand<A>(in, warp, first_a, [&](unsigned row, unsigned k, A value) { a[row][k] = value; });
  read_operand<B>(in, warp, first_b, [&](unsigned column, unsigned k, B value) { b[column][k] = value; });
  // NOLINTEND(bugprone-signed-char-misuse)
  update_accumulator<std::int32_t>(in, warp, [&](Accumulator<std::int32_t>& sums) {
    for (unsigned row = 0; row < rows; ++row) {
      for (unsigned column = 0; column < columns; ++column) {
        int dot = 0;
        for (unsigned k = 0; k < 32; ++k) dot += a[row][k] * b[column][k];
        std::int64_t sum = std::int64_t{sums[row][column]} + dot;
        if (in.target != 0) sum = std::clamp<std::int64_t>(sum, INT32_MIN, INT32_MAX);
        sums[row][column] = static_cast<std::int32_t>(sum);
      }
    }
  });
}

/// Floats, each beside two to the power of the exponent in its encoding. Both are 0 for what is not finite.
template <std::size_t count>
struct Floats {
  std::array<double, count> values;
  std::array<double, count> powers;

  void set(unsigned at, float value, float smallest_normal) {
    const float power = from_bits<float>(std::bit_cast<uint32_t>(value) & 0x7f80'0000);
    const bool counts = value != 0 && power < HUGE_VALF;
    values[at] = counts ? value : 0;
    powers[at] = counts ? std::max(power, smallest_normal) : 0;
  }
};

float widen(std::uint16_t bits, bool is_bfloat) {
  if (is_bfloat) return from_bits<float>(uint32_t{bits} << 16);
  const uint32_t size = bits & 0x7fffU;
  const float value = size < 0x400    ? static_cast<float>(size) * 0x1p-24F
                      : size < 0x7c00 ? from_bits<float>((size << 13) + (112U << 23))
                                      : from_bits<float>(size << 13 | 0x7f80'0000);
  return from_bits<float>(std::bit_cast<uint32_t>(value) | (bits & 0x8000U) << 16);
}

float toward_zero(double value) {
  if (std::abs(value) >= 0x1p-126)
    return static_cast<float>(std::bit_cast<double>(std::bit_cast<std::uint64_t>(value) >> 29 << 29));
  return static_cast<float>(std::trunc(value * 0x1p149) * 0x1p-149);
}

/// One step for a row, as the model of MMA-Sim (arXiv 2511.10909) has it. Products are exact and are not
/// normalised. They and the accumulator are aligned to the largest exponent and cut to `fraction` bits, and
/// their sum is rounded toward zero.
void add_products(std::array<float, columns>& sums, const Floats<16>& a,
                  std::span<const Floats<columns>, 16> b, unsigned first, unsigned end, int fraction) {
  Floats<columns> c;
  for (unsigned n = 0; n < columns; ++n) c.set(n, sums[n], 0x1p-126F);
  std::array<double, columns> units = c.powers;
  for (unsigned k = first; k < end; ++k) {
    for (unsigned n = 0; n < columns; ++n) units[n] = std::max(units[n], a.powers[k] * b[k].powers[n]);
  }
  std::array<double, columns> scales;
  std::array<double, columns> counts;
  for (unsigned n = 0; n < columns; ++n) {
    scales[n] = (1 << fraction) / std::max(units[n], 0x1p-300);
    counts[n] = static_cast<int>(c.values[n] * scales[n]);
  }
  for (unsigned k = first; k < end; ++k) {
    for (unsigned n = 0; n < columns; ++n)
      counts[n] += static_cast<int>(a.values[k] * b[k].values[n] * scales[n]);
  }
  for (unsigned n = 0; n < columns; ++n) {
    if (std::isfinite(sums[n])) sums[n] = toward_zero(counts[n] / scales[n]);
  }
}

template <bool is_bfloat>
void multiply_floats(const Instruction& in, Warp& warp, Mask mask) {
  require_whole_warp(mask);
  Halves<rows> a = {};
  Halves<columns> b = {};
  read_operand<std::uint16_t>(in, warp, first_a,
                              [&](unsigned row, unsigned k, std::uint16_t bits) { a[row][k] = bits; });
  read_operand<std::uint16_t>(in, warp, first_b,
                              [&](unsigned column, unsigned k, std::uint16_t bits) { b[column][k] = bits; });
  update_accumulator<float>(in, warp, [&](Accumulator<float>& sums) {
    multiply_halves({&sums, 1}, a, {&b, 1}, is_bfloat, 8U * in.elements, warp.block->capability);
  });
}

Action integer_product(std::string_view a, std::string_view b) {
  using std::int8_t;
  using std::uint8_t;
  if (a == "s8" && b == "s8") return multiply_integers<int8_t, int8_t>;
  if (a == "s8" && b == "u8") return multiply_integers<int8_t, uint8_t>;
  if (a == "u8" && b == "s8") return multiply_integers<uint8_t, int8_t>;
  if (a == "u8" && b == "u8") return multiply_integers<uint8_t, uint8_t>;
  refuse("the product's types are not known");
}

void decode_product(Decoder& d) {
  take_whole_warp(d);
  const bool saturates = d.has("s32") && d.take("satfinite");
  const std::optional<unsigned> shape = d.take_one({"m16n8k8", "m16n8k16", "m16n8k32"});
  const std::string_view c = d.take_last();
  const std::string_view b = d.take_last();
  const std::string_view a = d.take_last();
  const bool is_float = c == "f32" && a == b && (a == "f16" || a == "bf16");
  if (d.take_last() != c || (!is_float && c != "s32")) refuse("the product's types are not known");
  if (d.take_last() != "col" || d.take_last() != "row") refuse("the product's layout must be `.row.col`");
  const unsigned b_registers = shape ? (is_float ? 2U : 1U) << *shape >> 1 : 0;
  if (b_registers != 1 && b_registers != 2) refuse("the product's shape is not known");
  d.expect_target(a == "f16" && b_registers == 1 ? 75 : 80);
  d.expect_operands(4);

  const Type sum = {is_float ? 'f' : 's', 32};
  decltype(Instruction::slots) slots = {d.constant(whole_warp)};
  const auto fill = [&](unsigned slot, std::size_t operand, unsigned count, Type type) {
    for (const std::string_view word : registers_of(d.operands()[operand], count))
      slots[slot++] = operand == 0 ? d.result({.words = {word}}, type) : d.source({.words = {word}}, type);
  };
  fill(first_d, 0, 4, sum);
  fill(first_a, 1, 2 * b_registers, b32);
  fill(first_b, 2, b_registers, b32);
  fill(first_c, 3, 4, sum);
  Instruction& in = d.emit(!is_float     ? integer_product(a, b)
                           : a == "bf16" ? multiply_floats<true>
                                         : multiply_floats<false>,
                           {});
  in.slots = slots;
  in.flow = Flow::gather;
  in.elements = static_cast<std::uint8_t>(b_registers);
  in.target = saturates ? 1 : 0;
}

/// Its slots are the member mask, the address and the results. Lane `8 * i + r` names row `r` of fragment
/// `i`.
template <bool transposes>
void load_fragments(const Instruction& in, Warp& warp, Mask mask) {
  require_whole_warp(mask);
  std::array<std::array<uint32_t, warp_size>, 4> fragments = {};
  // Before sm_80, even an address that is not used must be valid.
  const unsigned used = 8U * in.elements;
  for (unsigned lane = 0; lane < (warp.block->capability < 80 ? warp_size : used); ++lane) {
    const Place place(in, warp, lane, 16, 1);
    if (!place.is_shared()) fail("a matrix is loaded from outside shared memory");
    const unsigned row = lane % 8;
    const auto lane_of = [&](unsigned column) {
      return transposes ? column * 4 + row / 2 : row * 4 + column / 2;
    };
    const auto elements =
        place.load_row([&](unsigned column) { return warp.first_thread + lane_of(column); });
    for (unsigned column = 0; column < 8; ++column)
      fragments[lane / 8][lane_of(column)] |= uint32_t{elements[column]}
                                              << ((transposes ? row : column) % 2 * 16);
  }
  for (unsigned i = 0; i < in.elements; ++i)
    std::ranges::copy(fragments[i], warp.registers[in.slots[2 + i]].begin());
}

void decode_load(Decoder& d) {
  take_whole_warp(d);
  const std::optional<unsigned> count = d.take_one({"x1", "x2", "x4"});
  if (!count || !d.take("m8n8") || !d.take("b16")) refuse("the matrix's shape or type is not known");
  const Space space = d.take("shared") ? Space::shared : Space::generic;
  d.expect_target(75);
  d.expect_operands(2);
  decltype(Instruction::slots) slots = {d.constant(whole_warp), d.whole_address(d.operands()[1], space)};
  unsigned slot = 2;
  for (const std::string_view word : registers_of(d.operands()[0], 1U << *count))
    slots[slot++] = d.result({.words = {word}}, b32);
  Instruction& in = d.emit(d.take("trans") ? load_fragments<true> : load_fragments<false>, {});
  in.slots = slots;
  in.flow = Flow::gather;
  in.space = space;
  in.elements = static_cast<std::uint8_t>(1U << *count);
}

}  // namespace

void take_whole_warp(Decoder& d) {
  if (!d.take("sync") || !d.take("aligned")) refuse("the instruction must be `.sync.aligned`");
}

const std::vector<std::string_view>& registers_of(const Operand& operand, std::size_t count) {
  if (operand.kind != Operand::Kind::vector || operand.words.size() != count)
    refuse("the vector has the wrong length");
  return operand.words;
}

void require_whole_warp(Mask mask) {
  if (mask != whole_warp) fail("a matrix instruction is not run by all 32 threads of a warp");
}

void multiply_halves(std::span<Accumulator<float>> all_sums, const Halves<rows>& left,
                     std::span<const Halves<columns>> rights, bool is_bfloat, unsigned depth,
                     int capability) {
  const float smallest_normal = is_bfloat ? 0x1p-126F : 0x1p-14F;
  const unsigned step = capability >= 90 ? depth : 8;
  bool is_finite = true;
  const auto value = [&](std::uint16_t bits) {
    const float wide = widen(bits, is_bfloat);
    is_finite &= std::isfinite(wide);
    return wide;
  };
  std::array<Floats<16>, rows> a;
  for (unsigned i = 0; i < rows * 16; ++i)
    a[i / 16].set(i % 16, value(left[i / 16][i % 16]), smallest_normal);
  for (std::size_t part = 0; part < rights.size(); ++part) {
    const Halves<columns>& right = rights[part];
    Accumulator<float>& sums = all_sums[part];
    std::array<Floats<columns>, 16> b;
    for (unsigned i = 0; i < columns * 16; ++i)
      b[i % 16].set(i / 16, value(right[i / 16][i % 16]), smallest_normal);
    for (unsigned row = 0; row < rows; ++row) {
      for (unsigned first = 0; first < depth; first += step) {
        // A sum that takes in an infinity or a NaN ignores its finite terms.
        for (unsigned n = 0; !is_finite && n < columns; ++n) {
          for (unsigned k = first; k < first + step; ++k) {
            const double product = double{value(left[row][k])} * value(right[n][k]);
            if (!std::isfinite(product)) sums[row][n] += static_cast<float>(product);
          }
        }
        add_products(sums[row], a[row], b, first, first + step, capability >= 90 ? 25 : 24);
      }
    }
  }
}

bool decode_matrix(Decoder& d) {
  if (d.opcode() == "mma") {
    decode_product(d);
  } else if (d.opcode() == "ldmatrix") {
    decode_load(d);
  } else {
    return false;
  }
  return true;
}

}  // namespace simulator
