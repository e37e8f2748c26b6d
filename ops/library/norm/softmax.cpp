// softmax, log_softmax and logsumexp.

#include <limits>
#include <numeric>
#include <optional>

#include "ops/core/operands.h"
#include "ops/library/family.h"
#include "ops/library/library.h"
#include "ops/library/norm/exponentials.h"

namespace kiln::ops {

namespace {

Rows rows_along_axis(const OpCall& call) {
  call.expect_float("input");
  const TensorType& type = call.type("input");
  const std::size_t axis = axis_of(call, "input", call.attributes().integer("axis"));
  return {call, type, type.shape.empty() ? std::vector<std::size_t>{} : std::vector{axis}};
}

/// The forward's `out`, unless it was rounded to 16 bits: the gradient cancels, and would magnify that error.
std::optional<Line> saved_result(const OpCall& call, Rows& rows) {
  if (!call.has("out")) return {};
  call.expect_same_dtype("out", "input");
  call.expect_shape("out", call.type("input").shape, "the shape of `input`");
  if (call.type("out").dtype != rows.type()) return {};
  return rows.input(call.input("out"));
}

void softmax(const OpCall& call) {
  Rows rows = rows_along_axis(call);
  const Exponentials e(rows.input(call.input("input")));
  rows.output(call.output("out", call.type("input")), e.probability());
  rows.emit();
}

void softmax_backward(const OpCall& call) {
  Rows rows = rows_along_axis(call);
  const Line dy = rows.input(grad_out(call, call.type("input")));
  const auto gradient = [&] {
    if (const std::optional<Line> y = saved_result(call, rows)) return *y * (dy - row_sum(dy * *y));
    const Exponentials e(rows.input(call.input("input")));
    return e.probability() * (dy - row_sum(dy * e.terms) / e.total);
  };
  rows.output(call.output("grad_input", call.type("input")), gradient());
  rows.emit();
}

void log_softmax(const OpCall& call) {
  Rows rows = rows_along_axis(call);
  const Exponentials e(rows.input(call.input("input")));
  rows.output(call.output("out", call.type("input")), e.shifted - log(e.total));
  rows.emit();
}

void log_softmax_backward(const OpCall& call) {
  Rows rows = rows_along_axis(call);
  const Line dy = rows.input(grad_out(call, call.type("input")));
  const std::optional<Line> saved = saved_result(call, rows);
  const Line probability = saved ? exp(*saved) : Exponentials(rows.input(call.input("input"))).probability();
  rows.output(call.output("grad_input", call.type("input")), fma(probability, -row_sum(dy), dy));
  rows.emit();
}

/// What logsumexp and its backward have in common.
struct LogSumExp {
  std::vector<std::size_t> axes;
  Rows rows;
  Exponentials e;
  TensorType result;

  explicit LogSumExp(const OpCall& call)
      : axes(chosen_axes(call)),
        rows(call, call.type("input"), axes),
        e(finitely_shifted(rows.input(call.input("input")), rows.type())),
        result{call.type("input").dtype} {
    for (std::size_t axis = 0; axis < rows.per_row().size(); ++axis) {
      if (call.attributes().flag("keepdim") || std::ranges::count(axes, axis) == 0)
        result.shape.push_back(rows.per_row()[axis]);
    }
  }

 private:
  static std::vector<std::size_t> chosen_axes(const OpCall& call) {
    call.expect_float("input");
    std::vector<std::size_t> given;
    if (call.attributes().contains("axes")) given = axes_of(call, "input");
    std::vector<std::size_t> all(call.type("input").shape.size());
    std::iota(all.begin(), all.end(), 0);
    return given.empty() || all.empty() ? all : given;
  }

