// On a GPU each pass is a matrix product, one of whose sides is gathered from the images as it is loaded. For
// invariance a CPU does the same.
//
// In the forward pass and the input gradient the depth counts through the channels of one tap before the next
// tap. A slice of it then mostly shares one test for padding, and its elements are a constant stride apart.

#include <algorithm>
#include <array>
#include <numeric>

#include "ops/core/shapes.h"
#include "ops/library/conv/conv2d.h"
#include "ops/tiling/elementwise.h"
#include "ops/tiling/matmul/matrices.h"

namespace kiln::ops::conv {

namespace {

using matmul::Factor;

Expr itself(const Expr& batch) { return batch; }

void multiply(const OpCall& call, const std::string& name, const matmul::Product& product) {
  (is_simt(call.target()) ? matmul::multiply_on_gpu : matmul::multiply_on_cpu)(call, name, product);
}

/// The indices of a position in a row-major shape, whose first size is not needed.
template <class... Sizes>
std::array<Expr, sizeof...(Sizes) + 1> split(const Expr& position, const Sizes&... inner_sizes) {
  const std::array<Expr, sizeof...(Sizes)> sizes = {cast(u32, inner_sizes)...};
  std::array<Expr, sizeof...(Sizes) + 1> indices = {position};
  for (std::size_t axis = sizes.size(); axis > 0; --axis) {
    indices.at(axis) = indices[0] % sizes.at(axis - 1);
    indices[0] = indices[0] / sizes.at(axis - 1);
  }
  return indices;
}

/// Images with each one's pixels in one line, so that a wide access may cross from one of its rows to the
/// next.
template <class Window>
Window by_pixel(const Window& images) {
  const Dims& dims = images.shape();
  return images.reshape({dims[0], dims[1], dims[2] * dims[3]});
}

/// Images as [groups, channels, pixels of all images], in the type to compute in.
Sink by_group(const Geometry& g, const Sink& images) {
  const Sink flat = by_pixel(images);
  const Dims& dims = flat.shape();
  const Expr channels = dims[1] / g.groups;
  return {{compute_type(flat.dtype()), {g.groups, channels, product(Dims{dims[0], dims[2]})}},
          [flat, channels](const Dims& at, const Expr& value) {
            const auto [image, place] = split(at[2], flat.shape()[2]);
            flat.store({image, at[0] * channels + at[1], place}, value);
          }};
}

/// A copy of the weights as [count, rows, depth], in which neighbouring rows are side by side.
Factor packed(const OpCall& call, const View& weights, DType stored) {
  const Dims& dims = weights.shape();
  const Array copy = call.builder().scratch("packed_weight", stored, {dims[0], dims[2], dims[1]});
  const View transposed({weights.dtype(), copy.shape()},
                        [&](const Dims& at) { return weights.load({at[0], at[2], at[1]}); });
  map(call, {copy.shape(), {transposed}, {copy}, unchanged});
  return {.matrices = {weights.type(), [copy](const Dims& at) { return widened(copy(at[0], at[2], at[1])); }},
          .pick = itself,
          .runs_along_depth = false};
}

/// The inputs that the weights meet: an element for a channel, a tap, and a pixel of the output.
class Windows {
 public:
  Windows(const Geometry& g, const View& input) : g_(g), input_(is_pointwise(g) ? by_pixel(input) : input) {}

  Expr load(const Expr& channel, const Expr& tap, const Expr& pixel) const {
    if (is_pointwise(g_)) {
      const auto [image, place] = split(pixel, input_.shape()[2]);
      return widened(input_.load({image, channel, place}));
    }
    const auto [image, out_y, out_x] = split(pixel, g_.y.output, g_.x.output);
    const auto [i, j] = split(tap, g_.x.kernel);
    // Ahead of the image these wrap, to past its end.
    const Expr y = out_y * g_.y.stride + i * g_.y.dilation - g_.y.padding;
    const Expr x = out_x * g_.x.stride + j * g_.x.dilation - g_.x.padding;
    return select(y < g_.y.input && x < g_.x.input, widened(input_.load({image, channel, y, x})), 0);
  }

 private:
  const Geometry& g_;
  View input_;
};

/// Along one axis, the inputs whose positions are equal modulo the stride are read by the same few taps. Such
/// a phase is a product of its own, which leaves out the other taps.
class Phases {
 public:
  explicit Phases(const Axis& axis) : axis_(axis) {
    constexpr std::int64_t most = 1024;
    // One tap leaves nothing out, and a stride far past the kernel would make mostly empty phases.
    if (axis.kernel == 1 || axis.stride > std::min(2 * axis.kernel, most)) return;
    count_ = axis.stride;
    common_ = std::gcd(axis.stride, axis.dilation);
    period_ = axis.stride / common_;
    while (inverse_ * (axis.dilation / common_) % period_ != 1 % period_) ++inverse_;
  }

