// Sums, means and extremes over any axes.

#include <algorithm>
#include <limits>

#include <fmt/core.h>

#include "ops/core/operands.h"
#include "ops/core/shapes.h"
#include "ops/library/family.h"
#include "ops/library/library.h"
#include "ops/tiling/elementwise.h"

namespace kiln::ops {

namespace {

using Elements = const std::vector<Expr>&;

/// The shapes of one reduction of `input`.
struct Reduction {
  TensorType input;
  Dims kept;    ///< The input's, with 1 for each axis that is reduced.
  Dims result;  ///< The same, or without those axes.
  Dims reduced;

  /// No axes stand for all.
  Reduction(const OpCall& call, const std::vector<std::size_t>& axes) : input(call.type("input")) {
    for (std::size_t axis = 0; axis < input.shape.size(); ++axis) {
      const bool is_reduced = axes.empty() || std::ranges::count(axes, axis) > 0;
      if (is_reduced) reduced.push_back(input.shape[axis]);
      kept.push_back(is_reduced ? cast(u32, 1) : input.shape[axis]);
      if (!is_reduced || call.attributes().flag("keepdim")) result.push_back(kept.back());
    }
  }
  explicit Reduction(const OpCall& call)
      : Reduction(call,
                  call.attributes().contains("axes") ? axes_of(call, "input") : std::vector<std::size_t>()) {}

  Expr count() const { return product(reduced); }

  void expect_elements(const OpCall& call) const {
    call.require(count() > 0,
                 fmt::format("`input` is {}, and there is no extreme of no elements", format(input.shape)),
                 ErrorCode::empty_input, "reduce only along axes that have elements.");
  }

