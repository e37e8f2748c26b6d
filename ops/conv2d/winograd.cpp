// 3x3 convolutions of stride 1 on the CPU, by Winograd's F(2x2, 3x3): 16 products for a tile, not 36.
//
//   result = At ((G weight Gt) * (Bt source B)) A
//   weights' gradient = Gt (the sum over the tiles of (A gradient At) * (Bt input B)) G
//
// The matrices hold only 0, 1, -1 and halves, so small integers still give exact results. Summed over the
// channels or over the tiles, each of the 16 points of `*` is a matrix product.

#include <algorithm>

#include "ops/conv2d/patches.h"
#include "ops/product.h"
#include "ops/shapes.h"

namespace kiln::ops::conv {

namespace {

using Line = std::vector<Expr>;
using Transform = Line (*)(const Line&);

Line bt(const Line& d) { return {d[0] - d[2], d[1] + d[2], d[2] - d[1], d[1] - d[3]}; }
Line a(const Line& y) { return {y[0], y[0] + y[1], y[0] - y[1], -y[1]}; }
Line at(const Line& m) { return {m[0] + m[1] + m[2], m[1] - m[2] - m[3]}; }
Line g(const Line& w) {
  const Expr ends = w[0] + w[2];
  return {w[0], (ends + w[1]) * 0.5, (ends - w[1]) * 0.5, w[2]};
}
Line gt(const Line& s) {
  const Expr middle = (s[1] + s[2]) * 0.5;
  return {s[0] + middle, (s[1] - s[2]) * 0.5, middle + s[3]};
}

/// Applies `transform` along both axes of a square, and visits the result in row-major order.
void both_ways(Kernel& k, Transform transform, std::size_t side,
               const std::function<Expr(std::size_t i, std::size_t j)>& element,
               const std::function<void(std::size_t position, const Expr& value)>& visit) {
  std::vector<Line> square(side);
  for (std::size_t i = 0; i < side * side; ++i)
    square[i / side].push_back(k.let("x", element(i / side, i % side)));
  for (Line& row : square) row = transform(row);
  const std::size_t length = square[0].size();
  for (std::size_t j = 0; j < length; ++j) {
    Line column;
    for (const Line& row : square) column.push_back(row[j]);
    column = transform(column);
    for (std::size_t i = 0; i < length; ++i) visit(i * length + j, column[i]);
  }
}

constexpr std::int64_t points = 16;
/// With so many channels on each side, all that a workgroup uses stays in the second-level cache.
constexpr std::int64_t most_channels = 64;

/// Channels for a workgroup: a multiple of `unit` that cuts `channels` evenly.
std::int64_t block_of(std::int64_t channels, std::int64_t unit) {
  return evened(blocks_of(channels, unit), most_channels / unit) * unit;
}

std::int64_t tiles_of(const Geometry& geometry, const Expr& height, const Expr& width) {
  constexpr std::int64_t usual_batch = 8;
  return fixed(geometry.batch).value_or(usual_batch) * blocks_of(*fixed(height), 2) *
         blocks_of(*fixed(width), 2);
}

/// Visits each channel of the block that this invocation owns, up to a whole number of vectors.
void own_channels(Kernel& k, const Expr& count, std::int64_t lanes,
                  const std::function<void(const Expr&)>& visit) {
  k.for_("vector", 0, ceil_div(count, lanes),
         [&](const Expr& vector) { visit(vector * lanes + k.local_id.x); });
}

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
        shape_(choose_narrow_tile(call.target(), patches_.most_tiles(), results_)),
        block_(block_of(results_, shape_.width())),
        chunk_(block_of(sources_, lanes_)),
        panels_(blocks_of(results_, shape_.width())) {}

