#include <kiln/pointwise.h>

#include <algorithm>
#include <optional>

#include <fmt/core.h>

#include "ops/core/derivative.h"
#include "ops/core/naming.h"
#include "ops/core/operands.h"
#include "ops/core/shapes.h"
#include "ops/library/family.h"
#include "ops/tiling/elementwise.h"

namespace kiln {

namespace {

using Names = std::vector<std::string>;

std::string gradient_name(const std::string& operand) { return "grad_" + operand; }
std::string old_gradient_name(const std::string& operand) { return "old_grad_" + operand; }

/// The type of the forward's result.
TensorType check_operands(const OpCall& call, const Names& operands, bool takes_integers = false) {
  for (const std::string& operand : operands)
    takes_integers ? ops::expect_number(call, operand) : call.expect_float(operand);
  call.expect_same_dtype(operands.back(), operands.front());
  return {call.type(operands.front()).dtype, ops::broadcast(call, operands)};
}

/// The formula for the type of the operands, which are widened.
using Forward = std::function<Expr(const std::vector<Expr>& operands, const Attributes&)>;

void emit_forward(const OpCall& call, const Names& operands, const Forward& formula, bool takes_integers) {
  const TensorType type = check_operands(call, operands, takes_integers);
  const std::string over = call.attributes().word("in_place");
  if (over != "none") call.expect_shape(over, type.shape, "the shape of the result that is to replace it");
  ops::ElementwiseLoop loop{type.shape};
  for (const std::string& operand : operands) loop.inputs.push_back(call.input(operand));
  loop.outputs = {over == "none" ? call.output("out", type) : call.output_over("out", over)};
  loop.formula = [&](std::vector<Expr> x) {
    std::ranges::transform(x, x.begin(), ops::widened);
    return std::vector{formula(x, call.attributes())};
  };
  loop.is_long =
      ops::is_long(loop.formula(std::vector(operands.size(), cast(ops::wide_type(type.dtype), 0)))[0]);
  ops::map(call, loop);
}

/// The elements of these inputs, in the types to compute in.
std::vector<Expr> widened_each(const std::map<std::string, Expr>& elements, const Names& inputs) {
  std::vector<Expr> values;
  for (const std::string& input : inputs) values.push_back(ops::widened(elements.at(input)));
  return values;
}

/// One element of the gradient of operand number `i`, before any sum. `values` holds the operands, then
/// `grad_out`.
using Slope = std::function<Expr(std::size_t i, const std::vector<Expr>& values, const Attributes&)>;

Slope slope_of(const Names& operands, const Formula& formula,
               const std::map<std::string, Formula>& overrides) {
  return [=](std::size_t i, const std::vector<Expr>& values, const Attributes& attributes) {
    const DType type = values[i].type();
    if (const auto found = overrides.find(operands[i]); found != overrides.end())
      return cast(type, found->second(values, attributes));
    return ops::derivative(cast(type, formula(values, attributes)), values[i], values.back());
  };
}

ElementRule backward_element(const Names& operands, const Slope& slope) {
  return [=](const std::string& output, const std::map<std::string, Expr>& x, const Attributes& attributes) {
    const std::size_t i = output == gradient_name(operands[0]) ? 0 : 1;
    std::vector<Expr> values = widened_each(x, operands);
    values.push_back(ops::widened(x.at("grad_out")));
    const Expr gradient = slope(i, values, attributes);
    const auto old = x.find(old_gradient_name(operands[i]));
    return old == x.end() ? gradient : ops::widened(old->second) + gradient;
  };
}

/// One use of a pointwise op's backward.
class Backward {
 public:
  Backward(const OpCall& call, const Names& operands, const Slope& slope)
      : call_(call), operands_(operands), slope_(slope), type_(check_operands(call, operands)) {
    call.expect_same_dtype("grad_out", operands.front());
    call.expect_shape("grad_out", type_.shape, "the shape of the forward's result");
  }

  /// Gradients that need no sum ride along in the first loop, so `grad_out` is read once for each sum.
  void emit() const {
    std::vector<Gradient> plain;
    std::vector<Gradient> summed;
    for (std::size_t i = 0; i < operands_.size(); ++i) {
      if (!is_wanted(operands_[i])) continue;
      (ops::is_broadcast(call_.type(operands_[i]).shape, type_.shape) ? summed : plain).push_back(prepare(i));
    }
    if (summed.empty()) ops::map(call_, loop(plain, nullptr));
    for (const Gradient& gradient : summed) {
      ops::sum(call_, loop(plain, &gradient), gradient.sink.shape(), totals(gradient));
      plain.clear();
    }
  }

