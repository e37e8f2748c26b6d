// The cross entropy of softmax(input) against a target. Each class c of a sample has a share of its loss,
//
//   share[c] = weight[c] * ((1 - smoothing) * probability[c] + smoothing / classes),
//
// and the loss is -sum(share * log_softmax(input)). A class index stands for a probability of 1 there.

#include <limits>

#include <fmt/core.h>

#include "ops/core/operands.h"
#include "ops/core/shapes.h"
#include "ops/library/family.h"
#include "ops/library/library.h"
#include "ops/library/norm/exponentials.h"

namespace kiln::ops {

namespace {

class Problem {
 public:
  explicit Problem(const OpCall& op_call)
      : call(op_call),
        type(call.type("input")),
        real(compute_type(type.dtype)),
        shape(around(type.shape, type.shape.size() > 1 ? 1 : 0)),
        samples(replaced(shape, 1, 1)),
        reduction(call.attributes().word("reduction")),
        smoothing(call.attributes().number("label_smoothing")),
        has_indices(!is_float(call.type("target").dtype)),
        losses{type.dtype, check()},
        input(call.input("input").reshape(shape)),
        target(call.input("target").reshape(has_indices ? samples : shape)) {
    if (call.has("weight")) weight_ = call.input("weight");
  }

  const OpCall& call;
  TensorType type;
  DType real;
  Dims shape;    ///< [batch, classes, the further axes]
  Dims samples;  ///< The same, with 1 for the classes.
  std::string reduction;
  double smoothing;
  bool has_indices;
  TensorType losses;  ///< Before they are reduced.
  View input;
  View target;

  /// A function of each sample's position and class index. One that is ignored or out of range has none below
  /// the number of classes.
  Line by_label(Rows& rows, DType result,
                const std::function<Expr(const Dims&, const Expr&)>& function) const {
    return rows.input({{result, samples}, [this, function](const Dims& at) {
                         const Expr given = target.load(at);
                         const Expr index = cast(u32, given);
                         const Expr counts = cast(given.type(), index) == given && !is_ignored(given);
                         return function(at,
                                         select(counts, index, std::numeric_limits<std::uint32_t>::max()));
                       }});
  }

  /// 0 for a sample that is ignored.
  Line label_weight(Rows& rows) const {
    return by_label(rows, real, [this](const Dims&, const Expr& label) {
      return select(label < shape[1], weight_ ? cast(real, weight_->load({label})) : cast(real, 1), 0);
    });
  }

  /// Whether a sample counts. An index that is out of range is a fault.
  Line counts(Rows& rows, const std::string& id) const {
    Line valid = by_label(rows, boolean, [this](const Dims&, const Expr& label) { return label < shape[1]; });
    const auto is_allowed = [this](const std::vector<Expr>& x) { return x[0] || is_ignored(x[1]); };
    rows.check(Line::map({valid, rows.input(target)}, is_allowed),
               id + ": a `target` is neither a class of `input` nor `ignore_index`");
    return valid;
  }

  /// The shares that are spread over all classes: all but a class index's own.
  std::optional<Line> spread_shares(Rows& rows) const {
    if (has_indices && smoothing == 0) return std::nullopt;
    Line shares = cast(real, smoothing) / cast(real, shape[1]);
    if (!has_indices) shares = smoothing == 0 ? rows.input(target) : fma(rows.input(target), kept(), shares);
    return weighted(rows, shares);
  }

  Line weighted(Rows& rows, const Line& x) const {
    return weight_ ? x * rows.input(weight_->reshape({shape[1], cast(u32, 1)})) : x;
  }

  Expr kept() const { return cast(real, 1 - smoothing); }

  /// What the mean divides by, for Rows that go over all samples.
  Line divisor(Rows& all) const {
    if (has_indices) return row_sum(label_weight(all));
    return cast(real, select(shape[1] == 0, 0, product(samples)));
  }

