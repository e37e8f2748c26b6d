// Many vectors on a GPU's matrix units. The units multiply a run's levels, which bytes and half floats hold
// exactly, and the factors are applied to their sums. So no weight is rounded.

#include <vector>

#include "ops/core/shapes.h"
#include "ops/library/quantized/linear.h"

namespace kiln::ops::quantized {

bool suits_matrix_units(const Linear& p) {
  const Target& target = p.call.target();
  return target.has(Target::Feature::matrix_units) && !is_invariant(target) &&
         (p.quantized || p.input.dtype() != f32);
}

void multiply_on_units(const Linear& p, const Expr& count) {
  constexpr std::int64_t side = 64, invocations = 128;
  const Format& format = p.weight.format();
  const DType type = p.quantized ? i8 : p.input.dtype(), sum_type = p.quantized ? i32 : f32;
  // An offset multiplies a second matrix, of ones. A second scale multiplies one with the run's second half.
  const std::uint32_t terms = format.has_offset || format.has_second_scale() ? 2 : 1;
  const Grid grid = {{invocations}, {ceil_div(count, side), ceil_div(p.weight.rows(), side)}};
  p.call.builder().kernel("products", grid, [&](Kernel& k) {
    const Array values = k.shared("values", type, {side, run_size});
    const Array levels = k.shared("levels", type, {terms, side, run_size});
    const Array factors = k.shared("factors", f32, {terms, side});
    const Array sums = k.tile("sums", f32, {side, side}, 0);
    const Expr top = k.let("top", side * k.group_id.x), left = k.let("left", side * k.group_id.y);
    const auto vector = [&](const Expr& i) { return min(top + i, p.vectors() - 1); };
    const auto row = [&](const Expr& j) { return min(left + j, p.weight.rows() - 1); };
    k.for_("run", 0, p.weight.runs(), [&](const Expr& run) {
      k.parallel_for(side, run_size, [&](const Expr& i, const Expr& at) {
        values(i, at) = p.quantized
                            ? bitcast(i8, cast(u8, p.quantized->word(vector(i), run, at / 4) >> at % 4 * 8))
                            : p.input.load({vector(i), run, at});
      });
      k.parallel_for(side, half, [&](const Expr& j, const Expr& at) {
        const Pair pair = p.weight.pair(row(j), run, at);
        for (std::uint32_t term = 0; term < terms; ++term) {
          for (std::uint32_t which = 0; which < 2; ++which) {
            const bool is_level = format.has_second_scale() ? term == which : term == 0;
            const Expr level = is_level ? pair.levels.at(which) : cast(f32, format.has_offset ? 1 : 0);
            levels(term, j, half * which + at) = cast(type, level);
          }
        }
      });
      k.parallel_for(side, [&](const Expr& j) {
        const Factors all = p.weight.pair(row(j), run, cast(u32, 0)).factors;
        factors(0, j) = all.scale;
        if (terms == 2) factors(1, j) = all.second();
      });
      k.barrier();
      for (std::uint32_t term = 0; term < terms; ++term) {
        const Array part = k.tile("part", sum_type, {side, side}, 0);
        k.tile_product(part, values, transpose(TileOperand(levels, {term})));
        k.parallel_for(side, side, [&](const Expr& i, const Expr& j) {
          const Expr factor = factors(term, j);
          sums(i, j) = fma(p.quantized ? factor * p.quantized->step(vector(i), run) : factor,
                           cast(f32, part(i, j)), sums(i, j));
        });
      }
      k.barrier();
    });
    k.parallel_for(side, side, [&](const Expr& i, const Expr& j) {
      k.if_(top + i < p.vectors() && left + j < p.weight.rows(),
            [&] { p.out.store({top + i, left + j}, sums(i, j)); });
    });
  });
}

}  // namespace kiln::ops::quantized