  void emit(const std::string& name, const View& source, const View& weight,
            const std::optional<View>& bias) {
    const Array weights = transformed(weight);
    const Grid grid = {{lanes_}, {patches_.count(), blocks_of(results_, block_), geometry_.groups}};
    call_.builder().kernel(name, grid, [&](Kernel& k) {
      const Patches::Place place = patches_.place(k, k.group_id.x);
      const Channels results(k, k.group_id.z, results_, k.group_id.y, block_);
      const Array sums = patches_.allocate(k, "sums", 0, results);
      k.for_("chunk", 0, blocks_of(sources_, chunk_), [&](const Expr& chunk) {
        const Channels sources(k, k.group_id.z, sources_, chunk, chunk_);
        const Array pixels = patches_.allocate(k, "pixels", 2, sources);
        const auto padding = [&](const Axis& axis) { return forward_ ? axis.padding : 2 - axis.padding; };
        patches_.load(k, pixels, place, sources, source, padding(geometry_.y), padding(geometry_.x));
        k.for_("first", 0, place.tiles, shape_.rows, [&](const Expr& first) {
          const Array tiles = gather_tiles(k, pixels, place, sources, first);
          k.barrier();
          const Array products = multiply(k, tiles, weights, sources, results);
          k.barrier();
          add_tiles(k, products, place, results, first, chunk, sums);
        });
      });
      k.barrier();
      patches_.store(k, sums, place, results, bias ? with_bias(*bias) : result_);
    });
  }

 private:
  /// Larger patches read the weights less often, and have less of a halo.
  std::int64_t patch_tiles() const {
    const std::int64_t all = tiles_of(geometry_, result_.shape()[2], result_.shape()[3]) * geometry_.groups *
                             blocks_of(results_, most_channels);
    return std::clamp<std::int64_t>(all / enough_groups, 48, lanes_ >= 16 ? 112 : 64);
  }

  Sink with_bias(const View& bias) const {
    return {{f32, result_.shape()}, [this, &bias](const Dims& at, const Expr& sum) {
              result_.store(at, sum + widened(bias.load({at[1]})));
            }};
  }

  /// [group, panel, point, source, result in the panel]. Spare results repeat the last.
  Array transformed(const View& weight) const {
    constexpr std::int64_t piece = 16;
    Builder& b = call_.builder();
    // One spare source keeps the points from competing for one set of the cache.
    const Array weights =
        b.scratch("weights", f32, {geometry_.groups, panels_, points, sources_ + 1, shape_.width()});
    const Grid grid = {{lanes_}, {panels_ * shape_.columns, blocks_of(sources_, piece), geometry_.groups}};
    b.kernel("weights", grid, [&](Kernel& k) {
      const Expr group = k.group_id.z;
      const Expr panel = k.let("panel", k.group_id.x / shape_.columns);
      const Expr own = k.let("own", k.group_id.x % shape_.columns * lanes_ + k.local_id.x);
      const Expr result = results_ % shape_.width() == 0 ? k.global_id.x : min(k.global_id.x, results_ - 1);
      const Expr begin = k.group_id.y * piece;
      k.for_("source", begin, min(begin + piece, sources_), [&](const Expr& source) {
        both_ways(
            k, g, 3,
            [&](std::size_t i, std::size_t j) {
              const auto index = [&](std::size_t tap) { return cast(u32, forward_ ? tap : 2 - tap); };
              return widened(weight.load({group * geometry_.outputs + (forward_ ? result : source),
                                          forward_ ? source : result, index(i), index(j)}));
            },
            [&](std::size_t point, const Expr& value) { weights(group, panel, point, source, own) = value; });
      });
    });
    return weights;
  }

