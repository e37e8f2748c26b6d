// The gradient of the weights, which is a sum over every pixel of every image.
//
// A tile's rows are weights of one output channel: (input channel, tap) pairs. Its lanes are output channels,
// read from a transposed copy of the gradient; where a group has too few of those, they are pixels instead.

#include <algorithm>

#include "ops/core/shapes.h"
#include "ops/core/tuning.h"
#include "ops/library/conv/planes.h"
#include "ops/tiling/product.h"
#include "ops/tiling/split_k.h"

namespace kiln::ops::conv {

namespace {

/// A factor of the terms, at pixel `x` of a line. Lines count through all images.
using Factor = std::function<Expr(const Expr& line, const Expr& x)>;
/// Prepares, ahead of the loops, the factor of one row.
using FactorOf = std::function<Factor(Kernel& k, const Expr& group, const Expr& row)>;

/// The pixels, in parts of about `part_size`: some whole lines, or a piece of one.
class Pixels {
 public:
  using Visit = std::function<void(const Expr& line, const Expr& x)>;
  /// `part_size` is a multiple of this.
  static constexpr std::int64_t run = 4;

  Pixels(Builder& b, const Expr& lines, const Expr& width, std::int64_t part_size)
      : lines_(lines),
        width_(width),
        part_size_(part_size),
        pieces_(settled(b, "pieces", ceil_div(width, part_size))),
        part_lines_(settled(b, "part_lines", max(part_size / width, 1))),
        parts_(settled(b, "parts", max(ceil_div(lines, part_lines_), 1) * pieces_)) {}

  const Expr& parts() const { return parts_; }

  /// Visits the part's pixels, one in each of the workgroup's `lanes`.
  void across_lanes(Kernel& k, const Expr& part, std::int64_t lanes, const Visit& visit) const {
    each_line(k, part, [&](const Expr& line, const Expr& left, const Expr& right) {
      k.for_("x", left + k.local_id.x, right, lanes, [&](const Expr& x) { visit(line, x); });
    });
  }

  /// Visits each of the part's pixels in all lanes. A few in a row share the arithmetic of their addresses.
  void in_turn(Kernel& k, const Expr& part, const Visit& visit) const {
    each_line(k, part, [&](const Expr& line, const Expr& left, const Expr& right) {
      for_in_runs(k, left, right, run, [&](const Expr& x) { visit(line, x); });
    });
  }

 private:
  void each_line(
      Kernel& k, const Expr& part,
      const std::function<void(const Expr& line, const Expr& left, const Expr& right)>& body) const {
    const Expr top = k.let("top", part / pieces_ * part_lines_);
    const Expr left = k.let("left", part % pieces_ * part_size_);
    const Expr right = k.let("right", min(left + part_size_, width_));
    k.for_("line", top, min(top + part_lines_, lines_), [&](const Expr& line) { body(line, left, right); });
  }

