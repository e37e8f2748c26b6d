#pragma once

// `tile_product` on Vulkan's cooperative matrices, whose layout in a subgroup is the driver's secret.
//
// So a tile stays in lane_layout. Products are summed apart from it, in cooperative matrices, and those are
// added to it through shared memory: after the outermost loop that does nothing else with the tile.
//
// In the lowered form a cooperative matrix is one value, which only variables and these three may take:
//
//   let a = matrix_load(left[i])           from the corner at that element
//   let d = matrix_step(a, b, c)           a * b + c; with one operand, a matrix that is filled with it
//   exchange[i] = d                        to the corner at that element, with rows of `tile_unit`
//
// The reference cannot run them.

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "passes/legalize/tiles/product.h"
#include "passes/passes.h"

namespace kiln::passes::tiles {

// Of one of those nodes.
/// A position among the device's shapes.
inline std::size_t shape_of(const ir::Expr& node) { return node->bits >> 24 & 0xff; }
inline bool loads_left(const ir::Expr& load) { return (load->bits & 8U) != 0; }
/// In elements, from one row in memory to the next.
inline std::uint32_t stride_of(const ir::Expr& load) { return static_cast<std::uint32_t>(load->bits >> 32); }

/// The largest of the shapes that can compute a `tile_product`.
std::optional<std::size_t> choose_shape(std::span<const MatrixShape> shapes, const ir::Expr& product);

/// The products in a loop whose tiles it uses for nothing else.
std::vector<ir::Expr> lone_products(const ir::Stmt& loop);

/// Products that have yet to be added to a tile.
class CooperativeSums {
 public:
  /// Declares them, as zeros.
  CooperativeSums(ir::Emitter& out, const ir::Symbol& tile, std::span<const MatrixShape> shapes,
                  std::size_t shape, std::uint32_t invocations, std::uint32_t subgroup_size);

  /// Both sides are in shared arrays, with these strides.
  void add(const Product& product, std::uint32_t left_stride, std::uint32_t right_stride) const;
  /// `exchange` is a shared array with rows of `tile_unit`, and at least as many as the tile.
  void add_to(const Fragment& tile, const ir::SymbolRef& exchange) const;

 private:
  ir::Expr step(std::vector<ir::Expr> operands) const;
  ir::Expr subgroup() const;
  ir::Expr top() const;

  ir::Emitter& out_;
  std::size_t number_;
  MatrixShape shape_;
  std::uint32_t subgroup_size_;
  std::uint32_t rows_, columns_;
  /// The tile is cut into so many parts, one for each subgroup. Any further subgroups repeat some of them.
  std::uint32_t down_ = 1, across_ = 1;
  std::vector<std::vector<ir::SymbolRef>> sums_;  ///< This subgroup's matrices, by row and column.
};

}  // namespace kiln::passes::tiles
