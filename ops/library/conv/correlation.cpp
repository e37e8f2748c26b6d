// The forward pass and the input gradient, as one product: a tile's rows are channels of the result, and its
// lanes run along the lines of the source's planes.

#include <algorithm>

#include "ops/core/shapes.h"
#include "ops/core/tuning.h"
#include "ops/library/conv/planes.h"
#include "ops/tiling/elementwise.h"
#include "ops/tiling/product.h"

namespace kiln::ops::conv {

namespace {

using Pass = AxisPlan::Pass;

constexpr std::int64_t tiles_per_group = 4;
constexpr std::int64_t max_unrolled_taps = 16;

/// Whether the input gradient is faster with a transposed copy of the weights: where there is one tap, a tile
/// would use only a few elements of each cache line that it loads.
bool transposes_weights(const Geometry& g, Pass pass) {
  constexpr std::int64_t many_pixels = 512;
  const std::int64_t pixels = fixed(product(Dims{g.batch, g.y.output, g.x.output})).value_or(many_pixels);
  return pass == Pass::backward && g.y.kernel * g.x.kernel == 1 && pixels >= many_pixels;
}

/// The weights, where loading one takes one instruction.
View ready_weights(const OpCall& call, const Geometry& g, const View& weight, bool transpose) {
  const DType type = compute_type(weight.dtype());
  if (weight.is_dense() && weight.dtype() == type && !transpose) return weight;
  const View transposed({weight.dtype(), {g.groups * g.inputs, g.outputs, 1, 1}}, [&](const Dims& at) {
    return weight.load({at[0] / g.inputs * g.outputs + at[1], at[0] % g.inputs, at[2], at[3]});
  });
  const View& source = transpose ? transposed : weight;
  const Array copy = call.builder().scratch("ready_weight", type, source.shape());
  map(call, {source.shape(), {source}, {copy}, [](const std::vector<Expr>& elements) { return elements; }});
  return copy;
}

class Correlation {
 public:
  Correlation(const OpCall& call, const Geometry& geometry, Pass pass, const View& weight,
              std::optional<View> bias)
      : call_(call),
        geometry_(geometry),
        rows_lead_(pass == Pass::forward || transposes_weights(geometry, pass)),
        rows_(pass == Pass::forward ? geometry.outputs : geometry.inputs),
        depth_(pass == Pass::forward ? geometry.inputs : geometry.outputs),
        weight_(ready_weights(call, geometry, weight, transposes_weights(geometry, pass))),
        bias_(std::move(bias)),
        planes_(call.builder(), geometry, pass),
        y_(planes_.y()),
        x_(planes_.x()),
        shape_(choose(call, geometry.problem(call, pass == Pass::forward ? "direct" : "grad_input"),
                      candidates())),
        blocks_((rows_ + shape_.rows - 1) / shape_.rows),
        unroll_x_(x_.taps() <= max_unrolled_taps),
        unroll_y_(y_.taps() * x_.taps() <= max_unrolled_taps),
        is_seamless_(has_no_gaps(y_) && has_no_gaps(x_)) {}

  void emit(const std::string& name, const View& source, const Sink& result) {
    planes_.pack(call_, "padded", source, shape_.width());
    const Dims& dims = result.shape();
    const Sink out = is_seamless_ ? result.reshape({dims[0], dims[1], 1, dims[2] * dims[3]}) : result;
    const Grid grid = {{shape_.lanes, tiles_per_group},
                       {blocks_ * y_.phases() * x_.phases(),
                        ceil_div(planes_.length(), tiles_per_group * shape_.width()), geometry_.groups}};
    call_.builder().kernel(name, grid, [&](Kernel& k) {
      const Work work = work_of(k);
      k.if_(work.position < planes_.length(), [&] {
        const RegisterTile tile(k, shape_, [&](std::int64_t row) { return initial(work, row); });
        multiply(k, work, tile);
        for (std::int64_t column = 0; column < shape_.columns; ++column) store(k, work, tile, column, out);
      });
    });
  }

 private:
  /// Which tile a strip of lanes computes.
  struct Work {
    Expr group, phase_y, phase_x;
    Expr position;   // Of its first lane.
    Expr first_new;  // The last block of rows is moved back to fit, and so repeats some ahead of this.
    Expr first_row;
  };

  static bool has_no_gaps(const AxisPlan& axis) {
    return axis.spacing() == 1 && same(axis.pitch(), axis.positions());
  }

  /// A strip that spans many lines would scatter its results, so short lines get strips of one vector.
  std::vector<TileShape> candidates() const {
    const Target& target = call_.target();
    const std::int64_t length = assumed(target, planes_.length());
    std::vector<TileShape> all = register_tiles(target, weight_.dtype(), rows_, length);
    const bool is_seamless = has_no_gaps(y_) && has_no_gaps(x_);
    const Expr line = is_seamless ? y_.results() * x_.results() : x_.pitch();
    if (weight_.dtype() != f32) return all;
    const std::vector<TileShape> narrow = narrow_tiles(target, rows_, length);
    all.insert(spans_many(all[0].lanes, line) ? all.begin() : all.end(), narrow.begin(), narrow.end());
    return all;
  }

  static bool spans_many(std::int64_t lanes, const Expr& pitch) {
    return fixed(pitch).value_or(lanes) * 4 < lanes;
  }

