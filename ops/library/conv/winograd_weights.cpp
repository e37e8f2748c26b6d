// The weights' gradient by Winograd's method.

#include <algorithm>

#include "ops/core/tuning.h"
#include "ops/library/conv/patches.h"
#include "ops/library/conv/winograd.h"
#include "ops/tiling/product.h"
#include "ops/tiling/split_k.h"

namespace kiln::ops::conv::f2x3 {

namespace {

/// A workgroup adds up a part of the patches, for a block of inputs by a block of outputs.
class WeightGradient {
 public:
  WeightGradient(const OpCall& call, const Geometry& geometry)
      : call_(call),
        geometry_(geometry),
        lanes_(call.target().vector_lanes()),
        patches_(geometry.batch, *fixed(geometry.y.output), *fixed(geometry.x.output), 64, lanes_),
        inputs_(block_of(geometry.inputs, lanes_)),
        shape_(choose(call, geometry.problem(call, "winograd_grad_weight"),
                      narrow_tiles(call.target(), std::min(inputs_, geometry.inputs), geometry.outputs))),
        outputs_(block_of(geometry.outputs, shape_.width())),
        input_blocks_(ceil_div(geometry.inputs, inputs_)),
        blocks_(input_blocks_ * ceil_div(geometry.outputs, outputs_)) {}

  void emit(const ForWeight& tensors) const {
    const std::int64_t parts = choose_parts();
    const Expr count = settled(call_.builder(), "patches", patches_.count());
    const Expr per_part = settled(call_.builder(), "per_part", ceil_div(count, parts));
    const SplitK totals(
        call_, "grad_weight", cast(u32, parts),
        tensors.grad_weight.reshape({geometry_.groups * geometry_.outputs, geometry_.inputs * 9}));
    call_.builder().kernel("grad_weight", {{lanes_}, {blocks_, geometry_.groups, parts}}, [&](Kernel& k) {
      const Channels inputs(k, k.group_id.y, geometry_.inputs, k.group_id.x % input_blocks_, inputs_);
      const Channels outputs(k, k.group_id.y, geometry_.outputs, k.group_id.x / input_blocks_, outputs_);
      const Array sums = cleared(k);
      const Array pixels = patches_.allocate(k, "pixels", 2, inputs);
      const Array slopes = patches_.allocate(k, "slopes", 0, outputs);
      const Array tiles = k.shared("tiles", f32, {4, patches_.max_tiles(), inputs_});
      const Array factors = k.shared("factors", f32, {4, patches_.max_tiles(), outputs_});
      const Expr begin = k.group_id.z * per_part;
      k.for_("patch", begin, min(begin + per_part, count), [&](const Expr& number) {
        const Patches::Place place = patches_.place(k, number);
        patches_.load(k, pixels, place, inputs, tensors.input, {geometry_.y.padding}, {geometry_.x.padding});
        patches_.load(k, slopes, place, outputs, tensors.grad_out, {}, {});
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
      totals.store(k, k.group_id.z, [&](const Sink& out) { store(k, sums, inputs, outputs, out); });
    });
    totals.finish();
  }

 private:
  /// Each part costs as much as a dozen tiles, and a copy of the weights in scratch memory.
  std::int64_t choose_parts() const {
    const std::int64_t tiles = tiles_of(geometry_, geometry_.y.output, geometry_.x.output);
    const std::int64_t wanted = ceil_div(enough_groups(call_.target()), blocks_ * geometry_.groups);
    const std::int64_t thrifty = tiles / (blocks_ * geometry_.groups > 1 ? 384 : 192);
    const std::int64_t parts = std::clamp<std::int64_t>(thrifty, 1, wanted);
    return parts == 1 ? 1 : parts / 2 * 2;
  }

  /// [point, input, output]
  Array cleared(Kernel& k) const {
    const std::int64_t rows = round_up(inputs_, shape_.rows) + 1;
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
             const Sink& totals) const {
    const Array taps = k.shared("taps", f32, {9 * inputs_, outputs_});
    k.for_("input", 0, inputs.count, [&](const Expr& input) {
      own_channels(k, outputs.count, lanes_, [&](const Expr& own) {
        both_ways(
            k, gt, 4, [&](std::size_t i, std::size_t j) -> Expr { return sums(4 * i + j, input, own); },
            [&](std::size_t tap, const Expr& value) { taps(9 * input + tap, own) = value; });
      });
    });
    k.barrier();
    transpose_lines(
        k, lanes_, outputs, cast(u32, 1), 9 * inputs.count,
        [&](const Expr&, const Expr& tap, const Expr& output) -> Expr { return taps(tap, output); },
        [&](const Expr&, const Expr& tap, const Expr& output, const Expr& value) {
          totals.store({outputs.first + output, 9 * inputs.offset + tap}, value);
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

void weight_gradient(const OpCall& call, const Geometry& geometry, const ForWeight& tensors) {
  WeightGradient(call, geometry).emit(tensors);
}

}  // namespace kiln::ops::conv::f2x3
