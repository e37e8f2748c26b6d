// Ops that move elements to or from positions that a tensor holds.

#include <fmt/core.h>

#include "ops/core/operands.h"
#include "ops/core/shapes.h"
#include "ops/library/family.h"
#include "ops/library/library.h"
#include "ops/library/movement/last_writers.h"
#include "ops/library/movement/scatter.h"
#include "ops/tiling/elementwise.h"

namespace kiln::ops {

namespace {

/// As in PyTorch, a scalar is indexed as a list of one.
Dims listed(const Dims& shape) { return shape.empty() ? Dims{cast(u32, 1)} : shape; }

template <class Window>
Window listed(const Window& window) {
  return window.reshape(listed(window.shape()));
}

Indices indices(const OpCall& call, const std::string& op, const std::string& input, const Dims& shape) {
  expect_index(call, input);
  return {call.input(input).reshape(shape), fmt::format("{}: an element of `{}`", op, input)};
}

/// `index` must have the rank of `other`, and be no longer along any axis but `free`.
void expect_within(const OpCall& call, const std::string& other, std::optional<std::size_t> free) {
  const Dims index = listed(call.type("index").shape);
  const Dims shape = listed(call.type(other).shape);
  const std::string sides = fmt::format("`index` is {} and `{}` is {}", format(call.type("index").shape),
                                        other, format(call.type(other).shape));
  if (index.size() != shape.size())
    throw Error(ErrorCode::shape_mismatch, sides + ", but they must have one rank", "reshape `index`.");
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (axis == free || same(index[axis], shape[axis])) continue;
    call.require(index[axis] <= shape[axis],
                 fmt::format("{}, but `index` may not be the longer along axis {}", sides, axis),
                 ErrorCode::shape_mismatch, "give a smaller `index`.");
  }
}

void gather_elements(const OpCall& call, const View& from, const Indices& index, std::size_t axis,
                     const Sink& out) {
  for_each(call, out.shape(), [&](Kernel& k, const Dims& at) {
    out.store(at, from.load(replaced(at, axis, index.load(k, at, from.shape()[axis]))));
  });
}

/// out[o, j, i] = from[o, index[j], i]
void gather_slices(const OpCall& call, const View& from, const Indices& index, const Sink& out) {
  const View spread({index.view.dtype(), out.shape()},
                    [&](const Dims& at) { return index.view.load({at[1]}); });
  gather_elements(call, from, {spread, index.label}, 1, out);
}

struct Gather {
  std::size_t axis;
  TensorType result;
  Indices index;

  Gather(const OpCall& call, const std::string& op)
      : axis(axis_of(call, "input", call.attributes().integer("axis"))),
        result{call.type("input").dtype, call.type("index").shape},
        index(indices(call, op, "index", listed(result.shape))) {
    expect_within(call, "input", axis);
  }
};

void gather(const OpCall& call) {
  const Gather g(call, "gather");
  const View input = listed(call.input("input"));
  gather_elements(call, input, g.index, g.axis, listed(call.output("out", g.result)));
}

void gather_backward(const OpCall& call) {
  const Gather g(call, "gather_backward");
  scatter_elements(
      call,
      {{}, g.index, listed(grad_out(call, g.result)), listed(call.output("grad_input", call.type("input")))},
      g.axis);
}

struct Embedding {
  TensorType result;
  Indices index;
  Dims table;  ///< The weight's shape, and then the result's, as [1, rows, columns].
  Dims rows;
  std::optional<std::int64_t> padding;

