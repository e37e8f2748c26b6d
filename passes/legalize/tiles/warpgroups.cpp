#include "passes/legalize/tiles/warpgroups.h"

#include <algorithm>
#include <bit>
#include <numeric>

#include "ir/core/operators.h"
#include "ir/core/tiles.h"

namespace kiln::passes::tiles {

using namespace ir;

namespace {

constexpr std::uint32_t step_rows = 64, step_depth = 16, max_columns = 256;
/// The elements in 16 bytes, which is also the unit of a descriptor's distances.
constexpr std::uint32_t run = 8;

std::uint32_t panel_columns(const Symbol& array) { return std::gcd(extent(array, -1), 64U); }

/// The descriptors of one side.
class Descriptors {
 public:
  /// From that row of the slice on.
  Descriptors(Emitter& out, const Expr& slice, const Expr& top)
      : out_(out),
        is_transposed_(is_transposed(slice)),
        width_(panel_columns(*slice->symbol)),
        panel_(extent(*slice->symbol, -2) * width_) {
    std::vector<Expr> corner = indices_in(slice, top, constant(0U));
    for (Expr& index : corner) index = out.atom(index);
    // Its fields are the address, the distances to the next panel and the next eight rows, and the swizzle.
    const std::uint64_t swizzle = 7 - std::countr_zero(width_);
    high_ = std::uint64_t{width_} << 32 | swizzle << 62;
    first_ = out.atom(matrix_address(slice->symbol, corner) / 16 % (1U << 14) | panel_ / run << 16);
  }

  Expr at(std::uint32_t row, std::uint32_t column) const {
    if (is_transposed_) std::swap(row, column);
    return out_.atom(cast(u64, first_ + (column / width_ * panel_ + row * width_ + column % width_) / run) |
                     constant(high_));
  }

 private:
  Emitter& out_;
  bool is_transposed_;
  std::uint32_t width_, panel_;
  Expr first_;  ///< The low word of the corner's.
  std::uint64_t high_;
};

}  // namespace

bool suits_warpgroups(const Kernel& kernel) {
  const std::uint32_t groups = kernel.invocations() / warpgroup_lanes;
  if (kernel.invocations() % warpgroup_lanes != 0) return false;
  // A product's operands cannot spill while it runs.
  constexpr std::uint32_t spare_registers = 32;
  const std::uint32_t registers = std::min(256U, 65'536 / kernel.invocations()) - spare_registers;
  std::vector<Expr> products;
  walk(kernel.body, [&](const Stmt& stmt) {
    if (is_tile_operation(stmt) && stmt.value()->op == Op::tile_product) products.push_back(stmt.value());
  });
  return !products.empty() && std::ranges::all_of(products, [&](const Expr& product) {
    const Expr& left = product->args[0];
    const std::uint32_t rows = rows_of(left), columns = columns_of(product->args[1]);
    const std::uint32_t held = is_tile(left->symbol) ? columns_of(left) / 2 : 0;
    return product->type == f32 && rows % (groups * step_rows) == 0 && columns <= max_columns &&
           rows * (columns + held) <= registers * kernel.invocations();
  });
}

void multiply_in_warpgroups(Emitter& out, const Product& product) {
  const Layout& layout = product.sums.layout;
  const WarpgroupStep kind = {product.left->type, columns_of(product.right),
                              product.held == nullptr && is_transposed(product.left),
                              !is_transposed(product.right)};
  std::optional<Descriptors> lefts;
  if (product.held == nullptr)
    lefts.emplace(out, product.left, id(Op::local_index) / warpgroup_lanes * step_rows);
  const Descriptors rights(out, product.right, constant(0U));
  // The steps follow all their operands, so that the back end can start them together.
  std::vector<Expr> steps;
  const Expr zero = constant(0U);
  for (std::uint32_t depth = 0; depth < columns_of(product.left); depth += step_depth) {
    for (std::uint32_t block = 0; block < layout.rows / 2; ++block) {
      const std::array<Expr, 4> left =
          lefts ? std::array{lefts->at(block * (tile_unit + layout.row_gap), depth), zero, zero, zero}
                : held_words(out, product, block, depth / step_depth);
      steps.push_back(warpgroup_step(
          product.sums.array,
          {constant(2 * block), zero, rights.at(depth, 0), left[0], left[1], left[2], left[3]}, kind));
    }
  }
  for (const Expr& step : steps) out.atom(step);
}

Expr swizzled_position(const Symbol& array, std::span<const Expr> indices) {
  const std::uint32_t width = panel_columns(array), rows = extent(array, -2);
  Expr matrix = constant(0U);
  for (int axis = 0; axis + 2 < std::ssize(indices); ++axis)
    matrix = matrix * extent(array, axis) + cast(u32, indices[axis]);
  const Expr row = cast(u32, indices.end()[-2]), column = cast(u32, indices.back());
  const Expr place = (column % width / run) ^ (row % 8 / (64 / width));
  return matrix * (rows * extent(array, -1)) +
         (column / width * (rows * width) + row * width + place * run + column % run);
}

}  // namespace kiln::passes::tiles
