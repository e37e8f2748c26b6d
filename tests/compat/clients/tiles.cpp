// Tiles in the builder, and compiling for the reference's bits.

#include <kiln/kiln.h>

#include "expect.h"

int main() {
  kiln::Builder b("tiles");
  const kiln::Array out = b.write("out", kiln::f32, {3, 16});
  b.kernel("main", {{32}, {1}}, [&](kiln::Kernel& k) {
    const kiln::Array a = k.shared("a", kiln::f16, {1, 16, 16});
    k.parallel_for(16, 16, [&](const kiln::Expr& i, const kiln::Expr& j) {
      a(0, i, j) = cast(kiln::f16, select(j == 0, i, 0));
    });
    k.barrier();
    const kiln::Array sums = k.tile("sums", kiln::f32, {16, 16}, 1);
    const kiln::TileOperand side(a, {0});
    k.tile_product(sums, side, transpose(side));
    const kiln::Array total = k.tile("total", kiln::f32, {16}, 0),
                      least = k.tile("least", kiln::f32, {16}, 9),
                      greatest = k.tile("greatest", kiln::f32, {16}, 0);
    k.tile_sum(total, sums);
    k.tile_min(least, sums);
    k.tile_max(greatest, sums);
    k.parallel_for(16, [&](const kiln::Expr& i) {
      out(0, i) = total(i);
      out(1, i) = least(i);
      out(2, i) = greatest(i);
    });
  });
  const kiln::Tensor rows = kiln::Device::open("cpu").compile(b.finish(), {.exact = true}).run({})["out"];
  expect(holds<float>(rows.slice(1, 2, 3).to_host(), {256, 1, 31}));
  expect(kiln::Target::cuda().has(kiln::Target::Feature::matrix_units));
}