 private:
  /// Returns the shape of the losses.
  Dims check() const {
    call.expect_float("input");
    if (type.shape.empty()) {
      throw Error(ErrorCode::shape_mismatch, "`input` must have rank 1 or more, but is [], of rank 0",
                  "reshape `input` to [classes] or [batch, classes, ...].");
    }
    expect_attribute(call, "label_smoothing", smoothing >= 0 && smoothing <= 1, "from 0 to 1");
    Dims others = type.shape;
    others.erase(others.begin() + (others.size() > 1 ? 1 : 0));
    const std::string input_is = "`input`, which is " + format(type.shape);
    if (has_indices) {
      call.expect_dtype("target", {i64, i32});
      call.expect_shape("target", others, "one class for each sample of " + input_is);
    } else {
      call.expect_shape("target", type.shape, "floats are probabilities, and class indices are i64 or i32");
      call.expect_same_dtype("target", "input");
      expect_attribute(call, "ignore_index", ignore_index() < 0,
                       "negative where `target` holds probabilities");
    }
    if (call.has("weight")) {
      call.expect_same_dtype("weight", "input");
      call.expect_shape("weight", {shape[1]}, "one number for each class of " + input_is);
    }
    return others;
  }

  std::int64_t ignore_index() const { return call.attributes().integer("ignore_index"); }

  Expr is_ignored(const Expr& given) const {
    const bool fits = given.type() == i64 || ignore_index() == static_cast<std::int32_t>(ignore_index());
    return fits ? given == ignore_index() : Expr(false);
  }

