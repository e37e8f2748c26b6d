// max_pool2d, avg_pool2d and their backwards.

#include <limits>

#include <fmt/core.h>

#include "ops/family.h"
#include "ops/library.h"
#include "ops/operands.h"
#include "ops/shapes.h"
#include "ops/sweep.h"

namespace kiln::ops {

namespace {

constexpr std::int64_t longest_axis = std::numeric_limits<std::int32_t>::max() / 2;
constexpr std::uint32_t nowhere = std::numeric_limits<std::uint32_t>::max();

/// How the windows lie along the height or the width.
struct Windows {
  Expr input, output;
  std::int64_t kernel = 1, stride = 1, padding = 0, dilation = 1;

  /// The pixel of a tap. It is past the last, or has wrapped, for padding.
  Expr pixel(const Expr& window, const Expr& tap) const { return window * stride + tap * dilation - padding; }

  /// Visits the windows that hold pixel `run * stride + phase`. Neighbouring runs have neighbouring windows.
  void holding(Kernel& k, const Expr& run, const Expr& phase, const Kernel::LoopBody& visit) const {
    const Expr reach = k.let("reach", phase + padding);
    const bool is_dense = dilation == 1;
    k.for_("tap", is_dense ? reach % stride : cast(u32, 0), kernel, is_dense ? stride : 1,
           [&](const Expr& tap) {
             const Expr window = k.let("window", run + reach / stride - tap * dilation / stride);
             k.if_(tap * dilation % stride == reach % stride && window < output, [&] { visit(window); });
           });
  }

  /// How many taps of a window lie in the input, or in that and its padding.
  Expr count(const Expr& window, bool with_padding) const {
    const Expr start = window * stride;
    const Expr end = min(ceil_div(input + (with_padding ? 2 : 1) * padding - start, dilation), kernel);
    return with_padding ? end : end - min(end, ceil_div(max(start, padding) - start, dilation));
  }
};

/// `number` is 0 for the height and 1 for the width.
Windows windows_of(const OpCall& call, std::size_t number) {
  const auto setting = [&](const std::string& name, std::int64_t least, std::int64_t most) {
    return image_setting(call, name, number, least, most);
  };
  const Dims& shape = call.type("input").shape;
  Windows w{shape[shape.size() - 2 + number], {}, setting("kernel_size", 1, longest_axis)};
  w.stride = call.attributes().contains("stride") ? setting("stride", 1, longest_axis) : w.kernel;
  w.padding = setting("padding", 0, w.kernel / 2);
  w.dilation = setting("dilation", 1, longest_axis / w.kernel);

  const std::int64_t span = (w.kernel - 1) * w.dilation + 1;
  const bool ceils = call.attributes().flag("ceil_mode");
  const std::int64_t slack = 2 * w.padding + (ceils ? w.stride - 1 : 0);
  const std::string sizes = fmt::format("`input` is {}, with a padding of {}", format(shape), w.padding);
  call.require(cast(u64, w.input) + slack <= longest_axis,
               fmt::format("{}, which is over {}", sizes, longest_axis), ErrorCode::invalid_size,
               "use a smaller input.");
  call.require(w.input > 0 && cast(u64, w.input) + slack >= span,
               fmt::format("{}, but a window spans {}", sizes, span), ErrorCode::shape_mismatch,
               "use a larger input, more padding or a smaller `kernel_size`.");
  const Expr windows = (w.input + slack - span) / w.stride + 1;
  // The last window must start ahead of the padding that follows the input.
  w.output = settled(call.builder(), "windows",
                     ceils ? min(windows, ceil_div(w.input + w.padding, w.stride)) : windows);
  return w;
}

/// A pooling that has been checked. Its tensors are [planes, height, width].
struct Pooling {
  explicit Pooling(const OpCall& call) : call(call), input(call.type("input")), result(input) {
    if (input.shape.size() != 3) call.expect_rank("input", 4);
    y = windows_of(call, 0);
    x = windows_of(call, 1);
    result.shape.end()[-2] = y.output;
    result.shape.back() = x.output;
    planes = product(std::span(input.shape).first(input.shape.size() - 2));
  }

  Dims inputs() const { return {planes, y.input, x.input}; }
  Dims outputs() const { return {planes, y.output, x.output}; }

