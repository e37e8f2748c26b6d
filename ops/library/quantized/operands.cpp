#include "ops/library/quantized/operands.h"

#include <cmath>
#include <vector>

#include "ops/core/operands.h"
#include "ops/core/shapes.h"

namespace kiln::ops::quantized {

namespace {

/// Some bits of each digit of a word, and where they are kept.
struct Field {
  Expr plane, shift;           ///< The packed word, and the place in each of its bytes.
  std::uint32_t first, count;  ///< Among the digit's bits.

  std::uint32_t mask() const { return ((1U << count) - 1) * each_byte; }
  Expr packed(const Expr& word) const { return (word >> first & mask()) << shift; }
  Expr unpacked(const Expr& bits) const { return (bits >> shift & mask()) << first; }
};

/// Digits of `bits` bits fill as many planes. Four hold the low nibbles, and the rest what is above those.
std::vector<Field> fields_of(std::uint32_t bits, const Expr& word) {
  if (bits == 8) return {{word, cast(u32, 0), 0, 8}};
  std::vector<Field> fields = {{word % 4, word / 4 * 4, 0, 4}};
  if (const std::uint32_t high = bits - 4; high > 0)
    fields.push_back({4 + word * high / 8, word * high % 8, 4, high});
  return fields;
}

}  // namespace

PackedWeights::PackedWeights(const OpCall& call, const Blocks& blocks, std::int64_t lanes, const Expr& groups)
    : format_(blocks.format()),
      planes_(call.builder().scratch("planes", u32, {groups, blocks.runs(), format_.bits, lanes})),
      headers_(
          call.builder().scratch("headers", f16, {groups, blocks.blocks(), format_.header_size(), lanes})) {
  if (format_.multiplier != nullptr)
    multipliers_ = call.builder().scratch("multipliers", i8, {groups, blocks.runs(), 2, lanes});
  // On a CPU the rows take turns, since a vector would have to gather their bytes.
  const std::int64_t invocations = is_simt(call.target()) ? lanes : 1;
  call.builder().kernel("pack", {{invocations}, {blocks.runs(), groups}}, [&](Kernel& k) {
    const Expr &run = k.group_id.x, &group = k.group_id.y;
    k.for_("lane", k.local_id.x, lanes, invocations, [&](const Expr& lane) {
      const Expr row = k.let("row", min(group * lanes + lane, blocks.rows() - 1));
      const Array planes = k.array("planes", u32, {format_.bits}, 0);
      k.unroll_for("i", 0, run_words / 2, [&](const Expr& i) {
        for (std::uint32_t which_half = 0; which_half < 2; ++which_half) {
          const Expr word = k.let("digits", blocks.word(row, run, which_half, 4 * i));
          for (const Field& field : fields_of(format_.bits, 4 * which_half + i))
            planes(field.plane) = planes(field.plane) | field.packed(word);
        }
      });
      k.unroll_for("plane", 0, format_.bits,
                   [&](const Expr& plane) { planes_(group, run, plane, lane) = planes(plane); });
      for (std::uint32_t which = 0; multipliers_ && which < 2; ++which)
        (*multipliers_)(group, run, which, lane) = blocks.multiplier(row, run, which);
      k.if_(run % format_.runs == 0, [&] {
        for (std::uint32_t which = 0; which < format_.header_size(); ++which)
          headers_(group, run / format_.runs, which, lane) = blocks.header(row, run, which);
      });
    });
  });
}

Expr PackedWeights::word(const Expr& group, const Expr& lane, const Expr& run, const Expr& which) const {
  Expr digits = cast(u32, 0);
  for (const Field& field : fields_of(format_.bits, which))
    digits = digits | field.unpacked(planes_(group, run, field.plane, lane));
  return digits;
}

Factors PackedWeights::factors(const Expr& group, const Expr& lane, const Expr& run) const {
  return format_.factors(
      [&](std::uint32_t which) -> Expr { return headers_(group, run / format_.runs, which, lane); },
      [&](std::uint32_t which) -> Expr { return multipliers_.value_or(headers_)(group, run, which, lane); });
}

QuantizedInput::QuantizedInput(const OpCall& call, const View& input, const Format& format)
    : format_(format),
      records_(call.builder().scratch("quantized", u32,
                                      {input.shape()[1], input.shape()[0], run_words + 1 + format.parts()})) {
  const Expr& runs = input.shape()[1];
  const Expr count = settled(call.builder(), "runs", input.shape()[0] * runs);
  const View all = input.reshape({count, run_size});
  const std::int64_t invocations = is_simt(call.target()) ? 64 : call.target().vector_lanes();
  call.builder().kernel("quantize", {{invocations}, {ceil_div(count, invocations)}}, [&](Kernel& k) {
    const Expr& at = k.global_id.x;
    k.if_(at < count, [&] {
      const Array values = k.array("values", f32, {run_size}, 0);
      // Magnitudes are ordered as their bits are, and a NaN's are the greatest.
      const Var largest = k.var("largest", i32, 0);
      k.unroll_for("i", 0, run_size, [&](const Expr& i) {
        values(i) = widened(all.load({at, i}));
        largest = max(largest, bitcast(i32, values(i)) & 0x7fff'ffff);
      });
      const Expr step = k.let("step", bitcast(f32, largest) / 127);
      // A step that has lost bits to underflow would let a value pass 127.
      const Expr is_normal = k.let("is_normal", step >= 0x1p-126 && step < HUGE_VAL);
      const Expr per_step = k.let("per_step", 1 / step);
      const Expr run = k.let("run", at % runs), vector = k.let("vector", at / runs);
      records_(run, vector, run_words) = bitcast(u32, step);
      const std::uint32_t words = run_words / format.parts();
      k.unroll_for("part", 0, format.parts(), [&](const Expr& part) {
        const Var sum = k.var("sum", i32, 0);
        k.unroll_for("which", part * words, (part + 1) * words, [&](const Expr& which) {
          const Var word = k.var("word", u32, 0);
          // Adding 1.5 * 2^23 leaves the nearest integer in the low bits.
          k.unroll_for("i", 0, 4, [&](const Expr& i) {
            word = word | (bitcast(u32, values(4 * which + i) * per_step + 0x1.8p23) & 0xff) << 8 * i;
          });
          word = select(is_normal, word, 0);
          records_(run, vector, which) = word;
          sum += dot4_u8_i8(each_byte, word);
        });
        records_(run, vector, run_words + 1 + part) =
            bitcast(u32, format.has_offset ? step * cast(f32, sum) : sum * -format.zero());
      });
    });
  });
}

Expr QuantizedInput::step(const Expr& vector, const Expr& run) const {
  return bitcast(f32, records_(run, vector, run_words));
}

Expr QuantizedInput::correction(const Expr& vector, const Expr& run, const Expr& part) const {
  return bitcast(format_.has_offset ? f32 : i32, records_(run, vector, run_words + 1 + part));
}

}  // namespace kiln::ops::quantized
