#include <numeric>

#include "ir/core/operators.h"
#include "ir/core/tiles.h"
#include "passes/legalize/tiles/product.h"

namespace kiln::passes::tiles {

using namespace ir;

namespace {

/// Copies one side to a shared array of `type`, in the order of its use, and returns that as a slice.
Expr staged(Emitter& out, const Product& product, bool is_left, DType type, std::uint32_t invocations,
            Staging& staging) {
  const Expr& side = is_left ? product.left : product.right;
  const std::uint32_t rows = rows_of(side), columns = columns_of(side);
  SymbolRef& array = staging[{is_left, type, rows, columns}];
  if (!array)
    array = make_symbol(
        {SymbolKind::shared_array, "staged", type, out.where(), {constant(rows), constant(columns)}});
  if (is_left && product.held != nullptr) {
    const Layout& layout = product.held->layout;
    out.if_(layout.is_holder ? layout.is_holder : constant(true), [&] {
      unrolled(out, layout.rows, [&](const Expr& i) {
        unrolled(out, layout.columns, [&](const Expr& j) {
          out.assign(array, {layout.row(i), layout.column(j)}, cast(type, load(product.held->array, {i, j})));
        });
      });
    });
  } else {
    each_element(out, invocations, rows, columns, 1, false, [&](const Expr& row, const Expr& column) {
      out.assign(array, {row, column}, cast(type, load(side->symbol, indices_in(side, row, column))));
    });
  }
  return slice(array, {}, false);
}

/// Adds to `height` by `width` of the fragment's sums, from `top` and `left`.
void multiply_block(Emitter& out, const Product& product, std::uint32_t top, std::uint32_t height,
                    std::uint32_t left, std::uint32_t width) {
  const auto element = [&](const Expr& side, const Expr& row, const Expr& column) {
    return cast(product.sums.array->type, load(side->symbol, indices_in(side, row, column)));
  };
  const SymbolRef row = make_symbol(
      {SymbolKind::private_array, "row", product.sums.array->type, out.where(), {constant(width)}});
  out.for_(
      constant(0U), constant(columns_of(product.left)), constant(1U),
      [&](const Expr& step) {
        const Layout& at = product.sums.layout;
        out.emit({.kind = StmtKind::var, .symbol = row, .exprs = {constant(row->type, 0)}});
        unrolled(out, width, [&](const Expr& j) {
          out.assign(row, {j}, element(product.right, step, at.column(j + left)));
        });
        unrolled(out, height, [&](const Expr& i) {
          const Expr a = out.atom(element(product.left, at.row(i + top), step));
          unrolled(out, width, [&](const Expr& j) {
            const std::vector place = {out.atom(i + top), out.atom(j + left)};
            const Expr b = load(row, {j}), sum = load(product.sums.array, place);
            out.assign(product.sums.array, place, is_float(a->type) ? fma(a, b, sum) : sum + a * b);
          });
        });
      },
      "step");
}

}  // namespace

void stage_left(Emitter& out, Product& product, std::uint32_t invocations, Staging& staging) {
  out.barrier();  // An earlier product may still be reading.
  product.left = staged(out, product, true, product.left->type, invocations, staging);
  product.held = nullptr;
  out.barrier();
}

void multiply_in_lanes(Emitter& out, Product product, std::uint32_t invocations, std::uint32_t vectors,
                       Staging& staging) {
  const Layout& layout = product.sums.layout;
  if (vectors == 0 && product.held != nullptr) stage_left(out, product, invocations, staging);
  if (vectors != 0) {
    const DType type = product.sums.array->type;
    out.barrier();  // An earlier product may still be reading.
    product.left = staged(out, product, true, type, invocations, staging);
    product.right = staged(out, product, false, type, invocations, staging);
    out.barrier();
  }
  constexpr std::uint32_t max_blocks = 64;
  std::uint32_t height = std::gcd(layout.rows, 4U), width = std::gcd(layout.columns, vectors >= 32 ? 4U : 2U);
  if (vectors == 0 || layout.rows / height * (layout.columns / width) > max_blocks) {
    height = layout.rows;
    width = layout.columns;
  }
  for (std::uint32_t top = 0; top < layout.rows; top += height) {
    for (std::uint32_t left = 0; left < layout.columns; left += width)
      multiply_block(out, product, top, height, left, width);
  }
}

}  // namespace kiln::passes::tiles