  /// Visits the pixels of the window at `at`, in row-major order.
  void each_tap(Kernel& k, const Dims& at, const std::function<void(const Dims& pixel)>& visit) const {
    k.for_("i", 0, y.kernel, [&](const Expr& i) {
      const Expr row = k.let("row", y.pixel(at[1], i));
      k.if_(row < y.input, [&] {
        k.for_("j", 0, x.kernel, [&](const Expr& j) {
          const Expr column = k.let("column", x.pixel(at[2], j));
          k.if_(column < x.input, [&] { visit({at[0], row, column}); });
        });
      });
    });
  }

  /// Each pixel's gradient is the sum of a term for each window that holds it.
  void spread(const std::function<Expr(const Dims& window, const Dims& pixel)>& term) const {
    const Sink gradient = call.output("grad_input", input).reshape(inputs());
    for_each(call, {planes, y.input, ceil_div(x.input, x.stride)}, [&](Kernel& k, const Dims& at) {
      k.for_("phase", 0, min(x.input, x.stride), [&](const Expr& phase) {
        const Dims pixel = {at[0], at[1], k.let("column", at[2] * x.stride + phase)};
        const Var sum = k.var("sum", compute_type(input.dtype), 0);
        y.holding(k, at[1] / y.stride, at[1] % y.stride, [&](const Expr& row) {
          x.holding(k, at[2], phase, [&](const Expr& column) { sum += term({at[0], row, column}, pixel); });
        });
        k.if_(pixel[2] < x.input, [&] { gradient.store(pixel, sum); });
      });
    });
  }

  Expr position(const Dims& pixel) const { return pixel[1] * x.input + pixel[2]; }

