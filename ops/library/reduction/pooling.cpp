// max_pool2d, avg_pool2d and their backwards.

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>
#include <map>

#include <fmt/core.h>

#include "ops/core/operands.h"
#include "ops/core/shapes.h"
#include "ops/core/view_access.h"
#include "ops/library/family.h"
#include "ops/library/library.h"
#include "ops/tiling/elementwise.h"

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

  /// Whether its loops are worth writing out.
  bool is_small() const { return kernel <= 4 && stride <= 4; }
  bool is_disjoint() const { return padding == 0 && (kernel - 1) * dilation < stride; }
  /// A run is `stride` pixels. The last may be short.
  Expr runs() const { return ceil_div(input, stride); }

  /// Visits the pixels of a window that are not padding.
  void each_tap(Kernel& k, const Expr& window, const Kernel::LoopBody& visit) const {
    const auto take = [&](const Expr& tap) {
      const Expr at = k.let("pixel", pixel(window, tap));
      const bool is_inside = fixed(tap * dilation >= padding && pixel(output - 1, tap) < input) == 1;
      is_inside ? visit(at) : k.if_(at < input, [&] { visit(at); });
    };
    if (!is_small()) return k.for_("tap", 0, kernel, take);
    for (std::int64_t tap = 0; tap < kernel; ++tap) take(cast(u32, tap));
  }

  /// The places in a run that each window holds, by how far that window comes before the run.
  std::map<std::int64_t, std::vector<std::int64_t>> phases_by_lead() const {
    std::map<std::int64_t, std::vector<std::int64_t>> phases;
    for (std::int64_t tap = 0; tap < kernel; ++tap) {
      const std::int64_t offset = tap * dilation - padding + kernel * stride;
      phases[offset / stride - kernel].push_back(offset % stride);
    }
    return phases;
  }

  /// Visits the window that comes `lead` before a run, if there is one.
  void if_window(Kernel& k, const Expr& run, std::int64_t lead, const Kernel::LoopBody& visit) const {
    if (lead == 0 && same(runs(), output)) return visit(run);
    const Expr window = k.let("window", lead < 0 ? run + -lead : run - lead);
    k.if_(window < output, [&] { visit(window); });
  }

  /// Visits the windows that hold pixel `run * stride + phase`. Neighbouring runs have neighbouring windows.
  void holding(Kernel& k, const Expr& run, const Expr& phase, const Kernel::LoopBody& visit) const {
    const Expr reach = k.let("reach", phase + padding);
    const bool is_dense = dilation == 1;
    const Expr last = run + reach / stride;
    Expr first_tap = is_dense ? reach % stride : cast(u32, 0), end = cast(u32, kernel);
    if (constexpr std::int64_t few = 32; is_dense && kernel / stride > few) {  // Most may have no window.
      first_tap = first_tap + (last + 1 - min(last + 1, output)) * stride;
      end = min(end, (last + 1) * stride);
    }
    k.for_("tap", first_tap, end, is_dense ? stride : 1, [&](const Expr& tap) {
      const Expr window = k.let("window", last - tap * dilation / stride);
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

/// `for_each` on [planes, lines, columns]. On the CPU a strip keeps to one line, however short: running on
/// into the next would turn each access into a gather.
void for_lines(const OpCall& call, const Dims& shape, const PositionBody& body) {
  constexpr std::int64_t min_lanes = 3;
  constexpr std::int64_t per_group = 2048;
  const std::int64_t widest = call.target().vector_lanes();
  const std::int64_t columns = fixed(shape[2]).value_or(widest);
  if (is_simt(call.target()) || columns < min_lanes || columns >= widest) return for_each(call, shape, body);
  require_headroom(call, shape);
  Builder& b = call.builder();
  const Expr band = settled(b, "band", max(min(shape[1], per_group / columns), 1));
  const Expr planes = settled(b, "planes", max(per_group / columns / band, 1));
  const Grid grid = {{std::bit_ceil(static_cast<std::uint32_t>(columns))},
                     {ceil_div(shape[1], band), ceil_div(shape[0], planes)}};
  b.kernel("lines", grid, [&](Kernel& k) {
    const Expr first = k.let("first", k.group_id.y * planes);
    const Expr top = k.let("top", k.group_id.x * band);
    k.if_(k.local_id.x < columns, [&] {
      k.for_("plane", first, min(first + planes, shape[0]), [&](const Expr& plane) {
        k.for_("line", top, min(top + band, shape[1]),
               [&](const Expr& line) { body(k, {plane, line, k.local_id.x}); });
      });
    });
  });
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
    y.each_tap(k, at[1], [&](const Expr& row) {
      x.each_tap(k, at[2], [&](const Expr& column) { visit({at[0], row, column}); });
    });
  }

  /// On a GPU, a window of many taps is shared among invocations: this many taps to each, or else 0. Where
  /// many windows overlap far, they fill a card as they are, and the parts would outnumber the pixels.
  std::int64_t part_taps() const {
    constexpr std::int64_t longest_loop = 1024;
    const std::int64_t taps = y.kernel * x.kernel;
    if (!is_simt(call.target()) || is_invariant(call.target()) || taps <= longest_loop || taps > longest_axis)
      return 0;
    const auto root = static_cast<std::int64_t>(std::ceil(std::sqrt(taps)));
    constexpr std::int64_t many_parts = 1 << 20;
    const std::int64_t apart =
        (fixed(y.output) == 1 ? y.kernel : y.stride) * (fixed(x.output) == 1 ? x.kernel : x.stride);
    return apart >= root || fixed(product(outputs())).value_or(many_parts) * root < many_parts ? root : 0;
  }

  using State = std::vector<Var>;
  /// How the pixels of a window become a few values, in row-major order.
  struct Fold {
    std::vector<std::pair<std::string, Expr>> initial;
    std::function<std::vector<Expr>(const Dims& pixel)> of_pixel;
    /// Takes in what a pixel, or a part of the window, has given.
    std::function<void(Kernel& k, const State& state, const std::vector<Expr>& next)> add;

    State start(Kernel& k) const {
      State state;
      for (const auto& [name, value] : initial) state.push_back(k.var(name, value));
      return state;
    }
  };

  State fold(Kernel& k, const Dims& window, const Fold& how) const {
    State state = how.start(k);
    each_tap(k, window, [&](const Dims& pixel) { how.add(k, state, how.of_pixel(pixel)); });
    return state;
  }

  /// Adds the kernels that fold each window, and `finish` it.
  void fold_all(const Fold& how,
                const std::function<void(const Dims& window, const State& state)>& finish) const {
    const std::int64_t length = part_taps(), taps = y.kernel * x.kernel;
    if (length == 0)
      return for_lines(call, outputs(), [&](Kernel& k, const Dims& at) { finish(at, fold(k, at, how)); });
    const Dims shape = {planes, y.output, x.output, cast(u32, ceil_div(taps, length))};
    std::vector<Array> parts;
    parts.reserve(how.initial.size());
    for (const auto& [name, value] : how.initial)
      parts.push_back(call.builder().scratch("parts", value.type(), shape));
    for_each(call, shape, [&](Kernel& k, const Dims& at) {
      const State state = how.start(k);
      k.for_("tap", at[3] * length, min((at[3] + 1) * length, taps), [&](const Expr& tap) {
        const Dims pixel = {at[0], k.let("row", y.pixel(at[1], tap / x.kernel)),
                            k.let("column", x.pixel(at[2], tap % x.kernel))};
        k.if_(pixel[1] < y.input && pixel[2] < x.input, [&] { how.add(k, state, how.of_pixel(pixel)); });
      });
      for (std::size_t i = 0; i < parts.size(); ++i) parts[i].at(at) = state[i];
    });
    for_each(call, outputs(), [&](Kernel& k, const Dims& at) {
      const State state = how.start(k);
      k.for_("part", 0, shape[3], [&](const Expr& part) {
        std::vector<Expr> next;
        next.reserve(parts.size());
        for (const Array& each : parts) next.emplace_back(each(at[0], at[1], at[2], part));
        how.add(k, state, next);
      });
      finish(at, state);
    });
  }

  /// What one window adds to the gradient of a pixel that it holds.
  using Tap = std::function<Expr(const Dims& pixel)>;
  using TermOf = std::function<Tap(Kernel& k, const Dims& window)>;

  bool is_small() const { return y.is_small() && x.is_small(); }

  /// Each pixel's gradient is the sum of a term for each window that holds it.
  void spread(const TermOf& term_of) const {
    const Sink gradient = call.output("grad_input", input).reshape(inputs());
    if (!is_small()) return spread_in_loops(term_of, gradient);
    const std::int64_t lanes = call.target().vector_lanes();
    const bool is_narrow = 2 * fixed(x.runs()).value_or(lanes) <= lanes;
    if (!is_narrow || detail::ViewAccess::is_array(gradient)) return spread_in_blocks(term_of, gradient);
    // What is fused into the store would run in a fraction of the lanes, so it gets a kernel of its own.
    const Array sums = call.builder().scratch("spread", compute_type(input.dtype), inputs());
    spread_in_blocks(term_of, sums);
    copy(call, sums, gradient);
  }

  void spread_in_loops(const TermOf& term_of, const Sink& gradient) const {
    const auto gather = [&](Kernel& k, const Dims& pixel, const Expr& run, const Expr& phase) {
      const Var sum = k.var("sum", compute_type(input.dtype), 0);
      y.holding(k, pixel[1] / y.stride, pixel[1] % y.stride, [&](const Expr& row) {
        x.holding(k, run, phase,
                  [&](const Expr& column) { sum += term_of(k, {pixel[0], row, column})(pixel); });
      });
      k.if_(pixel[2] < x.input, [&] { gradient.store(pixel, sum); });
    };
    if (is_simt(call.target())) {
      return for_each(call, inputs(),
                      [&](Kernel& k, const Dims& at) { gather(k, at, at[2] / x.stride, at[2] % x.stride); });
    }
    for_lines(call, {planes, y.input, x.runs()}, [&](Kernel& k, const Dims& at) {
      k.for_("phase", 0, min(x.input, x.stride), [&](const Expr& phase) {
        gather(k, {at[0], at[1], k.let("column", at[2] * x.stride + phase)}, at[2], phase);
      });
    });
  }

  /// An invocation has a run along each axis, and looks once at each window that reaches into that block.
  void spread_in_blocks(const TermOf& term_of, const Sink& gradient) const {
    for_lines(call, {planes, y.runs(), x.runs()}, [&](Kernel& k, const Dims& at) {
      const auto pixel = [&](std::int64_t i, std::int64_t j) -> Dims {
        return {at[0], at[1] * y.stride + i, at[2] * x.stride + j};
      };
      std::map<std::pair<std::int64_t, std::int64_t>, Var> sums;
      for (std::int64_t i = 0; i < y.stride * x.stride; ++i)
        sums.emplace(std::pair(i / x.stride, i % x.stride), k.var("sum", compute_type(input.dtype), 0));
      for (const auto& down : y.phases_by_lead()) {
        y.if_window(k, at[1], down.first, [&](const Expr& row) {
          for (const auto& across : x.phases_by_lead()) {
            x.if_window(k, at[2], across.first, [&](const Expr& column) {
              const Tap term = term_of(k, {at[0], row, column});
              for (const std::int64_t i : down.second) {
                for (const std::int64_t j : across.second) sums.at({i, j}) += term(pixel(i, j));
              }
            });
          }
        });
      }
      const bool is_whole = fixed(y.input % y.stride + x.input % x.stride) == 0;
      for (const auto& sum : sums) {
        const Dims to = pixel(sum.first.first, sum.first.second);
        const auto store = [&] { gradient.store(to, sum.second); };
        is_whole ? store() : k.if_(to[1] < y.input && to[2] < x.input, store);
      }
    });
  }

  Expr position(const Dims& pixel) const { return pixel[1] * x.input + pixel[2]; }

  const OpCall& call;
  TensorType input, result;
  Windows y, x;
  Expr planes;
};

/// The value and its position. The first of equal maxima wins, and the last NaN.
Pooling::Fold maximum(const Pooling& p, const View& input) {
  return {{{"best", identity(Reducer::max, wide_type(input.dtype()))}, {"found", cast(u32, nowhere)}},
          [&p, input](const Dims& pixel) -> std::vector<Expr> {
            return {widened(input.load(pixel)), p.position(pixel)};
          },
          [](Kernel& k, const Pooling::State& state, const std::vector<Expr>& next) {
            const Var &best = state[0], &found = state[1];
            const Expr x = k.let("x", next[0]);
            const Expr wins = k.let("wins", (x > best) | (x != x));
            found = select(wins | (found == nowhere), next[1], found);
            best = select(wins, x, best);
          }};
}

void find_maxima(const Pooling& p, const std::optional<Sink>& values, const std::optional<Sink>& positions) {
  const View input = p.call.input("input").reshape(p.inputs());
  p.fold_all(maximum(p, input), [&](const Dims& at, const Pooling::State& state) {
    const Expr found = state[1];
    if (values) values->store(at, state[0]);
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
  // Where each window is looked at only once, its maximum is found on the spot.
  const bool searches = !call.has("indices") && p.is_small() && p.y.is_disjoint() && p.x.is_disjoint();
  const View source = searches ? call.input("input").reshape(p.inputs()) : positions_of_maxima(p);
  p.spread([&](Kernel& k, const Dims& window) -> Pooling::Tap {
    const Expr slope = k.let("slope", widened(slopes.load(window)));
    const Expr found = k.let(
        "found", searches ? Expr(p.fold(k, window, maximum(p, source))[1]) : cast(u32, source.load(window)));
    return [&p, slope, found](const Dims& pixel) { return select(found == p.position(pixel), slope, 0); };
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
  const Pooling::Fold sum = {
      {{"sum", cast(compute_type(input.dtype()), 0)}},
      [&](const Dims& pixel) -> std::vector<Expr> { return {widened(input.load(pixel))}; },
      [](Kernel&, const Pooling::State& state, const std::vector<Expr>& next) { state[0] += next[0]; }};
  p.fold_all(sum,
             [&](const Dims& at, const Pooling::State& state) { out.store(at, state[0] / divisor(at)); });
}

void average_backward(const OpCall& call) {
  call.expect_float("input");
  const Pooling p(call);
  const auto divisor = divisor_of(p);
  const View slopes = grad_out(call, p.result).reshape(p.outputs());
  p.spread([&](Kernel& k, const Dims& window) -> Pooling::Tap {
    return [share = k.let("share", widened(slopes.load(window)) / divisor(window))](const Dims&) {
      return share;
    };
  });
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