  Embedding(const OpCall& call, const std::string& op)
      : result{call.type("weight").dtype, call.type("input").shape},
        index(indices(call, op, "input", {call.type("input").size()})) {
    call.expect_rank("weight", 2);
    table = around(call.type("weight").shape, 0);
    rows = replaced(table, 1, index.view.shape()[0]);
    result.shape.push_back(table[2]);
    if (!call.attributes().contains("padding_idx")) return;
    const std::int64_t given = call.attributes().integer("padding_idx");
    padding = given < 0 ? given + call.fixed_dim("weight", 0) : given;
    call.require(
        cast(u64, *padding) < cast(u64, table[1]),
        fmt::format("`padding_idx` is {}, but `weight` is {}", given, format(call.type("weight").shape)),
        ErrorCode::invalid_argument, "give the number of one of its rows.");
  }
};

void embedding(const OpCall& call) {
  const Embedding e(call, "embedding");
  const View weight = call.input("weight").reshape(e.table);
  gather_slices(call, weight, e.index, call.output("out", e.result).reshape(e.rows));
}

void embedding_backward(const OpCall& call) {
  const Embedding e(call, "embedding_backward");
  scatter_slices(call, {{},
                        e.index,
                        grad_out(call, e.result).reshape(e.rows),
                        call.output("grad_weight", call.type("weight")).reshape(e.table),
                        e.padding});
}

struct Scattering {
  TensorType type;
  std::size_t axis;
  bool in_slices;
  Indices index;
  Dims shape;  ///< Of the input, and then of `src`, as the kernels see them.
  Dims src;

  Scattering(const OpCall& call, const std::string& op)
      : type(call.type("input")),
        axis(axis_of(call, "input", call.attributes().integer("axis"))),
        in_slices(call.type("index").shape.size() == 1 && type.shape.size() > 1),
        index(indices(call, op, "index", listed(call.type("index").shape))),
        shape(in_slices ? around(type.shape, axis) : listed(type.shape)),
        src(in_slices ? replaced(shape, 1, index.view.shape()[0]) : listed(call.type("src").shape)) {
    call.expect_same_dtype("src", "input");
    if (in_slices) {
      call.expect_shape("src", replaced(type.shape, axis, src[1]),
                        "a slice of `input` for each element of `index`");
    } else {
      expect_within(call, "input", axis);
      expect_within(call, "src", {});
    }
  }
};

void scatter_add(const OpCall& call) {
  expect_number(call, "input");
  const Scattering s(call, "scatter_add");
  const Scatter scatter{call.input("input").reshape(s.shape), s.index, call.input("src").reshape(s.src),
                        call.output("out", s.type).reshape(s.shape)};
  s.in_slices ? scatter_slices(call, scatter) : scatter_elements(call, scatter, s.axis);
}

void scatter_add_backward(const OpCall& call) {
  const Scattering s(call, "scatter_add_backward");
  const View gradient = grad_out(call, s.type);
  copy(call, gradient, call.output("grad_input", s.type));
  const Sink out = call.output("grad_src", call.type("src")).reshape(s.src);
  if (s.in_slices) return gather_slices(call, gradient.reshape(s.shape), s.index, out);
  if (!same(s.src, s.index.view.shape()))
    call.expect_shape("src", call.type("index").shape, "the shape of `index`");
  gather_elements(call, gradient.reshape(s.shape), s.index, s.axis, out);
}

/// `scatter`: each position of `src` that `index` covers goes to one place of the input, or to none.
class Assignment : public Scattering {
 public:
  Assignment(const OpCall& call, const std::string& op)
      : Scattering(call, op), along(in_slices ? 1 : axis), positions(in_slices ? src : index.view.shape()) {
    if (!call.attributes().contains("ignore_index")) return;
    const std::int64_t given = call.attributes().integer("ignore_index");
    const DType dtype = index.view.dtype();
    expect_attribute(call, "ignore_index",
                     Scalar(given).cast(dtype).to_int() == given && (given >= 0 || is_signed(dtype)),
                     fmt::format("a value that `index`, which is {}, can hold", name_of(dtype)));
    ignored_ = given;
  }

  /// The element of `index` for a position.
  Dims chooser(const Dims& position) const { return in_slices ? Dims{position[1]} : position; }

  /// Visits what an element of `indices` holds, unless it is ignored.
  void follow(Kernel& k, const Indices& indices, const Dims& at, const Kernel::LoopBody& visit) const {
    const auto body = [&] { visit(indices.load(k, at, shape[along])); };
    ignored_ ? k.if_(indices.view.load(at) != *ignored_, body) : body();
  }