  Expr lines_;
  Expr width_;
  std::int64_t part_size_;
  Expr pieces_;
  Expr part_lines_;
  Expr parts_;
};

/// Enough pixels that the partial sums of `totals` elements are no larger than the operands, and few enough
/// that a part stays in cache.
std::int64_t part_size(const Geometry& g, std::int64_t totals, std::int64_t least) {
  constexpr std::int64_t most = 16'384;
  const std::int64_t thrifty = 2 * totals / (g.groups * (g.inputs + g.outputs));
  return std::min(std::max(least, thrifty), most) / Pixels::run * Pixels::run;
}

/// The factors of a block's rows. Those past the last row repeat it.
std::vector<Factor> factors_of(Kernel& k, const FactorOf& factor_of, const Expr& group, const Expr& first,
                               std::int64_t count, std::int64_t rows) {
  std::vector<Factor> factors;
  factors.reserve(static_cast<std::size_t>(count));
  for (const Expr& row : lines_from(k, first, count, rows)) factors.push_back(factor_of(k, group, row));
  return factors;
}

/// `totals` is [groups, rows, outputs], and `gradient` is [batch, groups * outputs, lines, width].
void sum_with_pixel_lanes(const OpCall& call, const std::string& name, const Geometry& g,
                          const View& gradient, const FactorOf& factor_of, const Sink& totals) {
  constexpr std::int64_t max_rows = 9;
  const std::int64_t rows = *fixed(totals.shape()[1]);
  const std::int64_t blocks = (rows + max_rows - 1) / max_rows;
  // A lone sum needs several registers to keep the adder busy.
  const TileShape shape{(rows + blocks - 1) / blocks, 1, simd_lanes(call.target()) * (rows == 1 ? 4 : 1)};
  const Expr& height = gradient.shape()[2];
  const Pixels pixels(call.builder(), g.batch * height, gradient.shape()[3],
                      part_size(g, g.groups * g.outputs * rows, 8192));
  const SplitK sums(call, name, pixels.parts(), totals);
  call.builder().kernel(
      name, {{shape.lanes}, {blocks, pixels.parts(), g.groups * g.outputs}}, [&](Kernel& k) {
        const Expr channel = k.group_id.z;
        const Expr group = k.let("group", channel / g.outputs);
        const Expr first = k.let("first", k.group_id.x * shape.rows);
        const std::vector<Factor> factors = factors_of(k, factor_of, group, first, shape.rows, rows);
        const RegisterTile tile(k, shape, compute_type(gradient.dtype()));
        pixels.across_lanes(k, k.group_id.y, shape.lanes, [&](const Expr& line, const Expr& x) {
          tile.accumulate([&](std::int64_t row) { return factors[static_cast<std::size_t>(row)](line, x); },
                          [&](std::int64_t) {
                            return widened(gradient.load({line / height, channel, line % height, x}));
                          });
        });
        for (std::int64_t row = 0; row < shape.rows; ++row) {
          const Expr total = workgroup_sum(tile.at(row, 0));
          k.if_(k.local_id.x == 0 && first + row < rows, [&] {
            sums.store(k, k.group_id.y,
                       [&](const Sink& out) { out.store({group, first + row, channel % g.outputs}, total); });
          });
        }
      });
  sums.finish();
}

/// The gradient as [groups * panels, pixels, width]. A panel is `width` output channels; spare ones repeat
/// the last.
Array transposed(const OpCall& call, const Geometry& g, const View& grad_out, std::int64_t panels,
                 std::int64_t width) {
  Builder& b = call.builder();
  const Expr area = settled(b, "area", g.y.output * g.x.output);
  const View images = grad_out.reshape({g.batch, grad_out.shape()[1], area});
  const Array copy =
      b.scratch("transposed", compute_type(grad_out.dtype()), {g.groups * panels, g.batch * area, width});
  const std::int64_t lanes = simd_lanes(call.target());
  constexpr std::int64_t piece = 256;
  const Grid grid = {{lanes}, {ceil_div(area, piece), g.batch, g.groups * panels}};
  b.kernel("transpose", grid, [&](Kernel& k) {
    const Expr image = k.group_id.y;
    const Expr panel = k.group_id.z;
    const Expr begin = k.let("begin", k.group_id.x * piece);
    k.for_("vector", 0, width / lanes, [&](const Expr& vector) {
      const Expr column = k.let("column", vector * lanes + k.local_id.x);
      const Expr wanted = panel % panels * width + column;
      const Expr output = k.let("output", g.outputs % width == 0 ? wanted : min(wanted, g.outputs - 1));
      for_in_runs(k, 0, k.let("pixels", min(area - begin, piece)), lanes, [&](const Expr& number) {
        copy(panel, image * area + begin + number, column) =
            widened(images.load({image, panel / panels * g.outputs + output, begin + number}));
      });
    });
  });
  return copy;
}

/// The same sum.
void sum_with_channel_lanes(const OpCall& call, const std::string& name, const Geometry& g,
                            const View& gradient, const FactorOf& factor_of, const Sink& totals) {
  const Target& target = call.target();
  const std::int64_t rows = *fixed(totals.shape()[1]);
  const TileShape shape = choose(call, g.problem(call, name),
                                 register_tiles(target, compute_type(gradient.dtype()), rows, g.outputs));
  const std::int64_t panels = (g.outputs + shape.width() - 1) / shape.width();
  const Array columns = transposed(call, g, gradient, panels, shape.width());
  const Expr& width = gradient.shape()[3];
  const Pixels pixels(call.builder(), g.batch * gradient.shape()[2], width,
                      part_size(g, g.groups * g.outputs * rows, 32'768 / shape.width()));
  const SplitK sums(call, name, pixels.parts(), totals);
  const Grid grid = {{shape.lanes}, {ceil_div(rows, shape.rows), g.groups * panels, pixels.parts()}};
  call.builder().kernel(name, grid, [&](Kernel& k) {
    const Expr panel = k.group_id.y;
    const Expr group = k.let("group", panel / panels);
    const Expr first = k.let("first", k.group_id.x * shape.rows);
    const std::vector<Factor> factors = factors_of(k, factor_of, group, first, shape.rows, rows);
    const RegisterTile tile(k, shape, columns.type());
    const auto lane_of = [&](std::int64_t column) { return column * shape.lanes + k.local_id.x; };
    pixels.in_turn(k, k.group_id.z, [&](const Expr& line, const Expr& x) {
      tile.accumulate(
          [&](std::int64_t row) { return factors[static_cast<std::size_t>(row)](line, x); },
          [&](std::int64_t column) -> Expr { return columns(panel, line * width + x, lane_of(column)); });
    });
    sums.store(k, k.group_id.z, [&](const Sink& out) {
      for (std::int64_t column = 0; column < shape.columns; ++column) {
        const Expr output = k.let("output", panel % panels * shape.width() + lane_of(column));
        for (std::int64_t row = 0; row < shape.rows; ++row) {
          k.if_(first + row < rows && output < g.outputs,
                [&] { out.store({group, first + row, output}, tile.at(row, column)); });
        }
      }
    });
  });
  sums.finish();
}

/// [outputs, rows] of all groups, as [groups, rows, outputs].
Sink by_row(const Geometry& g, const Sink& gradient, std::int64_t rows) {
  const Sink matrix = gradient.reshape({g.groups * g.outputs, rows});
  return {{compute_type(gradient.dtype()), {g.groups, rows, g.outputs}},
          [matrix, outputs = g.outputs](const Dims& at, const Expr& value) {
            matrix.store({at[0] * outputs + at[2], at[1]}, value);
          }};
}

View as_one_line(const View& images) {
  const Dims& dims = images.shape();
  return images.reshape({dims[0], dims[1], 1, dims[2] * dims[3]});
}

}  // namespace

void direct_weight_gradient(const OpCall& call, const Geometry& g, const ForWeight& tensors) {
  Planes planes(call.builder(), g, AxisPlan::Pass::forward);
  planes.pack(call, "padded_input", tensors.input, 0);
  const AxisPlan& y = planes.y();
  const AxisPlan& x = planes.x();
  const View gradient = same(x.pitch(), x.positions()) ? as_one_line(tensors.grad_out) : tensors.grad_out;
  const Expr height = gradient.shape()[2];
  const std::int64_t taps = g.y.kernel * g.x.kernel;
  const auto input_of = [&](Kernel& k, const Expr& group, const Expr& row) -> Factor {
    const Expr channel = k.let("channel", group * g.inputs + row / taps);
    const Tap tap_y = y.tap(k.let("i", row / g.x.kernel % g.y.kernel));
    const Tap tap_x = x.tap(k.let("j", row % g.x.kernel));
    return [&, channel, tap_y, tap_x](const Expr& line, const Expr& pixel) {
      return planes.load(channel, tap_y, tap_x,
                         (line / height * y.pitch() + line % height) * x.pitch() + pixel);
    };
  };
  const auto sum = 2 * g.outputs > simd_lanes(call.target()) ? sum_with_channel_lanes : sum_with_pixel_lanes;
  sum(call, "grad_weight", g, gradient, input_of, by_row(g, tensors.grad_weight, g.inputs * taps));
}

}  // namespace kiln::ops::conv