  /// [point, tile, source], for the tiles from `first` on. Those past the last repeat it.
  Array gather_tiles(Kernel& k, const Array& pixels, const Patches::Place& place, const Channels& sources,
                     const Expr& first) const {
    const Array tiles = k.shared("tiles", f32, {points, shape_.rows, chunk_});
    k.for_("row", 0, shape_.rows, [&](const Expr& row) {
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

  /// [point, tile, result]
  Array multiply(Kernel& k, const Array& tiles, const Array& weights, const Channels& sources,
                 const Channels& results) const {
    const Array products = k.shared("products", f32, {points, shape_.rows, block_});
    k.for_("point", 0, points, [&](const Expr& point) {
      k.for_("panel", 0, ceil_div(results.count, shape_.width()), [&](const Expr& panel) {
        const Expr in_group = k.let("panel", min(results.offset / shape_.width() + panel, panels_ - 1));
        const auto own = [&](std::int64_t column) { return column * lanes_ + k.local_id.x; };
        const RegisterTile tile(k, shape_, f32);
        for_in_runs(k, 0, sources.count, 2, [&](const Expr& source) {
          tile.accumulate([&](std::int64_t row) -> Expr { return tiles(point, row, source); },
                          [&](std::int64_t column) -> Expr {
                            return weights(k.group_id.z, in_group, point, sources.offset + source,
                                           own(column));
                          });
        });
        tile.each([&](std::int64_t row, std::int64_t column, const Expr& sum) {
          products(point, row, panel * shape_.width() + own(column)) = sum;
        });
      });
    });
    return products;
  }

  void add_tiles(Kernel& k, const Array& products, const Patches::Place& place, const Channels& results,
                 const Expr& first, const Expr& chunk, const Array& sums) const {
    k.for_("row", 0, min(place.tiles - first, shape_.rows), [&](const Expr& row) {
      const Patches::Tile tile = patches_.tile(k, first + row);
      own_channels(k, results.count, lanes_, [&](const Expr& own) {
        both_ways(
            k, at, 4, [&](std::size_t i, std::size_t j) -> Expr { return products(4 * i + j, row, own); },
            [&](std::size_t pixel, const Expr& value) {
              const auto sum = [&] { return sums(tile.image, tile.y + pixel / 2, tile.x + pixel % 2, own); };
              sum() = sources_ <= chunk_ ? value : value + select(chunk > 0, sum(), 0);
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
  TileShape shape_;  // Its rows are tiles, and its lanes results.
  std::int64_t block_, chunk_, panels_;
};

/// A workgroup adds up a part of the patches, for a block of inputs by a block of outputs.
class WeightGradient {
 public:
  WeightGradient(const OpCall& call, const Geometry& geometry)
      : call_(call),
        geometry_(geometry),
        lanes_(call.target().vector_lanes()),
        patches_(geometry.batch, *fixed(geometry.y.output), *fixed(geometry.x.output), 64, lanes_),
        inputs_(block_of(geometry.inputs, lanes_)),
        shape_(choose_narrow_tile(call.target(), std::min(inputs_, geometry.inputs), geometry.outputs)),
        outputs_(block_of(geometry.outputs, shape_.width())),
        input_blocks_(blocks_of(geometry.inputs, inputs_)),
        blocks_(input_blocks_ * blocks_of(geometry.outputs, outputs_)) {}

  void emit(const ForWeight& tensors) const {
    const std::int64_t parts = choose_parts();
    const Expr count = settled(call_.builder(), "patches", patches_.count());
    const Expr per_part = settled(call_.builder(), "per_part", ceil_div(count, parts));
    const PartialSums totals(
        call_, "grad_weight", cast(u32, parts),
        tensors.grad_weight.reshape({geometry_.groups * geometry_.outputs, geometry_.inputs * 9}));
    call_.builder().kernel("grad_weight", {{lanes_}, {blocks_, geometry_.groups, parts}}, [&](Kernel& k) {
      const Channels inputs(k, k.group_id.y, geometry_.inputs, k.group_id.x % input_blocks_, inputs_);
      const Channels outputs(k, k.group_id.y, geometry_.outputs, k.group_id.x / input_blocks_, outputs_);
      const Array sums = cleared(k);
      const Array pixels = patches_.allocate(k, "pixels", 2, inputs);
      const Array slopes = patches_.allocate(k, "slopes", 0, outputs);
      const Array tiles = k.shared("tiles", f32, {4, patches_.most_tiles(), inputs_});
      const Array factors = k.shared("factors", f32, {4, patches_.most_tiles(), outputs_});
      const Expr begin = k.group_id.z * per_part;
      k.for_("patch", begin, min(begin + per_part, count), [&](const Expr& number) {
        const Patches::Place place = patches_.place(k, number);
        patches_.load(k, pixels, place, inputs, tensors.input, geometry_.y.padding, geometry_.x.padding);
        patches_.load(k, slopes, place, outputs, tensors.grad_out, 0, 0);
        // One row of the points at a time, so that they take a quarter of the cache.
        k.for_("i", 0, 4, [&](const Expr& i) {
          gather_inputs(k, pixels, place, inputs, i, tiles);
          gather_slopes(k, slopes, place, outputs, i, factors);
          k.barrier();
          k.for_("j", 0, 4,
                 [&](const Expr& j) { multiply(k, tiles, factors, place, inputs, outputs, i, j, sums); });
          k.barrier();
        });
      });
      store(k, sums, inputs, outputs, totals);
    });
    totals.finish();
  }

 private:
  /// Each part costs as much as a dozen tiles, and a copy of the weights in scratch memory.
  std::int64_t choose_parts() const {
    const std::int64_t tiles = tiles_of(geometry_, geometry_.y.output, geometry_.x.output);
    const std::int64_t wanted = blocks_of(enough_groups, blocks_ * geometry_.groups);
    const std::int64_t thrifty = tiles / (blocks_ * geometry_.groups > 1 ? 384 : 192);
    const std::int64_t parts = std::clamp<std::int64_t>(thrifty, 1, wanted);
    return parts == 1 ? 1 : parts / 2 * 2;
  }

  /// [point, input, output]
  Array cleared(Kernel& k) const {
    const std::int64_t rows = rounded_up(inputs_, shape_.rows) + 1;
    const Array sums = k.shared("sums", f32, {points, rows, outputs_});
    k.for_("point", 0, points, [&](const Expr& point) {
      k.for_("row", 0, rows, [&](const Expr& row) {
        own_channels(k, cast(u32, outputs_), lanes_, [&](const Expr& own) { sums(point, row, own) = 0; });
      });
    });
    return sums;
  }

  /// Row `i` of Bt is one line plus or minus another.
  void gather_inputs(Kernel& k, const Array& pixels, const Patches::Place& place, const Channels& inputs,
                     const Expr& i, const Array& tiles) const {
    const Expr first = k.let("first", min(select(i == 3, 1, i), 3));
    const Expr second = k.let("second", min(select(i < 2, 2, 2 * i - 3), 3));
    const Expr sign = k.let("sign", f32, select(i == 1, 1, -1));
    k.for_("tile", 0, place.tiles, [&](const Expr& number) {
      const Patches::Tile tile = patches_.tile(k, number);
      own_channels(k, inputs.count, lanes_, [&](const Expr& own) {
        Line line;
        for (int j = 0; j < 4; ++j) {
          line.push_back(fma(sign, pixels(tile.image, tile.y + second, tile.x + j, own),
                             pixels(tile.image, tile.y + first, tile.x + j, own)));
        }
        line = bt(line);
        for (std::size_t j = 0; j < 4; ++j) tiles(j, number, own) = line[j];
      });
    });
  }

  /// Up to a whole panel, spare outputs repeat the last vector.
  void gather_slopes(Kernel& k, const Array& slopes, const Patches::Place& place, const Channels& outputs,
                     const Expr& i, const Array& factors) const {
    const Expr upper = k.let("upper", f32, select(i == 3, 0, 1));
    const Expr lower = k.let("lower", f32, select(i == 0, 0, select(i == 1, 1, -1)));
    const Expr last = k.let("last", min(ceil_div(outputs.count, lanes_) - 1, outputs_ / lanes_ - 1));
    k.for_("tile", 0, place.tiles, [&](const Expr& number) {
      const Patches::Tile tile = patches_.tile(k, number);
      k.for_("vector", 0, ceil_div(outputs.count, shape_.width()) * shape_.columns, [&](const Expr& vector) {
        const Expr own = min(vector, last) * lanes_ + k.local_id.x;
        Line line;
        for (int j = 0; j < 2; ++j) {
          line.push_back(fma(lower, slopes(tile.image, tile.y + 1, tile.x + j, own),
                             upper * slopes(tile.image, tile.y, tile.x + j, own)));
        }
        line = a(line);
        for (std::size_t j = 0; j < 4; ++j) factors(j, number, vector * lanes_ + k.local_id.x) = line[j];
      });
    });
  }

  void multiply(Kernel& k, const Array& tiles, const Array& factors, const Patches::Place& place,
                const Channels& inputs, const Channels& outputs, const Expr& i, const Expr& j,
                const Array& sums) const {
    k.for_("panel", 0, ceil_div(outputs.count, shape_.width()), [&](const Expr& panel) {
      const auto own = [&](std::int64_t column) {
        return panel * shape_.width() + column * lanes_ + k.local_id.x;
      };
      k.for_("block", 0, ceil_div(inputs.count, shape_.rows), [&](const Expr& block) {
        const bool is_whole = fixed(inputs.count).value_or(1) % shape_.rows == 0;
        Dims rows;  // Those past the last repeat it.
        for (std::int64_t row = 0; row < shape_.rows; ++row) {
          const Expr wanted = block * shape_.rows + row;
          rows.push_back(is_whole ? wanted : k.let("row", min(min(wanted, inputs.count - 1), inputs_ - 1)));
        }
        const RegisterTile tile(k, shape_, f32);
        for_in_runs(k, 0, place.tiles, 2, [&](const Expr& number) {
          tile.accumulate(
              [&](std::int64_t row) -> Expr { return tiles(j, number, rows[static_cast<std::size_t>(row)]); },
              [&](std::int64_t column) -> Expr { return factors(j, number, own(column)); });
        });
        tile.each([&](std::int64_t row, std::int64_t column, const Expr& sum) {
          sums(4 * i + j, block * shape_.rows + row, own(column)) += sum;
        });
      });
    });
  }

  void store(Kernel& k, const Array& sums, const Channels& inputs, const Channels& outputs,
             const PartialSums& totals) const {
    const Array taps = k.shared("taps", f32, {9 * inputs_, outputs_});
    k.for_("input", 0, inputs.count, [&](const Expr& input) {
      own_channels(k, outputs.count, lanes_, [&](const Expr& own) {
        both_ways(
            k, gt, 4, [&](std::size_t i, std::size_t j) -> Expr { return sums(4 * i + j, input, own); },
            [&](std::size_t tap, const Expr& value) { taps(9 * input + tap, own) = value; });
      });
    });
    k.barrier();
    turn_lines(
        k, lanes_, outputs, cast(u32, 1), 9 * inputs.count,
        [&](const Expr&, const Expr& tap, const Expr& output) -> Expr { return taps(tap, output); },
        [&](const Expr&, const Expr& tap, const Expr& output, const Expr& value) {
          totals.store(k.group_id.z, {outputs.first + output, 9 * inputs.offset + tap}, value);
        });
  }

  const OpCall& call_;
  const Geometry& geometry_;
  std::int64_t lanes_;
  Patches patches_;
  std::int64_t inputs_;  // In a block.
  TileShape shape_;      // Its rows are inputs, and its lanes outputs.
  std::int64_t outputs_, input_blocks_, blocks_;
};

}  // namespace

bool suits_winograd(const OpCall& call, const Geometry& geometry) {
  const auto suits = [](const Axis& axis) {
    constexpr std::int64_t shortest = 4;
    return axis.kernel == 3 && axis.stride == 1 && axis.dilation == 1 && axis.padding <= 2 &&
           std::min(fixed(axis.input).value_or(0), fixed(axis.output).value_or(0)) >= shortest;
  };
  // With fewer channels or tiles, the transforms cost more than they save.
  constexpr std::int64_t fewest_channels = 12;
  constexpr std::int64_t fewest_tiles = 16;
  return call.type("input").dtype != f64 && suits(geometry.y) && suits(geometry.x) &&
         std::min(geometry.inputs, geometry.outputs) >= fewest_channels &&
         tiles_of(geometry, geometry.y.output, geometry.x.output) >= fewest_tiles;
}

Algorithm winograd() {
  return {[](const OpCall& call, const Geometry& geometry, const Forward& tensors) {
            Correlation(call, geometry, true, tensors.out)
                .emit("forward", tensors.input, tensors.weight, tensors.bias);
          },
          [](const OpCall& call, const Geometry& geometry, const ForInput& tensors) {
            Correlation(call, geometry, false, tensors.grad_input)
                .emit("grad_input", tensors.grad_out, tensors.weight, {});
          },
          [](const OpCall& call, const Geometry& geometry, const ForWeight& tensors) {
            WeightGradient(call, geometry).emit(tensors);
          }};
}

}  // namespace kiln::ops::conv