  std::int64_t count() const { return count_; }
  /// The most in a phase.
  std::int64_t taps() const { return ceil_div(axis_.kernel, period_); }
  Expr positions() const { return ceil_div(axis_.input, count_); }
  /// Whether every phase has all of its positions.
  bool is_even() const { return fixed(axis_.input).value_or(1) % count_ == 0; }
  /// It may be past the last.
  Expr input(const Expr& phase, const Expr& position) const { return position * count_ + phase; }

  Expr tap(const Expr& phase, const Expr& number) const {
    return (phase + axis_.padding) / common_ % period_ * inverse_ % period_ + number * period_;
  }
  Expr has_tap(const Expr& phase, const Expr& number) const {
    return (phase + axis_.padding) % common_ == 0 && tap(phase, number) < axis_.kernel;
  }

  /// The output that reads an input through a tap, and whether there is one.
  std::pair<Expr, Expr> output(const Expr& phase, const Expr& position, const Expr& number) const {
    const Expr padded = input(phase, position) + axis_.padding;
    const Expr reach = tap(phase, number) * axis_.dilation;
    const Expr result = (padded - reach) / axis_.stride;
    if (axis_.stride == 1) return {result, result < axis_.output};
    return {result, has_tap(phase, number) && padded >= reach && (padded - reach) % axis_.stride == 0 &&
                        result < axis_.output};
  }

 private:
  Axis axis_;
  std::int64_t count_ = 1;
  std::int64_t common_ = 1;   // Of the stride and the dilation.
  std::int64_t period_ = 1;   // The taps of a phase are this far apart.
  std::int64_t inverse_ = 0;  // Of the dilation over `common_`, modulo the period.
};

Expr output_pixels(const OpCall& call, const Geometry& g) {
  return settled(call.builder(), "pixels", product(Dims{g.batch, g.y.output, g.x.output}));
}

/// Whether a wide access along the pixels would straddle images.
bool has_ragged_images(const Geometry& g) { return fixed(g.y.output * g.x.output).value_or(0) % 4 != 0; }

/// The input gradient, whose batch counts through the groups and then the phases.
class InputGradient {
 public:
  InputGradient(const OpCall& call, const Geometry& g, const ForInput& tensors)
      : call_(call),
        g_(g),
        tensors_(tensors),
        type_(compute_type(tensors.weight.dtype())),
        y_(g.y),
        x_(g.x),
        count_(cast(u32, g.groups * y_.count() * x_.count())),
        depth_(cast(u32, y_.taps() * x_.taps() * g.outputs)),
        height_(settled(call.builder(), "phase_height", y_.positions())),
        width_(settled(call.builder(), "phase_width", x_.positions())),
        pixels_(settled(call.builder(), "phase_pixels", product(Dims{g.batch, height_, width_}))) {}

  void emit() const {
    const auto multiply_into = [&](const Sink& out) {
      multiply(call_, "grad_input", {weights(), gradients(), out, true, tensors_.weight.dtype()});
    };
    if (y_.count() * x_.count() == 1) return multiply_into(by_group(g_, tensors_.grad_input));
    const Dims shape = {count_, cast(u32, g_.inputs), pixels_};
    if (y_.is_even() && x_.is_even()) return multiply_into(interleaved(shape));
    // Some phases end past the image, and a sink cannot drop elements.
    const Array phases = call_.builder().scratch("phases", type_, shape);
    multiply_into(phases);
    const View gathered({type_, g_.input_shape()}, [&](const Dims& at) -> Expr {
      const auto [group, input] = split(at[1], g_.inputs);
      const auto [u, phase_y] = split(at[2], y_.count());
      const auto [v, phase_x] = split(at[3], x_.count());
      return phases((group * y_.count() + phase_y) * x_.count() + phase_x, input,
                    (at[0] * height_ + u) * width_ + v);
    });
    map(call_, {gathered.shape(), {gathered}, {tensors_.grad_input}, unchanged});
  }

 private:
  Factor weights() const {
    const View matrices({type_, {count_, g_.inputs, depth_}}, [this](const Dims& at) {
      const auto [group, phase_y, phase_x] = split(at[0], y_.count(), x_.count());
      const auto [i, j, output] = split(at[2], x_.taps(), g_.outputs);
      const Dims place = {group * g_.outputs + output, at[1], y_.tap(phase_y, i), x_.tap(phase_x, j)};
      if (y_.count() * x_.count() == 1) return widened(tensors_.weight.load(place));
      return select(y_.has_tap(phase_y, i) && x_.has_tap(phase_x, j), widened(tensors_.weight.load(place)),
                    0);
    });
    if (g_.y.kernel * g_.x.kernel > 1 && g_.inputs > 1)
      return packed(call_, matrices, tensors_.weight.dtype());
    return {.matrices = matrices, .pick = itself, .runs_along_depth = false};
  }

