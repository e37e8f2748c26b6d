// The forward pass on the CPU with constant weights, which are packed once. A tile's lanes are channels of
// the result, and its rows are pixels. Each of those reads single elements of the input, so no lane is idle
// on a small image, and a stride costs nothing. A workgroup pads its own patch, a few channels at a time.

#include <algorithm>
#include <cmath>
#include <functional>
#include <limits>
#include <optional>
#include <string>
#include <vector>

#include "ops/core/shapes.h"
#include "ops/core/tuning.h"
#include "ops/library/conv/patches.h"
#include "ops/tiling/elementwise.h"
#include "ops/tiling/product.h"

namespace kiln::ops::conv {

namespace {

/// The axis as a patch sees it, which holds only the pixels that a single tap reads.
Axis in_patch(Axis axis) {
  if (axis.kernel == 1) axis.stride = 1;
  return axis;
}

/// How the work is cut up.
struct Blocking {
  TileShape tile;
  Patches::Size patch = {};
  std::int64_t panels = 1;  ///< For one workgroup. A panel is the result's channels that a tile has.
  std::int64_t chunk = 1;   ///< The input's channels that a patch holds at once.
  std::int64_t pitch = 1;   ///< The cells in a line of a patch.
  double cycles = std::numeric_limits<double>::infinity();

  std::string config() const { return tile.config(); }
};

/// The fastest by a rough count of cycles. A large patch reads the weights less often, many panels copy the
/// input less often, and small workgroups finish together.
Blocking best_blocking(const Target& target, const Geometry& g, const TileShape& tile) {
  // In elements: of one panel's weights for a chunk, of a patch's pixels, and of its sums.
  constexpr std::int64_t max_weights = 2 << 10, max_cells = 16 << 10, max_sums = 64 << 10;
  constexpr std::int64_t fetch_cycles = 6;  // For a vector of pixels or of weights.
  constexpr double idle = 0.15;             // The part of a workgroup's time by which the cores differ.
  const std::int64_t height = *fixed(g.y.output), width = *fixed(g.x.output), taps = g.y.kernel * g.x.kernel;
  const std::int64_t lanes = tile.lanes, all_panels = ceil_div(g.outputs, tile.width());
  Blocking best = {tile};
  const auto consider = [&](std::int64_t rows, std::int64_t columns, std::int64_t panels) {
    const std::int64_t pixels = round_up(rows * columns, tile.rows);
    const std::int64_t pitch = round_up(in_patch(g.x).reach(rows == 1 ? pixels : columns), lanes);
    const std::int64_t cells = in_patch(g.y).reach(rows) * pitch;
    const std::int64_t chunk =
        evened(g.inputs, std::min(max_weights / (taps * tile.width()), max_cells / cells));
    const std::int64_t sums = pixels * tile.width() * (chunk < g.inputs ? panels : 1);
    if (std::isfinite(best.cycles) && (cells > max_cells || sums > max_sums)) return;
    const std::int64_t groups = fixed(g.batch).value_or(1) * g.groups * ceil_div(height, rows) *
                                ceil_div(width, columns) * ceil_div(all_panels, panels);
    // For a chunk, in vectors. Two multiply-adds take a cycle, and so does adding to a sum in memory.
    const std::int64_t across = panels * tile.columns,
                       copied = cells / lanes * (g.x.stride / in_patch(g.x).stride);
    const std::int64_t each =
        across * pixels * (chunk * taps + 2) / 2 + chunk * (across * taps + copied) * fetch_cycles;
    const double cycles = static_cast<double>(each) / static_cast<double>(chunk) *
                          (static_cast<double>(ceil_div(groups, target.cores())) + idle);
    if (cycles < best.cycles) best = {tile, {.rows = rows, .columns = columns}, panels, chunk, pitch, cycles};
  };
  constexpr std::int64_t max_panels = 32, max_pixels = 1024;
  for (std::int64_t panels = 1; panels <= std::min(all_panels, max_panels); ++panels) {
    for (std::int64_t columns = lanes; columns < std::min(width, max_pixels); columns += lanes)
      consider(1, columns, panels);
    for (std::int64_t rows = 1; rows <= std::min(height, max_pixels / width); ++rows)
      consider(rows, width, panels);
  }
  return best;
}

class Packed {
 public:
  Packed(const OpCall& call, const Geometry& geometry, const Blocking& blocking)
      : call_(call),
        g_(geometry),
        y_(in_patch(g_.y)),
        x_(in_patch(g_.x)),
        blocking_(blocking),
        tile_(blocking.tile),
        patches_(g_.batch, *fixed(y_.output), *fixed(x_.output), blocking.patch, tile_.lanes),
        panels_(ceil_div(g_.outputs, tile_.width())),
        blocks_(ceil_div(panels_, blocking.panels)),
        chunks_(ceil_div(g_.inputs, blocking.chunk)),
        tiles_(ceil_div(patches_.rows() * patches_.columns(), tile_.rows)) {}