 private:
  struct Gradient {
    std::size_t operand;
    Sink sink;
    std::optional<View> old;  ///< What it is added to.
  };

  bool is_wanted(const std::string& operand) const {
    if (operands_.size() == 1) return true;
    const std::string wanted = call_.attributes().word("gradients");
    if (wanted == "both" || wanted == operand) return true;
    if (!call_.has(old_gradient_name(operand))) return false;
    throw Error(ErrorCode::invalid_argument,
                fmt::format("`{}` is given, but `gradients` is {}", old_gradient_name(operand), wanted),
                "leave it out, or ask for that gradient too.");
  }

  Gradient prepare(std::size_t i) const {
    const std::string& operand = operands_[i];
    const std::string old = old_gradient_name(operand);
    if (!call_.has(old)) return {i, call_.output(gradient_name(operand), call_.type(operand)), {}};
    call_.expect_same_dtype(old, operand);
    call_.expect_shape(old, call_.type(operand).shape, fmt::format("the shape of `{}`", operand));
    return {i, call_.output_over(gradient_name(operand), old), call_.input(old)};
  }

  Expr element(const Gradient& gradient, const std::vector<Expr>& values) const {
    return slope_(gradient.operand, values, call_.attributes());
  }

  /// A distinct value for each operand and for `grad_out`, to find which of them a gradient reads.
  std::vector<Expr> placeholders() const {
    std::vector<Expr> values(operands_.size() + 1);
    for (Expr& value : values) value = cast(compute_type(type_.dtype), 0);
    return values;
  }

  ops::ElementwiseLoop loop(const std::vector<Gradient>& stored, const Gradient* summed) const {
    std::vector<Gradient> all = stored;
    if (summed != nullptr) all.push_back({summed->operand, summed->sink, {}});
    ops::ElementwiseLoop loop{type_.shape};
    const std::vector<Expr> probes = placeholders();
    loop.is_long =
        std::ranges::any_of(all, [&](const Gradient& each) { return ops::is_long(element(each, probes)); });
    std::vector<std::size_t> read;
    for (std::size_t i = 0; i < probes.size(); ++i) {
      const auto reads = [&](const Gradient& each) {
        return ops::depends_on(element(each, probes), probes[i]);
      };
      if (std::ranges::none_of(all, reads)) continue;
      read.push_back(i);
      loop.inputs.push_back(call_.input(i < operands_.size() ? operands_[i] : "grad_out"));
    }
    for (const Gradient& gradient : stored) {
      loop.outputs.push_back(gradient.sink);
      if (gradient.old) loop.inputs.push_back(*gradient.old);
    }
    loop.formula = [this, all, read](const std::vector<Expr>& elements) {
      auto next = elements.begin();
      std::vector<Expr> values = placeholders();
      for (const std::size_t i : read) values[i] = *next++;
      std::vector<Expr> results;
      results.reserve(all.size());
      for (const Gradient& each : all)
        results.push_back(each.old ? *next++ + element(each, values) : element(each, values));
      return results;
    };
    return loop;
  }

  /// Where the sums of a gradient go. An old gradient is added before the one rounding to a half type.
  static Sink totals(const Gradient& gradient) {
    const Dims flat = {gradient.sink.type().size()};
    Sink sink = gradient.sink.reshape(flat);
    if (!gradient.old) return sink;
    const DType type = compute_type(sink.dtype());
    return {{type, flat}, [sink, type, old = gradient.old->reshape(flat)](const Dims& at, const Expr& total) {
              sink.store(at, cast(type, old.load(at)) + total);
            }};
  }