  LastWriters last_writers(const OpCall& call) const {
    const auto place = [&](Kernel& k, const Dims& at, const Kernel::LoopBody& visit) {
      follow(k, index, at, [&](const Expr& chosen) {
        if (in_slices) return visit(chosen);
        const Dims to = replaced(at, along, chosen);
        Expr flat = to[0];
        for (std::size_t i = 1; i < to.size(); ++i) flat = flat * shape[i] + to[i];
        visit(flat);
      });
    };
    return {call, index.view.shape(), in_slices ? 0 : along, place};
  }

  /// Visits the place of a position, unless it has none or a later position has the same.
  void if_last(Kernel& k, const LastWriters& writers, const Dims& position,
               const std::function<void(const Dims& place)>& visit) const {
    follow(k, index, chooser(position), [&](const Expr& chosen) {
      k.if_(writers.is_last(chooser(position)), [&] { visit(replaced(position, along, chosen)); });
    });
  }

  const std::size_t along;  ///< The axis, as the kernels see it.
  const Dims positions;

 private:
  std::optional<std::int64_t> ignored_;
};

/// No two lines along the axis share a place, so each invocation takes one, in order.
void assign_by_lines(const OpCall& call, const Assignment& a, const View& src, const Sink& out) {
  const View spread({a.index.view.dtype(), a.positions},
                    [&](const Dims& at) { return a.index.view.load(a.chooser(at)); });
  const Indices index{corner(a.in_slices ? spread : a.index.view, a.positions, a.along), a.index.label};
  const View from = corner(src, a.positions, a.along);
  const Sink to = corner(out, replaced(a.positions, a.along, a.shape[a.along]), a.along);
  for_each_line(call, from.shape()[0], from.shape()[2], [&](Kernel& k, const Dims& line) {
    k.for_("position", 0, from.shape()[1], [&](const Expr& position) {
      const Dims at = {line[0], position, line[1]};
      a.follow(k, index, at, [&](const Expr& chosen) { to.store(replaced(at, 1, chosen), from.load(at)); });
    });
  });
}

void scatter(const OpCall& call) {
  constexpr std::int64_t long_slice = 16;
  const Assignment a(call, "scatter");
  const View src = call.input("src").reshape(a.src);
  const Sink out = call.output_over("out", "input").reshape(a.shape);
  if (!is_simt(call.target()) && (!a.in_slices || fixed(a.shape[2]).value_or(long_slice) < long_slice))
    return assign_by_lines(call, a, src, out);
  const LastWriters writers = a.last_writers(call);
  for_each(call, a.positions, [&](Kernel& k, const Dims& at) {
    a.if_last(k, writers, at, [&](const Dims& place) { out.store(place, src.load(at)); });
  });
}

void scatter_backward(const OpCall& call) {
  const Assignment a(call, "scatter_backward");
  if (!same(a.src, a.positions)) call.expect_shape("src", call.type("index").shape, "the shape of `index`");
  const View gradient = grad_out(call, a.type).reshape(a.shape);
  const Sink grad_src = call.output("grad_src", call.type("src")).reshape(a.src);
  const Array remaining = call.builder().scratch("remaining", a.type.dtype, a.shape);
  copy(call, gradient, remaining);
  const LastWriters writers = a.last_writers(call);
  for_each(call, a.positions, [&](Kernel& k, const Dims& at) {
    const Var taken = k.var("taken", wide_type(a.type.dtype), 0);
    a.if_last(k, writers, at, [&](const Dims& place) {
      taken = widened(gradient.load(place));
      remaining.at(place) = 0;
    });
    grad_src.store(at, taken);
  });
  copy(call, remaining, call.output("grad_input", a.type).reshape(a.shape));
}

}  // namespace