  Work work_of(Kernel& k) const {
    const Expr phase = k.group_id.x / blocks_;
    const Expr first_new = k.let("block", k.group_id.x % blocks_ * shape_.rows);
    return {k.group_id.z,
            k.let("phase_y", phase / x_.phases()),
            k.let("phase_x", phase % x_.phases()),
            k.let("position", k.global_id.y * shape_.width()),
            first_new,
            k.let("first_row", min(first_new, rows_ - shape_.rows))};
  }

  Expr channel_of(const Work& work, std::int64_t row) const {
    return work.group * rows_ + work.first_row + row;
  }

  Expr initial(const Work& work, std::int64_t row) const {
    if (!bias_) return cast(weight_.dtype(), 0);
    return widened(bias_->load({channel_of(work, row)}));
  }

  Expr weight_of(const Work& work, std::int64_t row, const Expr& channel, const Tap& y, const Tap& x) const {
    if (rows_lead_) return weight_.load({channel_of(work, row), channel, y.index, x.index});
    return weight_.load({work.group * depth_ + channel, work.first_row + row, y.index, x.index});
  }

  static void for_taps(Kernel& k, const AxisPlan& axis, const AxisPlan::Phase& phase, bool unroll,
                       const std::function<void(const Tap&)>& body) {
    const auto visit = [&](const Expr& number) {
      const Tap tap = axis.tap(phase, number);
      if (!tap.exists) return body(tap);
      k.if_(*tap.exists, [&] { body(tap); });
    };
    if (!unroll) return k.for_("tap", 0, axis.taps(), visit);
    for (std::int64_t number = 0; number < axis.taps(); ++number) visit(cast(u32, number));
  }

  void multiply(Kernel& k, const Work& work, const RegisterTile& tile) const {
    const AxisPlan::Phase phase_y = y_.phase(k, work.phase_y);
    const AxisPlan::Phase phase_x = x_.phase(k, work.phase_x);
    const Expr position = k.let("position", work.position + k.local_id.x);
    k.if_(phase_y.has_taps && phase_x.has_taps, [&] {
      k.for_("channel", 0, depth_, [&](const Expr& channel) {
        for_taps(k, y_, phase_y, unroll_y_, [&](const Tap& y) {
          for_taps(k, x_, phase_x, unroll_x_, [&](const Tap& x) {
            tile.accumulate([&](std::int64_t row) { return weight_of(work, row, channel, y, x); },
                            [&](std::int64_t column) {
                              return planes_.load(work.group * depth_ + channel, y, x,
                                                  position + column * shape_.lanes);
                            });
          });
        });
      });
    });
  }

  /// Runs `body` with each lane's line and its position in that.
  void find_lines(Kernel& k, const Expr& first, const Expr& pitch,
                  const std::function<void(const Expr& line, const Expr& x)>& body) const {
    const Expr position = first + k.local_id.x;
    if (spans_many(shape_.lanes, pitch)) return body(position / pitch, position % pitch);
    // Line by line the stores are contiguous. In an earlier line, a lane's position wraps.
    k.for_("line", first / pitch, (first + (shape_.lanes - 1)) / pitch + 1,
           [&](const Expr& line) { body(line, position - line * pitch); });
  }

  void store(Kernel& k, const Work& work, const RegisterTile& tile, std::int64_t column,
             const Sink& out) const {
    // An image with no gaps between its lines is stored as one line.
    const Expr one = cast(u32, 1);
    const Expr area = y_.results() * x_.results();
    const Expr lines = is_seamless_ ? one : y_.pitch();
    find_lines(k, work.position + column * shape_.lanes, is_seamless_ ? area : x_.pitch(),
               [&](const Expr& line, const Expr& u) {
                 const Expr image = k.let("image", line / lines);
                 const Expr y = k.let("y", line % lines * y_.spacing() + work.phase_y);
                 const Expr x = k.let("x", u * x_.spacing() + work.phase_x);
                 Expr inside =
                     image < geometry_.batch && y < y_.results() && x < (is_seamless_ ? area : x_.results());
                 if (x_.spacing() > 1) inside = inside && u < x_.positions();
                 k.if_(inside, [&] {
                   for (std::int64_t row = 0; row < shape_.rows; ++row) {
                     const auto put = [&] {
                       out.store({image, channel_of(work, row), y, x}, tile.at(row, column));
                     };
                     if (row < blocks_ * shape_.rows - rows_) {
                       k.if_(work.first_row + row >= work.first_new, put);
                     } else {
                       put();
                     }
                   }
                 });
               });
  }

  const OpCall& call_;
  const Geometry& geometry_;
  bool rows_lead_;      // Whether the first axis of `weight_` counts channels of the result.
  std::int64_t rows_;   // Channels of the result, in one group.
  std::int64_t depth_;  // Channels of the source, in one group.
  View weight_;
  std::optional<View> bias_;
  Planes planes_;
  const AxisPlan& y_;
  const AxisPlan& x_;
  TileShape shape_;
  std::int64_t blocks_;
  bool unroll_x_;
  bool unroll_y_;
  bool is_seamless_;
};

}  // namespace

void direct_forward(const OpCall& call, const Geometry& geometry, const Forward& tensors) {
  Correlation(call, geometry, Pass::forward, tensors.weight, tensors.bias)
      .emit("forward", tensors.input, tensors.out);
}

void direct_input_gradient(const OpCall& call, const Geometry& geometry, const ForInput& tensors) {
  Correlation(call, geometry, Pass::backward, tensors.weight, {})
      .emit("grad_input", tensors.grad_out, tensors.grad_input);
}

}  // namespace kiln::ops::conv
