#include "passes/legalize/tiles/cooperative.h"

#include <algorithm>
#include <unordered_set>
#include <utility>

#include "ir/core/operators.h"
#include "ir/core/tiles.h"

namespace kiln::passes::tiles {

using namespace ir;

namespace {

Expr with_bits(const Expr& expr, std::uint64_t bits) {
  Node node = *expr;
  node.bits |= bits;
  return Expr(std::move(node));
}

}  // namespace

std::optional<std::size_t> choose_shape(std::span<const MatrixShape> shapes, const Expr& product) {
  const Expr &left = product->args[0], &right = product->args[1];
  const auto work = [&](std::size_t i) { return shapes[i].rows * shapes[i].columns * shapes[i].depth; };
  std::optional<std::size_t> best;
  for (std::size_t i = 0; i < std::min<std::size_t>(shapes.size(), 256); ++i) {
    const MatrixShape& shape = shapes[i];
    const bool fits = shape.left == left->type && shape.right == right->type &&
                      rows_of(left) % shape.rows == 0 && tile_unit % shape.columns == 0 &&
                      columns_of(left) % shape.depth == 0;
    if (fits && (!best || work(i) > work(*best))) best = i;
  }
  return best;
}

std::vector<Expr> lone_products(const Stmt& loop) {
  std::vector<Expr> products;
  std::unordered_set<const Symbol*> used;
  bool returns = false;  // Those that were left would wait at the barriers after the loop.
  walk(loop.blocks[0], [&](const Stmt& stmt) {
    returns = returns || stmt.kind == StmtKind::return_;
    used.insert(stmt.symbol.get());
    walk_exprs(stmt, [&](const Expr& node) {
      node->op == Op::tile_product ? products.push_back(node) : void(used.insert(node->symbol.get()));
    });
  });
  std::erase_if(products, [&](const Expr& each) { return returns || used.contains(each->symbol.get()); });
  return products;
}

CooperativeSums::CooperativeSums(Emitter& out, const Symbol& tile, std::span<const MatrixShape> shapes,
                                 std::size_t shape, std::uint32_t invocations, std::uint32_t subgroup_size)
    : out_(out),
      number_(shape),
      shape_(shapes[shape]),
      subgroup_size_(subgroup_size),
      rows_(extent(tile, 0)),
      columns_(extent(tile, 1)) {
  // The most subgroups, and then the least that each must load.
  const auto merit = [&](std::uint32_t down, std::uint32_t across) {
    return std::pair(down * across, ~(rows_ / down + columns_ / across));
  };
  const std::uint32_t subgroups = invocations / subgroup_size;
  for (std::uint32_t down = 1; down <= subgroups; ++down) {
    for (std::uint32_t across = 1; down * across <= subgroups; ++across) {
      const bool divides = rows_ / shape_.rows % down == 0 && columns_ / tile_unit % across == 0;
      if (!divides || merit(down, across) <= merit(down_, across_)) continue;
      down_ = down;
      across_ = across;
    }
  }
  const Expr zeros = step({constant(tile.type, 0)});
  sums_.resize(rows_ / down_ / shape_.rows);
  for (std::vector<SymbolRef>& row : sums_) {
    while (row.size() < columns_ / across_ / shape_.columns) row.push_back(out.var("sums", zeros));
  }
}

Expr CooperativeSums::step(std::vector<Expr> operands) const {
  return out_.atom(with_bits(matrix_step(std::move(operands), 0, shape_.left, shape_.right), number_ << 24));
}

Expr CooperativeSums::subgroup() const { return id(Op::local_index) / subgroup_size_; }

Expr CooperativeSums::top() const { return out_.atom(subgroup() / across_ % down_ * (rows_ / down_)); }

void CooperativeSums::add(const Product& product, std::uint32_t left_stride,
                          std::uint32_t right_stride) const {
  const auto fetch = [&](bool is_left, const Expr& row, const Expr& column) {
    const Expr& side = is_left ? product.left : product.right;
    const std::uint64_t stride = is_left ? left_stride : right_stride;
    std::vector<Expr> corner = indices_in(side, row, column);
    for (Expr& index : corner) index = out_.atom(index);
    return out_.atom(with_bits(matrix_load(side->symbol, std::move(corner), 0, is_transposed(side)),
                               (is_left ? 8U : 0U) | number_ << 24 | stride << 32));
  };
  const Expr first_row = top();
  const Expr first_column = out_.atom(subgroup() % across_ * (columns_ / across_));
  // The driver unrolls it, if that suits the device.
  out_.for_(constant(0U), constant(columns_of(product.left)), constant(shape_.depth), [&](const Expr& depth) {
    std::vector<Expr> lefts(sums_.size());
    for (std::uint32_t i = 0; i < lefts.size(); ++i)
      lefts[i] = fetch(true, first_row + i * shape_.rows, depth);
    for (std::uint32_t j = 0; j < sums_[0].size(); ++j) {
      const Expr right = fetch(false, depth, first_column + j * shape_.columns);
      for (std::uint32_t i = 0; i < lefts.size(); ++i)
        out_.assign(sums_[i][j], step({lefts[i], right, out_.read(sums_[i][j])}));
    }
  });
}

// The tile goes in strips of `tile_unit` columns, as many at a time as fit in `exchange`, one under another.
void CooperativeSums::add_to(const Fragment& tile, const SymbolRef& exchange) const {
  const std::uint32_t strips = columns_ / tile_unit;
  const std::uint32_t at_a_time = extent(*exchange, 0) / rows_;
  const auto give = [&](std::uint32_t strip) {
    const std::uint32_t own_strips = strips / across_;
    const std::uint32_t per_strip = tile_unit / shape_.columns;
    out_.if_((subgroup() < down_ * across_) & eq(subgroup() % across_, strip / own_strips), [&] {
      const Expr first = top() + strip % at_a_time * rows_;
      for (std::uint32_t i = 0; i < sums_.size(); ++i) {
        for (std::uint32_t j = 0; j < per_strip; ++j) {
          out_.assign(exchange, {first + i * shape_.rows, constant(j * shape_.columns)},
                      out_.read(sums_[i][strip % own_strips * per_strip + j]));
        }
      }
    });
  };
  const auto take = [&](std::uint32_t strip) {
    unrolled(out_, tile.layout.rows, [&](const Expr& i) {
      const std::vector<Expr> place = {i, constant(strip)};
      const Expr row = tile.layout.row(i) + strip % at_a_time * rows_;
      out_.assign(tile.array, place,
                  load(tile.array, place) + load(exchange, {row, id(Op::local_index) % tile_unit}));
    });
  };
  for (std::uint32_t first = 0; first < strips; first += at_a_time) {
    const std::uint32_t end = std::min(strips, first + at_a_time);
    for (std::uint32_t strip = first; strip < end; ++strip) give(strip);
    out_.barrier();
    for (std::uint32_t strip = first; strip < end; ++strip) take(strip);
    out_.barrier();
  }
}

}  // namespace kiln::passes::tiles