void add_indexing(Registry& registry) {
  const AttributeInfo axis = {"axis", Attribute::Kind::integer, 0,
                              "The axis that `index` holds positions along."};
  const InputInfo index = {.name = "index", .list_type = i64};
  const Tensor matrix = floats({1, 2, 3, 4, 5, 6}, {3, 2});
  const Tensor square = floats({10, 20, 30, 40}, {2, 2});
  const Tensor elements = floats({2, 0, 2, 1}, {2, 2}).cast(i64);
  const Tensor rows = floats({2, 2}).cast(i64);
  registry.add(with_backward(
      {.id = "gather",
       .category = "movement",
       .summary = "For axis 0, out[i, j] = input[index[i, j], j], and likewise at any axis and rank.",
       .inputs = {{"input"}, index},
       .outputs = {"out"},
       .attributes = {axis},
       .fixtures = {{.inputs = {{"input", matrix}, {"index", elements}, {"grad_out", square}},
                     .expected = {{"out", floats({5, 2, 5, 4}, {2, 2})},
                                  {"grad_input", floats({0, 20, 0, 40, 40, 0}, {3, 2})}}}},
       .emit = gather},
      {"input"}, gather_backward));
  registry.add(with_backward(
      {.id = "embedding",
       .category = "movement",
       .summary = "The row of `weight` for each element of `input`.",
       .inputs = {{.name = "input", .list_type = i64}, {"weight"}},
       .outputs = {"out"},
       .attributes = {{"padding_idx", Attribute::Kind::integer, {}, "A row that gets no gradient."}},
       .fixtures = {{.inputs = {{"input", rows}, {"weight", matrix}, {"grad_out", square}},
                     .expected = {{"out", floats({5, 6, 5, 6}, {2, 2})},
                                  {"grad_weight", floats({0, 0, 0, 0, 40, 60}, {3, 2})}}}},
       .emit = embedding},
      {"weight"}, embedding_backward));
  registry.add(with_backward(
      {.id = "scatter_add",
       .category = "movement",
       .summary = "`input`, with src[i, j] added at [index[i, j], j] for axis 0. An `index` of rank 1 places "
                  "whole slices.",
       .inputs = {{"input"}, index, {"src"}},
       .outputs = {"out"},
       .attributes = {axis},
       .fixtures =
           {{.inputs = {{"input", matrix}, {"index", elements}, {"src", square}, {"grad_out", matrix}},
             .expected = {{"out", floats({1, 22, 3, 44, 45, 6}, {3, 2})},
                          {"grad_input", matrix},
                          {"grad_src", floats({5, 2, 5, 4}, {2, 2})}}},
            {.inputs = {{"input", matrix}, {"index", rows}, {"src", square}, {"grad_out", matrix}},
             .expected = {{"out", floats({1, 2, 3, 4, 45, 66}, {3, 2})},
                          {"grad_input", matrix},
                          {"grad_src", floats({5, 6, 5, 6}, {2, 2})}}}},
       .emit = scatter_add},
      {"input", "src"}, scatter_add_backward));
  registry.add(with_backward(
      {.id = "scatter",
       .category = "movement",
       .summary =
           "`input`, in place, with src[i, j] written at [index[i, j], j] for axis 0. An `index` of rank 1 "
           "places whole slices. Where indices repeat, the last wins.",
       .inputs = {{"input"}, index, read_once("src")},
       .outputs = {"out"},
       .attributes =
           {axis,
            {"ignore_index", Attribute::Kind::integer, {}, "An index that writes nothing, such as -1."}},
       .fixtures =
           {{.inputs = {{"input", matrix}, {"index", elements}, {"src", square}, {"grad_out", matrix}},
             .expected = {{"out", floats({1, 20, 3, 40, 30, 6}, {3, 2})},
                          {"grad_input", floats({1, 0, 3, 0, 0, 6}, {3, 2})},
                          {"grad_src", floats({0, 2, 5, 4}, {2, 2})}}},
            {.inputs = {{"input", matrix},
                        {"index", floats({1, -1}).cast(i64)},
                        {"src", square},
                        {"grad_out", matrix}},
             .attributes = {{"ignore_index", -1}},
             .expected = {{"out", floats({1, 2, 10, 20, 5, 6}, {3, 2})},
                          {"grad_input", floats({1, 2, 0, 0, 5, 6}, {3, 2})},
                          {"grad_src", floats({3, 4, 0, 0}, {2, 2})}}}},
       .emit = scatter},
      {"input", "src"}, scatter_backward));
}

}  // namespace kiln::ops