  void emit(const Forward& tensors) const {
    const Array weights = packed(tensors.weight);
    const Sink out = patches_.joined(tensors.out);
    const Grid grid = {{tile_.lanes}, {patches_.count(), blocks_, g_.groups}};
    call_.builder().kernel("packed", grid, [&](Kernel& k) {
      const Patches::Place place = patches_.place(k, k.group_id.x);
      const Expr tiles =
          k.let("tiles", min(ceil_div(patches_.lines(k, place) * patches_.columns(), tile_.rows), tiles_));
      const Expr first_panel = k.let("first_panel", k.group_id.y * blocking_.panels);
      const Array sums =
          k.shared("sums", f32, {chunks_ > 1 ? blocking_.panels : 1, tiles_ * tile_.rows, tile_.width()});
      k.for_("chunk", 0, chunks_, [&](const Expr& chunk) {
        const Channels sources(k, k.group_id.z, g_.inputs, chunk, blocking_.chunk);
        const Array pixels = load(k, place, sources, tensors.input);
        k.barrier();
        k.for_("panel", 0, min(panels_ - first_panel, blocking_.panels), [&](const Expr& panel) {
          const Channels results(k, k.group_id.z, g_.outputs, first_panel + panel, tile_.width());
          const Expr slot = chunks_ > 1 ? panel : cast(u32, 0);
          const std::vector<Expr> biases = load_biases(k, results, tensors.bias);
          k.for_("tile", 0, tiles, [&](const Expr& number) {
            const auto sum = [&](std::int64_t row, std::int64_t column) {
              return sums(slot, number * tile_.rows + row, own(k, column));
            };
            const RegisterTile tile(k, tile_, f32);
            multiply(k, tile, number, pixels, sources.count,
                     [&](const Expr& step, std::int64_t column) -> Expr {
                       return weights(k.group_id.z, k.group_id.y, chunk, panel, step, own(k, column));
                     });
            const auto add_to = [&](bool is_first) {
              tile.each([&](std::int64_t row, std::int64_t column, const Expr& value) {
                sum(row, column) =
                    value + (is_first ? biases[static_cast<std::size_t>(column)] : Expr(sum(row, column)));
              });
            };
            chunks_ == 1 ? add_to(true) : k.if_(chunk == 0, [&] { add_to(true); }, [&] { add_to(false); });
          });
          k.barrier();
          k.if_(chunk == chunks_ - 1, [&] { patches_.store(k, sums, place, results, out, slot); });
          k.barrier();
        });
      });
    });
  }

 private:
  Expr own(const Kernel& k, std::int64_t column) const { return column * tile_.lanes + k.local_id.x; }

  /// [group, block, chunk, panel, step, result]: the order in which a workgroup reads them. A step is a tap
  /// of a channel. Spare channels repeat the last.
  Array packed(const View& weight) const {
    const std::int64_t taps = y_.kernel * x_.kernel;
    const Array weights = call_.builder().scratch(
        "weights", f32,
        {g_.groups, blocks_, chunks_, blocking_.panels, blocking_.chunk * taps, tile_.width()});
    const View source({f32, weights.shape()}, [&](const Dims& at) {
      const Expr result = min((at[1] * blocking_.panels + at[3]) * tile_.width() + at[5], g_.outputs - 1);
      const Expr channel = min(at[2] * blocking_.chunk + at[4] / taps, g_.inputs - 1);
      return weight.load({at[0] * g_.outputs + result, channel, at[4] % taps / x_.kernel, at[4] % x_.kernel});
    });
    copy(call_, source, weights);
    return weights;
  }

  std::vector<Expr> load_biases(Kernel& k, const Channels& results, const std::optional<View>& bias) const {
    std::vector<Expr> biases(static_cast<std::size_t>(tile_.columns), cast(f32, 0));
    for (std::int64_t column = 0; bias && column < tile_.columns; ++column) {
      const Expr channel = min(results.first + own(k, column), g_.groups * g_.outputs - 1);
      biases[static_cast<std::size_t>(column)] = k.let("bias", widened(bias->load({channel})));
    }
    return biases;
  }