  std::optional<View> weight_;
};

void store_losses(const Problem& problem, const Sink& losses) {
  Rows rows(problem.call, {problem.real, problem.shape}, {1});
  const Exponentials e(rows.input(problem.input));
  const Line log_total = log(e.total);
  Line loss = 0;
  const std::optional<Line> shares = problem.spread_shares(rows);
  if (shares) loss = row_sum(*shares) * log_total - row_sum(*shares * e.shifted);
  if (problem.has_indices) {
    const Line logit = problem.by_label(rows, problem.real, [&](const Dims& at, const Expr& label) {
      return select(label < problem.shape[1], cast(problem.real, problem.input.load({at[0], label, at[2]})),
                    0);
    });
    const Line own = (log_total - (logit - e.shift)) * problem.label_weight(rows);
    loss = select(problem.counts(rows, "cross_entropy"), shares ? fma(own, problem.kept(), loss) : own, 0);
  } else {
    loss = select(problem.shape[1] == 0, 0, loss);
  }
  rows.output(losses, loss);
  rows.emit();
}

void forward(const OpCall& call) {
  const Problem problem(call);
  if (problem.reduction == "none")
    return store_losses(problem, call.output("out", problem.losses).reshape(problem.samples));
  const Array losses = call.builder().scratch("losses", problem.real, problem.samples);
  store_losses(problem, losses);
  Rows all(call, {problem.real, problem.samples}, {0, 2});
  const Line total = row_sum(all.input(losses));
  all.output(call.output("out", {problem.type.dtype, {}}),
             problem.reduction == "mean" ? total / problem.divisor(all) : total);
  all.emit();
}

/// The gradient of each sample's loss.
View sample_gradients(const Problem& problem) {
  const OpCall& call = problem.call;
  if (problem.reduction == "none") return grad_out(call, problem.losses).reshape(problem.samples);
  call.expect_same_dtype("grad_out", "input");
  View given = scalar_input(call, "grad_out");
  if (problem.reduction == "sum") return given;
  const Array gradient = call.builder().scratch("gradient", problem.real, {});
  Rows all(call, {problem.real, problem.samples}, {0, 2});
  const Line whole = all.input(given);
  all.output(gradient, whole / problem.divisor(all));
  all.emit();
  return gradient;
}

void backward(const OpCall& call) {
  const Problem problem(call);
  Rows rows(call, {problem.real, problem.shape}, {1});
  Line dy = rows.input(sample_gradients(problem));
  const Exponentials e(rows.input(problem.input));
  const std::optional<Line> spread = problem.spread_shares(rows);
  Line shares = spread.value_or(0);
  Line all_shares = spread ? row_sum(*spread) : 0;
  if (problem.has_indices) {
    const Line index =
        rows.input({{u32, {problem.shape[1], cast(u32, 1)}}, [](const Dims& at) { return at[0]; }});
    const Line label = problem.by_label(rows, u32, [](const Dims&, const Expr& given) { return given; });
    const Line own = problem.label_weight(rows) * problem.kept();
    shares = spread ? shares + select(index == label, own, 0) : select(index == label, own, 0);
    all_shares = spread ? all_shares + own : own;
    dy = select(problem.counts(rows, "cross_entropy_backward"), dy, 0);
  }
  rows.output(call.output("grad_input", problem.type).reshape(problem.shape),
              fma(e.terms, all_shares / e.total, -shares) * dy);
  if (!problem.has_indices && !call.attributes().flag("detach_target")) {
    rows.output(call.output("grad_target", problem.type).reshape(problem.shape),
                problem.weighted(rows, (log(e.total) - e.shifted) * (dy * problem.kept())));
  }
  rows.emit();
}

}  // namespace

void add_cross_entropy(Registry& registry) {
  const auto matrix = [](const std::vector<float>& values) { return floats(values, {2, 3}); };
  const Tensor input = matrix({1, 2, 4, -3, 0, 0.5});
  registry.add(with_backward(
      {.id = "cross_entropy",
       .category = "training",
       .summary =
           "-log_softmax(input)[target] * weight[target]. `input` is [classes] or [batch, classes, ...]. "
           "`target` has a class for each sample, as i64 or i32, and one that is out of range is a fault; or "
           "it "
           "is shaped like `input` and holds probabilities. `weight` is [classes].",
       .inputs = {{"input"}, {.name = "target", .list_type = i64, .detached = true}, {"weight", true}},
       .outputs = {"out"},
       .attributes =
           {{"reduction",
             Attribute::Kind::word,
             "mean",
             "How the losses are combined. The mean divides by the weights of the target classes, or for "
             "probabilities by the number of samples; of no samples it is NaN.",
             {"none", "sum", "mean"}},
            {"ignore_index", Attribute::Kind::integer, -100, "A `target` whose samples do not count."},
            {"label_smoothing", Attribute::Kind::number, 0.0,
             "The part of each target that is spread evenly over the classes, from 0 to 1."},
            detach_target()},
       .fixtures =
           {{{{"input", input}, {"target", Tensor::of<std::int64_t>({2, 0})}, {"grad_out", floats({1}, {})}},
             {},
             {{"out", floats({2.081273}, {})},
              {"grad_input",
               matrix({0.02100503, 0.0570976, -0.07810263, -0.4907751, 0.1852876, 0.3054875})}}},
            {{{"input", floats({1, 2, 4, -3, 0, 0.5, 2, 5, -1, 1, 3, -2}, {2, 3, 2})},
              {"target", Tensor::of<std::int32_t>({2, -100, 0, 1}, {2, 2})},
              {"weight", floats({1, 0.5, 2})},
              {"grad_out", floats({2}, {})}},
             {{"label_smoothing", 0.2}},
             {{"out", floats({3.220085}, {})},
              {"grad_input", floats({0.01073703, 0, 0.9617748, 0, -0.9725118, 0, -0.3385328, 0.3169823,
                                     -0.01124572, -0.2411156, 0.3497786, -0.07586669},
                                    {2, 3, 2})}}},
            {{{"input", input}, {"target", matrix({0.2, 0.3, 0.5, 1, 0, 0})}, {"grad_out", floats({1, -2})}},
             {{"reduction", "none"}},
             {{"out", floats({1.369846, 3.992699})},
              {"grad_input", matrix({-0.1579899, -0.1858048, 0.3437947, 1.9631, -0.7411502, -1.22195})}}}},
       .emit = forward},
      {"input", "target"}, backward));
}

}  // namespace kiln::ops
