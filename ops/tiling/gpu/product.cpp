#include "ops/tiling/gpu/product.h"

namespace kiln::ops::gpu {

void Tile::multiply(Kernel& k, const Array& lhs, const Array& rhs, const Expr& copy, std::int64_t unrolled,
                    const Array& sums) const {
  k.for_("steps", 0, slice, unrolled, [&](const Expr& first) {
    k.unroll_for("step", 0, unrolled, [&](const Expr& step) {
      const auto read = [&](const Array& operand, const Side& side, const Expr& invocation) {
        Dims elements;
        for (std::int64_t i = 0; i < side.own; ++i)
          elements.push_back(k.let("element", operand(copy, first + step, side.line(invocation, i))));
        return elements;
      };
      const Dims left = read(lhs, rows, k.local_id.y);
      const Dims right = read(rhs, columns, k.local_id.x);
      for (std::size_t i = 0; i < left.size(); ++i) {
        for (std::size_t j = 0; j < right.size(); ++j) sums(i, j) = fma(left[i], right[j], sums(i, j));
      }
    });
  });
}

void Tile::each_sum(
    Kernel& k, const Expr& top, const Expr& height, const Expr& left, const Expr& width,
    const std::function<void(std::int64_t, std::int64_t, const Expr&, const Expr&)>& visit) const {
  for (std::int64_t i = 0; i < rows.own; ++i) {
    const Expr row = k.let("row", top + rows.line(k.local_id.y, i));
    k.if_(row < height, [&] {
      for (std::int64_t j = 0; j < columns.own; ++j) {
        const Expr column = k.let("column", left + columns.line(k.local_id.x, j));
        k.if_(column < width, [&] { visit(i, j, row, column); });
      }
    });
  }
}

}  // namespace kiln::ops::gpu