  /// [channel, line, cell], with the padding.
  Array load(Kernel& k, const Patches::Place& place, const Channels& sources, const View& input) const {
    const Array pixels =
        k.shared("pixels", f32, {blocking_.chunk, y_.reach(patches_.rows()), blocking_.pitch});
    const auto source = [](const Axis& axis, const Expr& first, const Expr& cell) {
      return first * axis.stride + cell * (axis.kernel == 1 ? axis.stride : 1) - axis.padding;
    };
    k.for_("channel", 0, sources.count, [&](const Expr& channel) {
      k.for_("line", 0, pixels.shape()[1], [&](const Expr& line) {
        const Expr y = k.let("y", source(g_.y, place.top, line));
        k.for_("vector", 0, blocking_.pitch / tile_.lanes, [&](const Expr& vector) {
          const Expr cell = vector * tile_.lanes + k.local_id.x;
          const Expr x = k.let("x", source(g_.x, place.left, cell));
          pixels(channel, line, cell) =
              select(y < y_.input && x < x_.input,
                     widened(input.load({place.first_image, sources.first + channel, y, x})), 0);
        });
      });
    });
    return pixels;
  }

  void multiply(Kernel& k, const RegisterTile& tile, const Expr& number, const Array& pixels,
                const Expr& channels, const std::function<Expr(const Expr&, std::int64_t)>& weight) const {
    constexpr std::int64_t max_unrolled = 16;
    // Where each row's window starts. In a patch of several lines, the rows past the last repeat it.
    Dims ys, xs;
    const std::int64_t columns = patches_.columns();
    for (std::int64_t row = 0; row < tile_.rows; ++row) {
      const Expr first = number * tile_.rows;
      const Expr pixel = min(first + row, patches_.rows() * columns - 1);
      const bool is_in_line = columns % tile_.rows == 0;
      ys.push_back(patches_.rows() == 1 ? cast(u32, 0)
                                        : k.let("y", (is_in_line ? first : pixel) / columns * y_.stride));
      xs.push_back((patches_.rows() == 1 ? first + row
                    : is_in_line         ? number % (columns / tile_.rows) * tile_.rows + row
                                         : k.let("x", pixel % columns)) *
                   x_.stride);
    }
    const auto for_taps = [&](const Axis& axis, bool unroll, const Kernel::LoopBody& body) {
      if (!unroll) return k.for_("tap", 0, axis.kernel, body);
      for (std::int64_t tap = 0; tap < axis.kernel; ++tap) body(cast(u32, tap));
    };
    const std::int64_t taps = y_.kernel * x_.kernel;
    for_in_runs(k, cast(u32, 0), channels, taps == 1 ? 4 : 1, [&](const Expr& channel) {
      for_taps(y_, taps <= max_unrolled, [&](const Expr& i) {
        for_taps(x_, x_.kernel <= max_unrolled, [&](const Expr& j) {
          tile.accumulate(
              [&](std::int64_t row) -> Expr {
                const auto n = static_cast<std::size_t>(row);
                return pixels(channel, ys[n] + i * y_.dilation, xs[n] + j * x_.dilation);
              },
              [&](std::int64_t column) { return weight(channel * taps + i * x_.kernel + j, column); });
        });
      });
    });
  }

  const OpCall& call_;
  const Geometry& g_;
  Axis y_, x_;  // As a patch sees them.
  Blocking blocking_;
  TileShape tile_;
  Patches patches_;
  std::int64_t panels_, blocks_, chunks_, tiles_;
};

}  // namespace

bool suits_packed(const OpCall& call, const Geometry& geometry) {
  if (!call.is_constant("weight") || geometry.outputs < call.target().vector_lanes() ||
      !fits_patches(call, geometry))
    return false;
  const std::int64_t pixels = *fixed(geometry.y.output) * *fixed(geometry.x.output);
  // Where a large image has few channels and gains many, transposing the result costs more than it saves.
  constexpr std::int64_t many_pixels = 512, few_channels = 64;
  if (is_pointwise(geometry) && pixels >= many_pixels &&
      geometry.inputs <= std::min(few_channels, geometry.outputs / 2))
    return false;
  constexpr std::int64_t min_pixels = 8;  // With fewer, a tile should span images.
  return pixels >= min_pixels;
}

void packed_forward(const OpCall& call, const Geometry& geometry, const Forward& tensors) {
  Geometry g = geometry;
  if (is_pointwise(g) && tensors.input.is_dense() && tensors.out.is_dense()) {  // An image is one line.
    g.x.input = g.x.output = product(Dims{g.y.input, g.x.input});
    g.y.input = g.y.output = cast(u32, 1);
  }
  std::vector<Blocking> candidates;
  for (const TileShape& tile :
       narrow_tiles(call.target(), *fixed(g.y.output) * *fixed(g.x.output), g.outputs))
    candidates.push_back(best_blocking(call.target(), g, tile));
  Packed(call, g, choose(call, geometry.problem(call, "packed"), candidates))
      .emit({tensors.input.reshape(g.input_shape()), tensors.weight, tensors.bias,
             tensors.out.reshape(g.output_shape())});
}

}  // namespace kiln::ops::conv
