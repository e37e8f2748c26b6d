// Ops that copy elements of any type, bit for bit, to places that their shapes decide.

#include <algorithm>
#include <limits>
#include <numeric>
#include <span>

#include <fmt/core.h>

#include "ops/core/operands.h"
#include "ops/core/shapes.h"
#include "ops/library/family.h"
#include "ops/library/library.h"
#include "ops/tiling/elementwise.h"
#include "ops/tiling/tiled_transpose.h"

namespace kiln::ops {

namespace {

constexpr std::int64_t longest_axis = std::numeric_limits<std::uint32_t>::max();

/// Axis i of a permuted tensor is axis order[i] of the original.
using Order = std::vector<std::size_t>;

template <class T>
std::vector<T> permuted(const std::vector<T>& items, const Order& order) {
  std::vector<T> result;
  result.reserve(order.size());
  for (const std::size_t axis : order) result.push_back(items[axis]);
  return result;
}

Order inverse(const Order& order) {
  Order result(order.size());
  for (std::size_t i = 0; i < order.size(); ++i) result[order[i]] = i;
  return result;
}

/// The same permutation, without the axes of size 1, and with neighbours that stay together made one axis.
std::pair<Dims, Order> simplified(const Dims& shape, const Order& order) {
  Order axes;
  std::ranges::copy_if(order, std::back_inserter(axes),
                       [&](std::size_t axis) { return fixed(shape[axis]) != 1; });
  Dims dims;
  Order firsts;  // Of each run of neighbours, in the original's order.
  auto previous = axes.end();
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    const auto here = std::ranges::find(axes, axis);
    if (here == axes.end()) continue;
    if (previous != axes.end() && here == previous + 1) {
      dims.back() = product(Dims{dims.back(), shape[axis]});
    } else {
      dims.push_back(shape[axis]);
      firsts.push_back(axis);
    }
    previous = here;
  }
  Order result;
  for (const std::size_t axis : axes) {
    if (const auto first = std::ranges::find(firsts, axis); first != firsts.end())
      result.push_back(static_cast<std::size_t>(first - firsts.begin()));
  }
  return {dims, result};
}

void permute(const OpCall& call, View from, Sink to, Order order) {
  if (from.is_dense() && to.is_dense()) {
    Dims shape;
    std::tie(shape, order) = simplified(from.shape(), order);
    from = from.reshape(shape);
    to = to.reshape(permuted(shape, order));
  }
  // The loop follows the result, but that the input's last axis comes last but one.
  Order visited(order.size());
  std::iota(visited.begin(), visited.end(), 0);
  const bool turns = !order.empty() && order.back() != order.size() - 1;
  if (turns) {
    const auto contiguous = visited.begin() + static_cast<std::ptrdiff_t>(inverse(order).back());
    std::rotate(contiguous, contiguous + 1, visited.end() - 1);
  }
  const TensorType type{to.dtype(), permuted(to.shape(), visited)};
  const View view(type,
                  [&](const Dims& at) { return from.load(permuted(at, inverse(permuted(order, visited)))); });
  const Sink sink(
      type, [&](const Dims& at, const Expr& value) { to.store(permuted(at, inverse(visited)), value); });
  (turns ? map_transposed : map)(
      call,
      {.shape = type.shape, .inputs = {view}, .outputs = {sink}, .formula = unchanged, .widens = false});
}

void transpose(const OpCall& call, bool is_backward) {
  const TensorType& type = call.type("input");
  Order order(type.shape.size());
  std::iota(order.rbegin(), order.rend(), 0);
  if (call.attributes().contains("axes")) {
    order = axes_of(call, "input");
    expect_attribute(call, "axes", order.size() == type.shape.size(),
                     fmt::format("a list of all the axes of `input`, which is {}", format(type.shape)));
  }
  const TensorType result{type.dtype, permuted(type.shape, order)};
  const View from = is_backward ? grad_out(call, result) : call.input("input");
  if (is_backward) return permute(call, from, call.output("grad_input", type), inverse(order));
  permute(call, from, call.output("out", result), order);
}

/// The positions that a slice takes along one axis: from `lo` upwards, or from below `hi` downwards.
struct Range {
  std::size_t axis;
  Expr lo, hi;
  std::int64_t step;
  bool descends;

  Expr count() const { return ceil_div(max(hi, lo) - lo, step); }
  Expr position(const Expr& i) const { return descends ? hi - (i * step + 1) : lo + i * step; }
  Expr distance(const Expr& position) const { return descends ? hi - (position + 1) : position - lo; }
};

/// The number of positions before `index`, or up to and with it. A negative one counts from the end.
Expr boundary(std::int64_t index, const Expr& size, bool includes) {
  index = std::clamp(index, -longest_axis, longest_axis - 1);
  const std::int64_t extra = includes ? 1 : 0;
  return index >= 0 ? min(size, index + extra) : size - min(size, -index - extra);
}

struct Slice {
  std::vector<Range> ranges;
  TensorType result;
  std::size_t rank = 0;  ///< The axes from here on are all taken whole.

