#include "ops/library/quantized/operands.h"

#include <vector>

#include "ops/core/operands.h"
#include "ops/core/shapes.h"

namespace kiln::ops::quantized {

namespace {

/// Some bits of each digit of a word, and where they are kept.
struct Field {
  std::uint32_t plane, shift;  ///< The packed word, and the place in each of its bytes.
  std::uint32_t first, count;  ///< Among the digit's bits.

  /// The field of `word`, moved within each byte.
  Expr moved(const Expr& word, std::uint32_t from, std::uint32_t to) const {
    if (count == 8) return word;
    return (from > to ? word >> (from - to) : word << (to - from)) & (((1U << count) - 1) * each_byte << to);
  }
};

/// Digits of `bits` bits fill as many planes. Four hold the low nibbles, and the rest what is above those.
std::vector<Field> fields_of(std::uint32_t bits, std::uint32_t word) {
  if (bits == 8) return {{word, 0, 0, 8}};
  std::vector<Field> fields = {{word / 2, word % 2 * 4, 0, 4}};
  if (const std::uint32_t high = bits - 4; high > 0)
    fields.push_back({4 + word * high / 8, word * high % 8, 4, high});
  return fields;
}

std::uint32_t parts_of(const Format& format) { return format.has_second_scale() ? 2 : 1; }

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
      std::vector<Expr> planes(format_.bits, cast(u32, 0));
      for (std::uint32_t which = 0; which < run_words; ++which) {
        const Expr word = k.let("digits", blocks.word(row, run, which));
        for (const Field& field : fields_of(format_.bits, which))
          planes[field.plane] = planes[field.plane] | field.moved(word, field.first, field.shift);
      }
      for (std::uint32_t plane = 0; plane < format_.bits; ++plane)
        planes_(group, run, plane, lane) = planes[plane];
      for (std::uint32_t which = 0; multipliers_ && which < 2; ++which)
        (*multipliers_)(group, run, which, lane) = blocks.multiplier(row, run, which);
      k.if_(run % format_.runs == 0, [&] {
        for (std::uint32_t which = 0; which < format_.header_size(); ++which)
          headers_(group, run / format_.runs, which, lane) = blocks.header(row, run, which);
      });
    });
  });
}

PackedWeights::Run PackedWeights::run(Kernel& k, const Expr& group, const Expr& run) const {
  const Expr& lane = k.local_id.x;
  const auto let = [&](const char* name, const Array& array, const Expr& at, std::uint32_t which) {
    return k.let(name, array(group, at, which, lane));
  };
  std::vector<Expr> planes;
  for (std::uint32_t plane = 0; plane < format_.bits; ++plane)
    planes.push_back(let("plane", planes_, run, plane));
  const auto word = [&](std::uint32_t which) {
    Expr digits = cast(u32, 0);
    for (const Field& field : fields_of(format_.bits, which))
      digits = digits | field.moved(planes[field.plane], field.shift, field.first);
    return digits;
  };
  return {
      {word(0), word(1), word(2), word(3), word(4), word(5), word(6), word(7)},
      format_.factors([&](std::uint32_t which) { return let("header", headers_, run / format_.runs, which); },
                      [&](std::uint32_t which) {
                        return let("multiplier", multipliers_.value_or(headers_), run, which);
                      })};
}

QuantizedInput::QuantizedInput(const OpCall& call, const View& input, const Format& format)
    : format_(format),
      records_(call.builder().scratch(
          "quantized", u32, {input.shape()[1], input.shape()[0], run_words + 1 + parts_of(format)})) {
  const Expr& runs = input.shape()[1];
  const Expr count = settled(call.builder(), "runs", input.shape()[0] * runs);
  const View all = input.reshape({count, run_size});
  const std::int64_t invocations = is_simt(call.target()) ? 64 : call.target().vector_lanes();
  call.builder().kernel("quantize", {{invocations}, {ceil_div(count, invocations)}}, [&](Kernel& k) {
    const Expr& at = k.global_id.x;
    k.if_(at < count, [&] {
      std::vector<Expr> values;
      for (std::int64_t i = 0; i < run_size; ++i) values.push_back(k.let("x", widened(all.load({at, i}))));
      // Magnitudes are ordered as their bits are, and a NaN's are the greatest.
      Expr largest = cast(i32, 0);
      for (const Expr& x : values) largest = max(largest, bitcast(i32, x) & 0x7fff'ffff);
      const Expr step = k.let("step", bitcast(f32, largest) / 127);
      // A step that has lost bits to underflow would let a value pass 127.
      const Expr is_normal = k.let("is_normal", step >= 0x1p-126 && step < HUGE_VAL);
      const Expr per_step = k.let("per_step", 1 / step);
      const Expr run = k.let("run", at % runs), vector = k.let("vector", at / runs);
      std::vector<Expr> sums(parts_of(format), cast(i32, 0));
      for (std::uint32_t which = 0; which < run_words; ++which) {
        Expr word = cast(u32, 0);
        // Adding 1.5 * 2^23 leaves the nearest integer in the low bits.
        for (std::uint32_t i = 0; i < 4; ++i)
          word = word | (bitcast(u32, values[4 * which + i] * per_step + 0x1.8p23) & 0xff) << 8 * i;
        word = k.let("word", select(is_normal, word, 0));
        records_(run, vector, which) = word;
        Expr& sum = sums[which * sums.size() / run_words];
        sum = sum + dot4_u8_i8(each_byte, word);
      }
      records_(run, vector, run_words) = bitcast(u32, step);
      for (std::uint32_t part = 0; part < sums.size(); ++part) {
        records_(run, vector, run_words + 1 + part) =
            bitcast(u32, format.has_offset ? step * cast(f32, sums[part]) : sums[part] * -format.zero());
      }
    });
  });
}

Expr QuantizedInput::step(const Expr& vector, const Expr& run) const {
  return bitcast(f32, records_(run, vector, run_words));
}

Expr QuantizedInput::correction(const Expr& vector, const Expr& run, std::uint32_t part) const {
  return bitcast(format_.has_offset ? f32 : i32, records_(run, vector, run_words + 1 + part));
}

}  // namespace kiln::ops::quantized
