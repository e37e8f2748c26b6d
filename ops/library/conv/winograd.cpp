// The forward pass and the input's gradient, which are one correlation.

#include "ops/library/conv/winograd.h"

#include <algorithm>

#include "ops/core/tuning.h"
#include "ops/library/conv/patches.h"
#include "ops/tiling/product.h"

namespace kiln::ops::conv {

namespace f2x3 {

namespace {

constexpr std::int64_t max_held = 18;

/// The forward pass, or the input's gradient.
class Correlation {
 public:
  Correlation(const OpCall& call, const Geometry& geometry, bool forward, const Sink& result)
      : call_(call),
        geometry_(geometry),
        forward_(forward),
        result_(result),
        lanes_(call.target().vector_lanes()),
        sources_(forward ? geometry.inputs : geometry.outputs),
        results_(forward ? geometry.outputs : geometry.inputs),
        patches_(geometry.batch, *fixed(result.shape()[2]), *fixed(result.shape()[3]), patch_tiles(), lanes_),
        shape_(choose(call, geometry.problem(call, forward ? "winograd" : "winograd_grad_input"),
                      narrow_tiles(call.target(), patches_.max_tiles(), results_))),
        block_(block_of(results_, shape_.width())),
        chunk_(block_of(sources_, lanes_)),
        held_(evened(ceil_div(patches_.max_tiles(), shape_.rows), max_held / shape_.rows) * shape_.rows) {}

  void emit(const std::string& name, const View& source, const View& weight,
            const std::optional<View>& bias) {
    const Array weights = transformed(weight);
    const Sink out = patches_.joined(result_);
    const Grid grid = {{lanes_}, {patches_.count(), ceil_div(results_, block_), geometry_.groups}};
    call_.builder().kernel(name, grid, [&](Kernel& k) {
      const Patches::Place place = patches_.place(k, k.group_id.x);
      const Channels results(k, k.group_id.z, results_, k.group_id.y, block_);
      const Array sums = patches_.allocate_results(k, results);
      k.for_("chunk", 0, ceil_div(sources_, chunk_), [&](const Expr& chunk) {
        const Channels sources(k, k.group_id.z, sources_, chunk, chunk_);
        const Array pixels = patches_.allocate(k, "pixels", 2, sources);
        const auto padding = [&](const Axis& axis) { return forward_ ? axis.padding : 2 - axis.padding; };
        patches_.load(k, pixels, place, sources, source, {padding(geometry_.y)}, {padding(geometry_.x)});
        k.for_("first", 0, place.tiles, held_, [&](const Expr& first) {
          const Expr strips =
              k.let("strips", min(ceil_div(place.tiles - first, shape_.rows), held_ / shape_.rows));
          const Array tiles = gather_tiles(k, pixels, place, sources, first, strips);
          k.barrier();
          const Array products = multiply(k, tiles, strips, weights, chunk, sources, results);
          k.barrier();
          add_tiles(k, products, place, results, first, chunk, sums);
        });
      });
      k.barrier();
      patches_.store(k, sums, place, results, bias ? with_bias(out, *bias) : out);
    });
  }

 private:
  /// Larger patches read the weights less often, and have less of a halo.
  std::int64_t patch_tiles() const {
    const std::int64_t all = tiles_of(geometry_, result_.shape()[2], result_.shape()[3]) * geometry_.groups *
                             ceil_div(results_, max_channels);
    return std::clamp<std::int64_t>(all / enough_groups(call_.target()), 48,
                                    call_.target().l2_bytes() >= 1 << 20 ? 112 : 64);
  }

  static Sink with_bias(const Sink& out, const View& bias) {
    return {{f32, out.shape()},
            [&](const Dims& at, const Expr& sum) { out.store(at, sum + widened(bias.load({at[1]}))); }};
  }

  /// [group, block, chunk, point, panel, source, result in the panel]: the order in which a workgroup reads
  /// them. Spare results repeat the last.
  Array transformed(const View& weight) const {
    const std::int64_t panels = block_ / shape_.width(), chunks = ceil_div(sources_, chunk_);
    Builder& b = call_.builder();
    // One spare source keeps the points from competing for one set of the cache.
    const Array weights = b.scratch(
        "weights", f32,
        {geometry_.groups, ceil_div(results_, block_), chunks, points, panels, chunk_ + 1, shape_.width()});
    const Grid grid = {{lanes_},
                       {ceil_div(results_, shape_.width()) * shape_.columns, chunks, geometry_.groups}};
    b.kernel("weights", grid, [&](Kernel& k) {
      const Expr group = k.group_id.z;
      const Expr panel = k.let("panel", k.group_id.x / shape_.columns);
      const Expr own = k.let("own", k.group_id.x % shape_.columns * lanes_ + k.local_id.x);
      const Expr result = results_ % shape_.width() == 0 ? k.global_id.x : min(k.global_id.x, results_ - 1);
      const Expr begin = k.group_id.y * chunk_;
      k.for_("source", 0, min(sources_ - begin, chunk_), [&](const Expr& in_chunk) {
        const Expr source = begin + in_chunk;
        both_ways(
            k, g, 3,
            [&](std::size_t i, std::size_t j) {
              const auto index = [&](std::size_t tap) { return cast(u32, forward_ ? tap : 2 - tap); };
              return widened(weight.load({group * geometry_.outputs + (forward_ ? result : source),
                                          forward_ ? source : result, index(i), index(j)}));
            },
            [&](std::size_t point, const Expr& value) {
              weights(group, panel / panels, k.group_id.y, point, panel % panels, in_chunk, own) = value;
            });
      });
    });
    return weights;
  }