  Factor gradients() const {
    const View grad_out = is_pointwise(g_) ? by_pixel(tensors_.grad_out) : tensors_.grad_out;
    const View matrices({type_, {count_, pixels_, depth_}}, [this, grad_out](const Dims& at) {
      const auto [group, phase_y, phase_x] = split(at[0], y_.count(), x_.count());
      const auto [i, j, output] = split(at[2], x_.taps(), g_.outputs);
      const Expr channel = group * g_.outputs + output;
      if (is_pointwise(g_)) {
        const auto [image, place] = split(at[1], grad_out.shape()[2]);
        return widened(grad_out.load({image, channel, place}));
      }
      const auto [image, u, v] = split(at[1], height_, width_);
      const auto [y, has_y] = y_.output(phase_y, u, i);
      const auto [x, has_x] = x_.output(phase_x, v, j);
      return select(has_y && has_x, widened(grad_out.load({image, channel, y, x})), 0);
    });
    return {.matrices = matrices,
            .pick = itself,
            .runs_along_depth = false,
            .is_gathered = !is_pointwise(g_) || has_ragged_images(g_)};
  }

  Sink interleaved(const Dims& shape) const {
    return {{type_, shape}, [this](const Dims& at, const Expr& value) {
              const auto [group, phase_y, phase_x] = split(at[0], y_.count(), x_.count());
              const auto [image, u, v] = split(at[2], height_, width_);
              tensors_.grad_input.store(
                  {image, group * g_.inputs + at[1], y_.input(phase_y, u), x_.input(phase_x, v)}, value);
            }};
  }

  const OpCall& call_;
  const Geometry& g_;
  const ForInput& tensors_;
  DType type_;
  Phases y_;
  Phases x_;
  Expr count_;
  Expr depth_;
  Expr height_;  // Of a phase.
  Expr width_;
  Expr pixels_;
};

void weight_gradient(const OpCall& call, const Geometry& g, const ForWeight& tensors) {
  const DType type = compute_type(tensors.input.dtype());
  const std::int64_t taps = g.y.kernel * g.x.kernel;
  const Expr pixels = output_pixels(call, g);
  const View grad_out = by_pixel(tensors.grad_out);
  const View gradients({type, {g.groups, g.outputs, pixels}}, [&](const Dims& at) {
    const auto [image, place] = split(at[2], grad_out.shape()[2]);
    return widened(grad_out.load({image, at[0] * g.outputs + at[1], place}));
  });
  const Windows windows(g, tensors.input);
  const View inputs({type, {g.groups, g.inputs * taps, pixels}}, [&](const Dims& at) {
    const auto [input, tap] = split(at[1], taps);
    return windows.load(at[0] * g.inputs + input, tap, at[2]);
  });
  multiply(call, "grad_weight",
           {{.matrices = gradients, .pick = itself, .is_gathered = has_ragged_images(g)},
            {.matrices = inputs, .pick = itself, .is_gathered = !is_pointwise(g) || has_ragged_images(g)},
            tensors.grad_weight.reshape({g.groups, g.outputs, g.inputs * taps}),
            true,
            tensors.input.dtype()});
}

void forward(const OpCall& call, const Geometry& g, const Forward& tensors) {
  const DType type = compute_type(tensors.input.dtype());
  const std::int64_t taps = g.y.kernel * g.x.kernel;
  const View weights({type, {g.groups, g.outputs, taps * g.inputs}}, [&](const Dims& at) {
    const auto [i, j, input] = split(at[2], g.x.kernel, g.inputs);
    return widened(tensors.weight.load({at[0] * g.outputs + at[1], input, i, j}));
  });
  const Windows windows(g, tensors.input);
  const View inputs({type, {g.groups, output_pixels(call, g), taps * g.inputs}}, [&](const Dims& at) {
    const auto [tap, input] = split(at[2], g.inputs);
    return windows.load(at[0] * g.inputs + input, tap, at[1]);
  });
  const Sink out = by_group(g, tensors.out);
  const Sink biased(out.type(), [&](const Dims& at, const Expr& sum) {
    out.store(at, tensors.bias ? sum + widened(tensors.bias->load({at[0] * g.outputs + at[1]})) : sum);
  });
  multiply(call, "forward",
           {taps > 1 && g.outputs > 1 ? packed(call, weights, tensors.weight.dtype())
                                      : Factor{.matrices = weights, .pick = itself},
            {.matrices = inputs,
             .pick = itself,
             .runs_along_depth = false,
             .is_gathered = !is_pointwise(g) || has_ragged_images(g)},
            biased,
            true,
            tensors.input.dtype()});
}

void input_gradient(const OpCall& call, const Geometry& g, const ForInput& tensors) {
  InputGradient(call, g, tensors).emit();
}

}  // namespace

Algorithm on_gpu() { return {forward, input_gradient, weight_gradient}; }

}  // namespace kiln::ops::conv