  explicit Slice(const OpCall& call) : result(call.type("input")) {
    if (result.shape.empty()) call.expect_rank("input", 1);
    const Attributes& given = call.attributes();
    const Order axes = axes_of(call, "input");
    for (std::size_t i = 0; i < axes.size(); ++i) {
      const Expr size = result.shape[axes[i]];
      const std::int64_t step =
          std::clamp(given.integers("step", axes.size())[i], -longest_axis, longest_axis);
      expect_attribute(call, "step", step != 0, "other than 0");
      Range range{axes[i], cast(u32, 0), size, std::abs(step), step < 0};
      if (given.contains("start"))
        (range.descends ? range.hi : range.lo) =
            boundary(given.integers("start", axes.size())[i], size, range.descends);
      if (given.contains("end"))
        (range.descends ? range.lo : range.hi) =
            boundary(given.integers("end", axes.size())[i], size, range.descends);
      result.shape[axes[i]] = range.count();
      rank = std::max(rank, axes[i] + 1);
      ranges.push_back(range);
    }
  }

  template <class Window>
  Window merged(const Window& window) const {
    const std::span<const Expr> shape = window.shape();
    Dims dims(shape.begin(), shape.begin() + static_cast<std::ptrdiff_t>(rank));
    if (rank < shape.size()) dims.push_back(product(shape.subspan(rank)));
    return window.reshape(dims);
  }
};

void slice(const OpCall& call) {
  const Slice s(call);
  const View input = s.merged(call.input("input"));
  const Sink out = s.merged(call.output("out", s.result));
  const auto load = [&](Dims at) {
    for (const Range& range : s.ranges) at[range.axis] = range.position(at[range.axis]);
    return input.load(at);
  };
  copy(call, {out.type(), load}, out);
}

void slice_backward(const OpCall& call) {
  const Slice s(call);
  const View gradient = s.merged(grad_out(call, s.result));
  const Sink out = s.merged(call.output("grad_input", call.type("input")));
  const auto load = [&](Dims at) {
    Expr is_taken = cast(boolean, true);
    for (const Range& range : s.ranges) {
      Expr& position = at[range.axis];
      const Expr distance = range.distance(position);
      is_taken = is_taken && position >= range.lo && position < range.hi && distance % range.step == 0;
      position = distance / range.step;
    }
    return select(is_taken, gradient.load(at), cast(gradient.dtype(), 0));
  };
  copy(call, {out.type(), load}, out);
}

std::vector<std::string> concat_inputs() {
  return {"lhs", "rhs", "rhs2", "rhs3", "rhs4", "rhs5", "rhs6", "rhs7"};
}

struct Concat {
  struct Part {
    std::string name;
    Expr offset;
    Dims shape;  ///< As [outer, elements].
  };
  std::vector<Part> parts;
  TensorType result;
  Dims shape;

  explicit Concat(const OpCall& call) : result(call.type("lhs")) {
    if (result.shape.empty()) call.expect_rank("lhs", 1);
    const std::size_t axis = axis_of(call, "lhs", call.attributes().integer("axis"));
    const Dims lines = around(result.shape, axis);
    Expr length = cast(u32, 0);
    for (const std::string& name : concat_inputs()) {
      if (!call.has(name)) continue;
      call.expect_same_dtype(name, "lhs");
      call.expect_rank(name, result.shape.size());
      const Expr& own = call.type(name).shape[axis];
      call.expect_shape(name, replaced(result.shape, axis, own),
                        fmt::format("the shape of `lhs`, but for axis {}", axis));
      parts.push_back({name, product(Dims{length, lines[2]}), {lines[0], product(Dims{own, lines[2]})}});
      length = parts.size() == 1 ? own : length + own;
    }
    result.shape[axis] = length;
    shape = {lines[0], product(Dims{length, lines[2]})};
  }
};

void concat(const OpCall& call) {
  const Concat c(call);
  const Sink out = call.output("out", c.result).reshape(c.shape);
  for (const Concat::Part& part : c.parts) {
    const auto store = [&](const Dims& at, const Expr& value) {
      out.store({at[0], part.offset + at[1]}, value);
    };
    copy(call, call.input(part.name).reshape(part.shape), {{out.dtype(), part.shape}, store});
  }
}

void concat_backward(const OpCall& call) {
  const Concat c(call);
  const View gradient = grad_out(call, c.result).reshape(c.shape);
  for (const Concat::Part& part : c.parts) {
    const auto load = [&](const Dims& at) { return gradient.load({at[0], part.offset + at[1]}); };
    copy(call, {{gradient.dtype(), part.shape}, load},
         call.output("grad_" + part.name, call.type(part.name)).reshape(part.shape));
  }
}

TensorType expanded(const OpCall& call) {
  const Dims& shape = call.type("input").shape;
  const std::vector<std::int64_t> sizes = call.attributes().integers("shape");
  const std::string message =
      fmt::format("`input` is {}, which does not expand to {}", format(shape), Attribute(sizes).to_string());
  const std::string fix =
      "counting from the last axis, give each dimension as it is, or as -1; only a 1 may grow.";
  if (sizes.size() < shape.size()) throw Error(ErrorCode::shape_mismatch, message, fix);
  expect_attribute(call, "shape", sizes.size() <= 8, "at most 8 dimensions");
  TensorType result{call.type("input").dtype, Dims(sizes.size() - shape.size(), cast(u32, 1))};
  const std::size_t added = result.shape.size();
  result.shape.insert(result.shape.end(), shape.begin(), shape.end());
  for (std::size_t axis = 0; axis < sizes.size(); ++axis) {
    if (sizes[axis] == -1 && axis >= added) continue;
    if (sizes[axis] < 0 || sizes[axis] > longest_axis) throw Error(ErrorCode::shape_mismatch, message, fix);
    if (fixed(result.shape[axis]) == 1) {
      result.shape[axis] = cast(u32, sizes[axis]);
    } else {
      call.require(result.shape[axis] == sizes[axis], message, ErrorCode::shape_mismatch, fix);
    }
  }
  return result;
}

void expand(const OpCall& call) {
  const View input = call.input("input");
  copy(call, input, call.output("out", expanded(call)));
}

void expand_backward(const OpCall& call) {
  const TensorType& type = call.type("input");
  const TensorType result = expanded(call);
  const ElementwiseLoop loop{result.shape, {grad_out(call, result)}, {}, unchanged};
  sum(call, loop, type.shape, call.output("grad_input", type).reshape({type.size()}));
}

}  // namespace