  View gradient(const OpCall& call) const {
    call.expect_float("input");
    return grad_out(call, {input.dtype, result}).reshape(kept);
  }
};

/// Flat totals of `type`, which go to `out`.
Sink totals(const Sink& out, DType type, const std::function<Expr(const Expr&)>& finish = std::identity()) {
  const Sink flat = out.reshape({out.type().size()});
  return {{type, flat.shape()},
          [flat, finish](const Dims& at, const Expr& total) { flat.store(at, finish(total)); }};
}

void add_up(const OpCall& call, bool is_mean) {
  if (is_mean) call.expect_float("input");
  const Reduction r(call);
  const DType type = sum_type(r.input.dtype);
  const ElementwiseLoop loop{r.input.shape, {call.input("input")}, {}, [&](Elements x) {
                               return std::vector{cast(compute_type(type), x[0])};
                             }};
  const auto finish = [&](const Expr& total) {
    return is_mean ? total / cast(total.type(), r.count()) : total;
  };
  sum(call, loop, r.kept, totals(call.output("out", {type, r.result}), compute_type(type), finish));
}

void spread(const OpCall& call, bool is_mean) {
  const Reduction r(call);
  const auto share = [&](Elements x) {
    return std::vector{is_mean ? x[0] / cast(x[0].type(), r.count()) : x[0]};
  };
  map(call, {r.input.shape, {r.gradient(call)}, {call.output("grad_input", r.input)}, share});
}

void find_extremes(const OpCall& call, const View& input, const Dims& kept, const Sink& out,
                   Reducer reducer) {
  const ElementwiseLoop loop{
      input.shape(), {input}, {}, [](Elements x) { return std::vector{widened(x[0])}; }};
  reduce(call, loop, kept, totals(out, wide_type(input.dtype())), reducer);
}

View extremes_of(const OpCall& call, const View& input, const Dims& kept, Reducer reducer) {
  const Array extremes = call.builder().scratch("extremes", wide_type(input.dtype()), kept);
  find_extremes(call, input, kept, extremes, reducer);
  return extremes;
}

void extreme(const OpCall& call, Reducer reducer) {
  const Reduction r(call);
  r.expect_elements(call);
  find_extremes(call, call.input("input"), r.kept, call.output("out", {r.input.dtype, r.result}), reducer);
}

/// The elements that tie share the gradient. A NaN ties with none, and so makes every gradient NaN.
void extreme_backward(const OpCall& call, Reducer reducer) {
  const Reduction r(call);
  r.expect_elements(call);
  const View gradient = r.gradient(call);
  const View input = call.input("input");
  if (call.has("out")) {
    call.expect_same_dtype("out", "input");
    call.expect_shape("out", r.result, "the shape of the forward's result");
  }
  const View extremes =
      call.has("out") ? call.input("out").reshape(r.kept) : extremes_of(call, input, r.kept, reducer);
  const Array ties = call.builder().scratch("ties", u32, r.kept);
  sum(call,
      {r.input.shape, {input, extremes}, {}, [](Elements x) { return std::vector{cast(u32, x[0] == x[1])}; }},
      r.kept, totals(ties, u32));
  const auto share = [](Elements x) {
    return std::vector{x[3] / cast(x[0].type(), x[2]) * cast(x[0].type(), x[0] == x[1])};
  };
  map(call, {r.input.shape, {input, extremes, ties, gradient}, {call.output("grad_input", r.input)}, share});
}

/// The least position that holds the extreme. If there is a NaN, the extreme is one.
void position_of_extreme(const OpCall& call, Reducer reducer) {
  expect_number(call, "input");
  std::vector<std::size_t> axes;
  if (call.attributes().contains("axis"))
    axes.push_back(axis_of(call, "input", call.attributes().integer("axis")));
  const Reduction r(call, axes);
  r.expect_elements(call);
  const Dims shape = axes.empty() ? around({r.input.size()}, 0) : around(r.input.shape, axes[0]);
  const Dims kept = replaced(shape, 1, 1);
  const View input = call.input("input").reshape(shape);
  const View positions({u32, {shape[1], 1}}, [](const Dims& at) { return at[0]; });
  const auto candidate = [](Elements x) {
    const Expr matches = is_float(x[0].type()) ? (x[0] == x[1]) | isnan(x[0]) : widened(x[0]) == x[1];
    return std::vector{select(matches, x[2], std::numeric_limits<std::uint32_t>::max())};
  };
  const ElementwiseLoop loop{
      shape, {input, extremes_of(call, input, kept, reducer), positions}, {}, candidate};
  reduce(call, loop, kept, totals(call.output("out", {i64, r.result}), u32), Reducer::min);
}

}  // namespace

void add_reductions(Registry& registry) {
  const AttributeInfo keepdim = {"keepdim", Attribute::Kind::flag, false,
                                 "Whether a reduced axis stays, with size 1."};
  const Tensor input = floats({1, 5, 5, -2, 0, -2}, {2, 3});
  // The fixture reduces each row, and its `grad_out` is 6 and 12.
  const auto entry = [&](const char* id, const char* summary, const std::vector<float>& out,
                         const std::vector<float>& gradient, const std::function<void(OpCall&)>& emit) {
    return OpDef{
        .id = id,
        .category = "reductions",
        .summary = summary,
        .inputs = {read_once("input")},
        .outputs = {"out"},
        .attributes = {{"axes", Attribute::Kind::integers, {}, "The axes to reduce. Without any, all."},
                       keepdim},
        .fixtures = {{{{"input", input}, {"grad_out", floats({6, 12})}},
                      {{"axes", -1}},
                      {{"out", floats(out)}, {"grad_input", floats(gradient, {2, 3})}}}},
        .emit = emit};
  };
  registry.add(
      with_backward(entry("sum", "The sum. Integers and bool are added up as i64, and u64 as itself.",
                          {11, -4}, {6, 6, 6, 12, 12, 12}, [](const OpCall& call) { add_up(call, false); }),
                    {"input"}, [](const OpCall& call) { spread(call, false); }));
  registry.add(with_backward(entry("mean", "The mean; NaN for no elements.", {3.666667, -1.333333},
                                   {2, 2, 2, 4, 4, 4}, [](const OpCall& call) { add_up(call, true); }),
                             {"input"}, [](const OpCall& call) { spread(call, true); }));
  registry.add(with_backward(
      entry("amax", "The greatest element; NaN if any is. Ties share the gradient.", {5, 0},
            {0, 3, 3, 0, 12, 0}, [](const OpCall& call) { extreme(call, Reducer::max); }),
      {"input"}, [](const OpCall& call) { extreme_backward(call, Reducer::max); }, {{"out", true}}));
  registry.add(with_backward(
      entry("amin", "The least element; NaN if any is. Ties share the gradient.", {1, -2}, {6, 0, 0, 6, 0, 6},
            [](const OpCall& call) { extreme(call, Reducer::min); }),
      {"input"}, [](const OpCall& call) { extreme_backward(call, Reducer::min); }, {{"out", true}}));

  for (const Reducer reducer : {Reducer::max, Reducer::min}) {
    const bool is_max = reducer == Reducer::max;
    registry.add(
        {.id = is_max ? "argmax" : "argmin",
         .category = "reductions",
         .summary = fmt::format("The i64 position of the first {} element, or of the first NaN.",
                                is_max ? "greatest" : "least"),
         .inputs = {{"input"}},
         .outputs = {"out"},
         .attributes = {{"axis",
                         Attribute::Kind::integer,
                         {},
                         "The axis to search along. Without it, the position is flat."},
                        keepdim},
         .fixtures = {{{{"input", input}},
                       {{"axis", 1}},
                       {{"out", (is_max ? floats({1, 1}) : floats({0, 0})).cast(i64)}}},
                      {{{"input", input}}, {}, {{"out", floats({is_max ? 1.0F : 3.0F}, {}).cast(i64)}}}},
         .emit = [reducer](const OpCall& call) { position_of_extreme(call, reducer); }});
  }
}

}  // namespace kiln::ops