  const OpCall& call_;
  const Names& operands_;
  const Slope& slope_;
  TensorType type_;
};

AttributeInfo operand_choice(const std::string& name, const std::string& usual, Names operands,
                             const std::string& summary) {
  operands.insert(operands.begin(), usual);
  return {name, Attribute::Kind::word, usual, summary, std::move(operands)};
}

}  // namespace

Pointwise pointwise(const std::string& id, const std::string& summary, const Formula& formula) {
  if (formula.arity() > 2) {
    throw Error(ErrorCode::invalid_argument,
                fmt::format("{}: the formula takes {} operands", id, formula.arity()),
                "give a formula of one operand or two.");
  }
  OpDef op{.id = id,
           .category = "pointwise",
           .summary = summary,
           .outputs = {"out"},
           .backward = id + "_backward"};
  op.inputs =
      formula.arity() == 1 ? std::vector<InputInfo>{{"input"}} : std::vector<InputInfo>{{"lhs"}, {"rhs"}};
  return {std::move(op), formula};
}

Pointwise Pointwise::attribute(const std::string& name, double default_value,
                               const std::string& summary) const {
  return attribute({name, Attribute::Kind::number, default_value, summary});
}

Pointwise Pointwise::attribute(const AttributeInfo& info) const {
  Pointwise result = *this;
  result.forward_.attributes.push_back(info);
  return result;
}

Pointwise Pointwise::integers(const Formula& formula) const {
  if (formula.arity() != formula_.arity()) {
    throw Error(ErrorCode::invalid_argument,
                fmt::format("{}: the formula for integers must take {} operands, but takes {}", forward_.id,
                            formula_.arity(), formula.arity()),
                "take the same operands as for floats.");
  }
  Pointwise result = *this;
  result.integers_ = formula;
  return result;
}

Pointwise Pointwise::gradient(const std::string& operand, const Formula& formula) const {
  ops::naming_op(forward_, [&] {
    ops::expect_known("operand", operand, ops::names_of(forward_.inputs));
    if (formula.arity() == formula_.arity() + 1) return;
    throw Error(ErrorCode::invalid_argument,
                fmt::format("the gradient of `{}` must take {} values, but takes {}", operand,
                            formula_.arity() + 1, formula.arity()),
                "take each operand, and then `grad_out`.");
  });
  Pointwise result = *this;
  result.gradients_.insert_or_assign(operand, formula);
  return result;
}

Pointwise Pointwise::fixture(const Fixture& fixture) const {
  Pointwise result = *this;
  result.forward_.fixtures.push_back(fixture);
  return result;
}

Pointwise Pointwise::tolerance(const Tolerance& tolerance) const {
  Pointwise result = *this;
  result.forward_.tolerance = tolerance;
  return result;
}

Pointwise::operator std::vector<OpDef>() const {
  const Names operands = ops::names_of(forward_.inputs);
  OpDef forward = forward_;
  forward.attributes.push_back(
      operand_choice("in_place", "none", operands, "The operand that the result replaces."));
  const Forward formula = [floats = formula_, integers = integers_](const std::vector<Expr>& x,
                                                                    const Attributes& attributes) {
    return (integers && is_integer(x[0].type()) ? *integers : floats)(x, attributes);
  };
  forward.emit = [operands, formula, takes_integers = integers_.has_value()](const OpCall& call) {
    emit_forward(call, operands, formula, takes_integers);
  };
  forward.element = [operands, formula](const std::string&, const std::map<std::string, Expr>& x,
                                        const Attributes& attributes) {
    return formula(widened_each(x, operands), attributes);
  };

  OpDef backward{.id = forward_.backward,
                 .category = forward_.category,
                 .summary = fmt::format("The gradient{} of {}.", operands.size() > 1 ? "s" : "", forward_.id),
                 .inputs = forward_.inputs,
                 .attributes = forward_.attributes,
                 .tolerance = forward_.tolerance};
  backward.inputs.push_back({"grad_out"});
  for (const std::string& operand : operands) {
    backward.inputs.push_back({.name = old_gradient_name(operand), .optional = true});
    backward.outputs.push_back(gradient_name(operand));
  }
  if (operands.size() > 1)
    backward.attributes.push_back(operand_choice("gradients", "both", operands, "Whose gradients to give."));
  const Slope slope = slope_of(operands, formula_, gradients_);
  backward.emit = [operands, slope](const OpCall& call) { Backward(call, operands, slope).emit(); };
  backward.element = backward_element(operands, slope);

  return ops::sharing_fixtures(std::move(forward), std::move(backward));
}

Expr sigmoid(const Expr& x) {
  const Expr is_positive = x >= 0;
  const Expr small = exp(select(is_positive, -x, x));
  return select(is_positive, 1, small) / (1 + small);
}

}  // namespace kiln