void add_movement(Registry& registry) {
  using Kind = Attribute::Kind;
  const Tensor matrix = floats({1, 2, 3, 4, 5, 6}, {2, 3});
  const Tensor transposed = floats({1, 4, 2, 5, 3, 6}, {3, 2});
  registry.add(with_backward(
      {.id = "transpose",
       .category = "movement",
       .summary = "Puts the axes in another order.",
       .inputs = {{"input"}},
       .outputs = {"out"},
       .attributes = {{"axes",
                       Kind::integers,
                       {},
                       "For each axis of the result, the input's. Without it, they are reversed."}},
       .fixtures = {{.inputs = {{"input", matrix}, {"grad_out", transposed}},
                     .expected = {{"out", transposed}, {"grad_input", matrix}}}},
       .emit = [](const OpCall& call) { transpose(call, false); }},
      {"input"}, [](const OpCall& call) { transpose(call, true); }));
  registry.add(with_backward(
      {.id = "slice",
       .category = "movement",
       .summary = "Python's input[start:end:step], along each of `axes`. One number serves all the axes.",
       .inputs = {{"input"}},
       .outputs = {"out"},
       .attributes =
           {{"axes", Kind::integers, 0, "The axes to cut."},
            {"start", Kind::integers, {}, "The first position. A negative one counts from the end."},
            {"end", Kind::integers, {}, "The position to stop before. A negative one counts from the end."},
            {"step", Kind::integers, 1, "The distance between positions. A negative one goes backwards."}},
       .fixtures = {{{{"input", matrix}, {"grad_out", floats({7, 8}, {1, 2})}},
                     {{"axes", {0, 1}}, {"start", {1, -1}}, {"step", {1, -2}}},
                     {{"out", floats({6, 4}, {1, 2})}, {"grad_input", floats({0, 0, 0, 8, 0, 7}, {2, 3})}}}},
       .emit = slice},
      {"input"}, slice_backward));

  std::vector<InputInfo> parts;
  for (const std::string& name : concat_inputs())
    parts.push_back({.name = name, .optional = parts.size() >= 2, .read_once = true});
  const Tensor joined = floats({1, 2, 3, 7, 4, 5, 6, 8}, {2, 4});
  const Tensor column = floats({7, 8}, {2, 1});
  registry.add(with_backward({.id = "concat",
                              .category = "movement",
                              .summary = "Joins from two to eight tensors.",
                              .inputs = parts,
                              .outputs = {"out"},
                              .attributes = {{"axis", Kind::integer, 0, "The axis to join along."}},
                              .fixtures = {{{{"lhs", matrix}, {"rhs", column}, {"grad_out", joined}},
                                            {{"axis", 1}},
                                            {{"out", joined}, {"grad_lhs", matrix}, {"grad_rhs", column}}}},
                              .emit = concat},
                             concat_inputs(), concat_backward));
  registry.add(with_backward(
      {.id = "expand",
       .category = "movement",
       .summary = "Repeats the input along its axes of size 1, and along new ones in front.",
       .inputs = {{"input"}},
       .outputs = {"out"},
       .attributes = {{"shape", Kind::integers, {}, "The result's. A -1 keeps the input's dimension."}},
       .fixtures = {{{{"input", column}, {"grad_out", matrix}},
                     {{"shape", {-1, 3}}},
                     {{"out", floats({7, 7, 7, 8, 8, 8}, {2, 3})}, {"grad_input", floats({6, 15}, {2, 1})}}}},
       .emit = expand},
      {"input"}, expand_backward));
}

}  // namespace kiln::ops