  /// Taking an infinite maximum from itself would give NaN, where the result is that infinity.
  static Exponentials finitely_shifted(const Line& x, DType type) {
    const double most = type == f64 ? std::numeric_limits<double>::max() : std::numeric_limits<float>::max();
    return {x, Line::map({row_max(x)},
                         [most](const std::vector<Expr>& top) { return clamp(top[0], -most, most); })};
  }
};

void logsumexp(const OpCall& call) {
  LogSumExp op(call);
  op.rows.output(call.output("out", op.result).reshape(op.rows.per_row()), log(op.e.total) + op.e.shift);
  op.rows.emit();
}

void logsumexp_backward(const OpCall& call) {
  LogSumExp op(call);
  const Line dy = op.rows.input(grad_out(call, op.result).reshape(op.rows.per_row()));
  op.rows.output(call.output("grad_input", call.type("input")), op.e.terms * (dy / op.e.total));
  op.rows.emit();
}

}  // namespace

void add_softmax(Registry& registry) {
  constexpr float inf = std::numeric_limits<float>::infinity();
  constexpr float nan = std::numeric_limits<float>::quiet_NaN();
  const auto matrix = [](const std::vector<float>& values) { return floats(values, {2, 3}); };
  const Tensor input = matrix({1, 2, 3, 0, -inf, 0.5});
  const Tensor grad_out = matrix({1, 0, -2, 0.5, 3, 1});
  const TensorMap inputs = {{"input", input}, {"grad_out", grad_out}};
  const AttributeInfo axis = {"axis", Attribute::Kind::integer, -1,
                              "The axis along which the probabilities add up to 1."};
  const auto add = [&](OpDef forward, const std::function<void(OpCall&)>& backward) {
    Fixture saved = forward.fixtures[0];
    saved.inputs.set("out", saved.expected["out"]);
    forward.fixtures.push_back(saved);
    std::vector<OpDef> family = with_backward(std::move(forward), {"input"}, backward, {{"out", true}});
    family[0].fixtures.pop_back();
    family[1].summary +=
        " Given the forward's `out` in f32 or f64, it reads that in place of `input`, and is faster.";
    registry.add(family);
  };

  add({.id = "softmax",
       .category = "normalisation",
       .summary =
           "exp(input) / sum(exp(input)) along an axis. An element of -inf gives 0; a row that is all -inf, "
           "or holds +inf or NaN, gives NaN throughout.",
       .inputs = {{"input"}},
       .outputs = {"out"},
       .attributes = {axis},
       .fixtures = {{inputs,
                     {},
                     {{"out", matrix({0.09003057, 0.2447285, 0.665241, 0.3775407, 0, 0.6224593})},
                      {"grad_input", matrix({0.2017091, 0.3035738, -0.5052829, -0.1175019, 0, 0.1175019})}}},
                    {inputs,
                     {{"axis", 0}},
                     {{"out", matrix({0.7310586, 1, 0.9241418, 0.2689414, 0, 0.07585818})},
                      {"grad_input", matrix({0.09830597, 0, -0.2103111, -0.09830597, 0, 0.2103111})}}},
                    {{{"input", floats({-20000, -20001, -inf, -inf}, {2, 2})}},
                     {},
                     {{"out", floats({0.7310586, 0.26894143, nan, nan}, {2, 2})}}}},
       .emit = softmax},
      softmax_backward);
  add({.id = "log_softmax",
       .category = "normalisation",
       .summary =
           "input - log(sum(exp(input))) along an axis. An element of -inf stays so; a row that is all "
           "-inf, or holds +inf or NaN, gives NaN throughout.",
       .inputs = {{"input"}},
       .outputs = {"out"},
       .attributes = {axis},
       .fixtures = {{inputs,
                     {},
                     {{"out", matrix({-2.407606, -1.407606, -0.407606, -0.974077, -inf, -0.474077})},
                      {"grad_input", matrix({1.090031, 0.2447285, -1.334759, -1.198933, 3, -1.801067})}}},
                    {inputs,
                     {{"axis", 0}},
                     {{"out", matrix({-0.3132617, 0, -0.07888973, -1.313262, -inf, -2.57889})},
                      {"grad_input", matrix({-0.09658787, -3, -1.075858, 0.09658787, 3, 1.075858})}}}},
       .emit = log_softmax},
      log_softmax_backward);

  registry.add(with_backward(
      {.id = "logsumexp",
       .category = "reductions",
       .summary = "log(sum(exp(input))), without overflow. It is -inf for no elements, or if all are -inf.",
       .inputs = {{"input"}},
       .outputs = {"out"},
       .attributes =
           {{"axes", Attribute::Kind::integers, {}, "The axes to reduce; by default, or if empty, all."},
            {"keepdim", Attribute::Kind::flag, false, "Whether they stay, with a size of 1."}},
       .fixtures = {{{{"input", input}, {"grad_out", floats({1, -2})}},
                     {{"axes", 1}},
                     {{"out", floats({3.407606, 0.974077})},
                      {"grad_input", matrix({0.09003057, 0.2447285, 0.665241, -0.7550813, 0, -1.244919})}}},
                    {{{"input", input}, {"grad_out", floats({2}, {1, 1})}},
                     {{"keepdim", true}},
                     {{"out", floats({3.491696}, {1, 1})},
                      {"grad_input", matrix({0.165539, 0.4499815, 1.223177, 0.06089838, 0, 0.1004045})}}},
                    {{{"input", matrix({-inf, inf, 1000, -inf, 1, 1000})}},
                     {{"axes", 0}},
                     {{"out", floats({-inf, inf, 1000.6931})}}}},
       .emit = logsumexp},
      {"input"}, logsumexp_backward));
}

}  // namespace kiln::ops