  /// [point, tile, source], for the tiles from `first` on. Those past the last repeat it.
  Array gather_tiles(Kernel& k, const Array& pixels, const Patches::Place& place, const Channels& sources,
                     const Expr& first, const Expr& strips) const {
    // An odd number of rows keeps the points from competing for one set of the cache.
    const Array tiles = k.shared("tiles", f32, {points, held_ | 1, chunk_});
    k.for_("row", 0, strips * shape_.rows, [&](const Expr& row) {
      const Patches::Tile tile = patches_.tile(k, min(first + row, place.tiles - 1));
      own_channels(k, sources.count, lanes_, [&](const Expr& own) {
        both_ways(
            k, bt, 4,
            [&](std::size_t i, std::size_t j) -> Expr {
              return pixels(tile.image, tile.y + i, tile.x + j, own);
            },
            [&](std::size_t point, const Expr& value) { tiles(point, row, own) = value; });
      });
    });
    return tiles;
  }

  /// [point, tile, result]. A strip is as many tiles as the registers hold.
  Array multiply(Kernel& k, const Array& tiles, const Expr& strips, const Array& weights, const Expr& chunk,
                 const Channels& sources, const Channels& results) const {
    const Array products = k.shared("products", f32, {points, held_ | 1, block_});
    const auto own = [&](std::int64_t column) { return column * lanes_ + k.local_id.x; };
    k.for_("point", 0, points, [&](const Expr& point) {
      k.for_("panel", 0, ceil_div(results.count, shape_.width()), [&](const Expr& panel) {
        k.for_("strip", 0, strips, [&](const Expr& strip) {
          const RegisterTile tile(k, shape_, f32);
          for_in_runs(k, 0, sources.count, 8, [&](const Expr& source) {
            tile.accumulate(
                [&](std::int64_t row) -> Expr { return tiles(point, strip * shape_.rows + row, source); },
                [&](std::int64_t column) -> Expr {
                  return weights(k.group_id.z, k.group_id.y, chunk, point, panel, source, own(column));
                });
          });
          tile.each([&](std::int64_t row, std::int64_t column, const Expr& sum) {
            products(point, strip * shape_.rows + row, panel * shape_.width() + own(column)) = sum;
          });
        });
      });
    });
    return products;
  }

  void add_tiles(Kernel& k, const Array& products, const Patches::Place& place, const Channels& results,
                 const Expr& first, const Expr& chunk, const Array& sums) const {
    k.for_("row", 0, min(place.tiles - first, held_), [&](const Expr& row) {
      const Patches::Tile tile = patches_.tile(k, first + row);
      own_channels(k, results.count, lanes_, [&](const Expr& own) {
        both_ways(
            k, at, 4, [&](std::size_t i, std::size_t j) -> Expr { return products(4 * i + j, row, own); },
            [&](std::size_t pixel, const Expr& value) {
              const auto sum = [&] {
                return sums(tile.image, patches_.pixel(tile.y + pixel / 2, tile.x + pixel % 2), own);
              };
              const auto add = [&] {
                sum() = sources_ <= chunk_ ? value : value + select(chunk > 0, sum(), 0);
              };
              const bool is_inside = pixel % 2 == 0 || patches_.columns() % 2 == 0;
              is_inside ? add() : k.if_(tile.x + 1 < patches_.columns(), add);
            });
      });
    });
  }

  const OpCall& call_;
  const Geometry& geometry_;
  bool forward_;
  const Sink& result_;
  std::int64_t lanes_;
  std::int64_t sources_, results_;  // Channels, in one group.
  Patches patches_;
  TileShape shape_;             // Its rows are tiles, and its lanes results.
  std::int64_t block_, chunk_;  // Channels of the result for a workgroup, and of the source at a time.
  std::int64_t held_;  // The tiles that are transformed together, and share the weights in the cache.
};

}  // namespace

}  // namespace f2x3

Suitability winograd_suitability(const OpCall& call, const Geometry& geometry) {
  const auto suits = [](const Axis& axis) {
    constexpr std::int64_t shortest = 4;
    return axis.kernel == 3 && axis.stride == 1 && axis.dilation == 1 && axis.padding <= 2 &&
           std::min(fixed(axis.input).value_or(0), fixed(axis.output).value_or(0)) >= shortest;
  };
  // With fewer channels or tiles, the transforms cost more than they save.
  constexpr std::int64_t min_channels = 12;
  constexpr std::int64_t min_tiles = 16;
  if (call.type("input").dtype == f64 || !suits(geometry.y) || !suits(geometry.x))
    return Suitability::impossible;
  const bool pays = std::min(geometry.inputs, geometry.outputs) >= min_channels &&
                    f2x3::tiles_of(geometry, geometry.y.output, geometry.x.output) >= min_tiles;
  return pays ? Suitability::likely_fastest : Suitability::possible;
}

Algorithm winograd() {
  return {[](const OpCall& call, const Geometry& geometry, const Forward& tensors) {
            f2x3::Correlation(call, geometry, true, tensors.out)
                .emit("forward", tensors.input, tensors.weight, tensors.bias);
          },
          [](const OpCall& call, const Geometry& geometry, const ForInput& tensors) {
            f2x3::Correlation(call, geometry, false, tensors.grad_input)
                .emit("grad_input", tensors.grad_out, tensors.weight, {});
          },
          f2x3::weight_gradient};
}

}  // namespace kiln::ops::conv