  const OpCall& call;
  TensorType input, result;
  Windows y, x;
  Expr planes;
};

/// The first of equal maxima wins, and the last NaN.
void find_maxima(const Pooling& p, const std::optional<Sink>& values, const std::optional<Sink>& positions) {
  const View input = p.call.input("input").reshape(p.inputs());
  for_each(p.call, p.outputs(), [&](Kernel& k, const Dims& at) {
    const Var best = k.var("best", identity(Reducer::max, wide_type(input.dtype())));
    const Var found = k.var("found", u32, nowhere);
    p.each_tap(k, at, [&](const Dims& pixel) {
      const Expr x = k.let("x", widened(input.load(pixel)));
      const Expr wins = k.let("wins", (x > best) | (x != x));
      if (positions) found = select(wins | (found == nowhere), p.position(pixel), found);
      best = select(wins, x, best);
    });
    if (values) values->store(at, best);
    if (positions)
      positions->store(at,
                       positions->dtype() == i64 ? select(found == nowhere, -1, cast(i64, found)) : found);
  });
}

void max_forward(const OpCall& call) {
  expect_number(call, "input");
  const Pooling p(call);
  const Sink out = call.output("out", p.result).reshape(p.outputs());
  if (!call.attributes().flag("return_indices")) return find_maxima(p, out, {});
  find_maxima(p, out, call.output("indices", {i64, p.result.shape}).reshape(p.outputs()));
}

View positions_of_maxima(const Pooling& p) {
  if (p.call.has("indices")) {
    expect_index(p.call, "indices");
    p.call.expect_shape("indices", p.result.shape, "the shape of the forward's result");
    return p.call.input("indices").reshape(p.outputs());
  }
  const Array found = p.call.builder().scratch("positions", u32, p.outputs());
  find_maxima(p, {}, found);
  return found;
}

void max_backward(const OpCall& call) {
  call.expect_float("input");
  const Pooling p(call);
  const View slopes = grad_out(call, p.result).reshape(p.outputs());
  const View positions = positions_of_maxima(p);
  p.spread([&](const Dims& window, const Dims& pixel) {
    const Expr slope = widened(slopes.load(window));
    return select(cast(u32, positions.load(window)) == p.position(pixel), slope, 0);
  });
}

std::function<Expr(const Dims& window)> divisor_of(const Pooling& p) {
  const Attributes& attributes = p.call.attributes();
  const DType type = compute_type(p.input.dtype);
  if (attributes.contains("divisor_override")) {
    const std::int64_t divisor = attributes.integer("divisor_override");
    expect_attribute(p.call, "divisor_override", divisor != 0, "other than 0");
    return [=](const Dims&) { return cast(type, divisor); };
  }
  return [&p, type, padded = attributes.flag("count_include_pad")](const Dims& at) {
    return cast(type, p.y.count(at[1], padded)) * cast(type, p.x.count(at[2], padded));
  };
}

void average_forward(const OpCall& call) {
  call.expect_float("input");
  const Pooling p(call);
  const auto divisor = divisor_of(p);
  const View input = call.input("input").reshape(p.inputs());
  const Sink out = call.output("out", p.result).reshape(p.outputs());
  for_each(call, p.outputs(), [&](Kernel& k, const Dims& at) {
    const Var sum = k.var("sum", compute_type(input.dtype()), 0);
    p.each_tap(k, at, [&](const Dims& pixel) { sum += widened(input.load(pixel)); });
    out.store(at, sum / divisor(at));
  });
}

void average_backward(const OpCall& call) {
  call.expect_float("input");
  const Pooling p(call);
  const auto divisor = divisor_of(p);
  const View slopes = grad_out(call, p.result).reshape(p.outputs());
  p.spread([&](const Dims& window, const Dims&) { return widened(slopes.load(window)) / divisor(window); });
}

std::vector<AttributeInfo> window_attributes(const std::vector<AttributeInfo>& more) {
  using Kind = Attribute::Kind;
  std::vector<AttributeInfo> all = {
      {"kernel_size",
       Kind::integers,
       {},
       "A window's taps: one number, or [height, width]. It must be given."},
      {"stride", Kind::integers, {}, "The step between windows; `kernel_size` if it is not given."},
      {"padding", Kind::integers, 0, "On each side of an image, and at most half of `kernel_size`."},
      {"dilation", Kind::integers, 1, "The step between a window's taps."},
      {"ceil_mode", Kind::flag, false, "Keeps a last window that only starts in the image."}};
  all.insert(all.end(), more.begin(), more.end());
  return all;
}

}  // namespace

void add_pooling(Registry& registry) {
  using Kind = Attribute::Kind;
  const Tensor image = floats({1, 5, 5, 2, -3, 0, 7, -8, 4}, {1, 3, 3});
  const Tensor slopes = floats({4, 8, 12, 16}, {1, 2, 2});
  const auto with = [&](const Attributes& attributes, const TensorMap& expected) {
    return Fixture{{{"input", image}, {"grad_out", slopes}}, attributes, expected};
  };
  registry.add(with_backward(
      {.id = "max_pool2d",
       .category = "convolution",
       .summary = "The largest element of each window of NCHW or CHW images. A NaN wins, and of equal ones "
                  "the first.",
       .inputs = {{"input"}},
       .outputs = {"out", "indices"},
       .attributes = window_attributes({{"return_indices", Kind::flag, false,
                                         "Also gives each maximum's position in its image, as i64."}}),
       .fixtures = {with({{"kernel_size", 2}, {"stride", 1}, {"return_indices", true}},
                         {{"out", floats({5, 5, 7, 4}, {1, 2, 2})},
                          {"indices", Tensor::of<std::int64_t>({1, 1, 6, 8}, {1, 2, 2})},
                          {"grad_input", floats({0, 12, 0, 0, 0, 0, 12, 0, 16}, {1, 3, 3})}}),
                    with({{"kernel_size", 2}, {"padding", 1}},
                         {{"out", floats({1, 5, 7, 4}, {1, 2, 2})},
                          {"grad_input", floats({4, 8, 0, 0, 0, 0, 12, 0, 16}, {1, 3, 3})}})},
       .emit = max_forward},
      {"input"}, max_backward, {{.name = "indices", .optional = true, .list_type = i64}}));
  registry.add(with_backward(
      {.id = "avg_pool2d",
       .category = "convolution",
       .summary = "The mean of each window of NCHW or CHW images.",
       .inputs = {{"input"}},
       .outputs = {"out"},
       .attributes = window_attributes(
           {{"count_include_pad", Kind::flag, true, "Whether the padding counts toward a window's size."},
            {"divisor_override", Kind::integer, {}, "Divides each sum by this, not by the window's size."}}),
       .fixtures = {with({{"kernel_size", 2}, {"stride", 1}},
                         {{"out", floats({1.25, 1.75, -0.5, -1.75}, {1, 2, 2})},
                          {"grad_input", floats({1, 3, 2, 4, 10, 6, 3, 7, 4}, {1, 3, 3})}}),
                    with({{"kernel_size", 2}, {"ceil_mode", true}},
                         {{"out", floats({1.25, 2.5, -0.5, 4}, {1, 2, 2})},
                          {"grad_input", floats({1, 1, 4, 1, 1, 4, 6, 6, 16}, {1, 3, 3})}})},
       .emit = average_forward},
      {"input"}, average_backward));
}

}  // namespace kiln::ops
