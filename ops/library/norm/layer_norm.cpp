// layer_norm and rms_norm, which normalise over the last axes.

#include <limits>
#include <numeric>

#include <fmt/core.h>

#include "ops/core/operands.h"
#include "ops/core/shapes.h"
#include "ops/library/family.h"
#include "ops/library/library.h"
#include "ops/library/norm/moments.h"

namespace kiln::ops {

namespace {

/// The axes from `axis` on. By default they are as many as the first of `parameters` that is given has.
std::vector<std::size_t> last_axes(const OpCall& call, const std::vector<std::string>& parameters) {
  call.expect_float("input");
  const Dims& shape = call.type("input").shape;
  if (shape.empty()) {
    throw Error(ErrorCode::shape_mismatch, "`input` must have rank 1 or more, but is [], of rank 0",
                "give `input` an axis to normalise over.");
  }
  std::size_t count = 1;
  const auto given =
      std::ranges::find_if(parameters, [&](const std::string& name) { return call.has(name); });
  if (call.attributes().contains("axis")) {
    count = shape.size() - axis_of(call, "input", call.attributes().integer("axis"));
  } else if (given != parameters.end()) {
    count = std::clamp<std::size_t>(call.type(*given).shape.size(), 1, shape.size());
  }
  std::vector<std::size_t> axes(count);
  std::iota(axes.begin(), axes.end(), shape.size() - count);
  return axes;
}

/// What the two ops and their backwards have in common.
struct Layer {
  TensorType type;
  std::vector<std::size_t> axes;
  Dims row;
  Rows rows;
  Parameters parameters;
  Line x;

  Layer(const OpCall& call, const std::vector<std::string>& names)
      : type(call.type("input")),
        axes(last_axes(call, names)),
        row(type.shape.end() - std::ssize(axes), type.shape.end()),
        rows(call, type, axes),
        parameters(call, row, "the normalised axes of `input`, which is " + format(type.shape), row),
        x(rows.input(call.input("input"))) {}
};

void layer_norm(const OpCall& call) {
  Layer layer(call, {"weight", "bias"});
  const Moments moments(layer.rows, layer.x, epsilon(call));
  layer.rows.output(call.output("out", layer.type), layer.parameters.affine(layer.rows, moments.normalized));
  layer.rows.emit();
}

void layer_norm_backward(const OpCall& call) {
  Layer layer(call, {"weight", "bias"});
  Rows& rows = layer.rows;
  const Line dy = rows.input(grad_out(call, layer.type));
  const Moments moments(rows, layer.x, epsilon(call));
  const MomentsGradient gradient(rows, moments, layer.parameters.weighted(rows, dy));
  rows.output(call.output("grad_input", layer.type), gradient.unscaled * moments.rstd);
  if (call.has("weight"))
    rows.total(layer.parameters.output("grad_weight", "weight"), dy * moments.normalized);
  if (call.has("bias")) rows.total(layer.parameters.output("grad_bias", "bias"), dy);
  rows.emit();
}

/// 1 / sqrt(mean(x^2) + eps)
Line inverse_rms(const OpCall& call, const Layer& layer) {
  const DType type = layer.rows.type();
  const double least =
      type == f64 ? std::numeric_limits<double>::epsilon() : std::numeric_limits<float>::epsilon();
  const Expr eps = call.attributes().contains("eps") ? epsilon(call) : cast(type, least);
  return rsqrt(row_sum(layer.x * layer.x) / layer.rows.count() + eps);
}

void rms_norm(const OpCall& call) {
  Layer layer(call, {"weight"});
  const Line normalized = layer.x * inverse_rms(call, layer);
  layer.rows.output(call.output("out", layer.type), layer.parameters.weighted(layer.rows, normalized));
  layer.rows.emit();
}

void rms_norm_backward(const OpCall& call) {
  Layer layer(call, {"weight"});
  Rows& rows = layer.rows;
  const Line dy = rows.input(grad_out(call, layer.type));
  const Line scale = inverse_rms(call, layer);
  const Line normalized = layer.x * scale;
  const Line gradient = layer.parameters.weighted(rows, dy);
  const Line projection = row_sum(gradient * layer.x) * scale / rows.count();
  rows.output(call.output("grad_input", layer.type), fma(normalized, -projection, gradient) * scale);
  if (call.has("weight")) rows.total(layer.parameters.output("grad_weight", "weight"), dy * normalized);
  rows.emit();
}

}  // namespace

void add_layer_norms(Registry& registry) {
  const auto matrix = [](const std::vector<float>& values) { return floats(values, {2, 3}); };
  const Tensor input = matrix({1, 2, 4, -3, 0, 0.5});
  const Tensor weight = floats({1, 0.5, -2});
  const Tensor grad_out = matrix({1, 0, -2, 0.5, 3, 1});
  const AttributeInfo axis = {"axis",
                              Attribute::Kind::integer,
                              {},
                              "The first of the last axes, which are normalised together. By default they "
                              "are as many as `weight` has, or one."};
  registry.add(with_backward(
      {.id = "layer_norm",
       .category = "normalisation",
       .summary =
           "(input - mean) / sqrt(variance + eps) * weight + bias, over the last axes. `weight` and `bias` "
           "have the shape of those axes, and may be f32 beside a half `input`.",
       .inputs = {{"input"}, {"weight", true}, {"bias", true}},
       .outputs = {"out"},
       .attributes = {eps_attribute(), axis},
       .fixtures =
           {{{{"input", input}, {"weight", weight}, {"bias", floats({0, 1, 2})}, {"grad_out", grad_out}},
             {},
             {{"out", matrix({-1.069042, 0.8663698, -0.6726038, -1.401823, 1.269581, 0.2746792})},
              {"grad_input", matrix({0.6872331, -1.030863, 0.3436303, -0.1655084, 1.158572, -0.9930638})},
              {"grad_weight", floats({-1.769953, 1.617488, -1.809943})},
              {"grad_bias", floats({1.5, 3, -1})}}},
            {{{"input", input}, {"grad_out", grad_out}},
             {{"axis", 0}, {"eps", 0.5}},
             {{"out", matrix({0.1120371, 0.5601853, 1.456482, -1.680556, -0.3361112, -0.1120371})},
              {"grad_input",
               matrix({0.2265742, -0.06219072, -0.6397206, -0.6350329, 0.9634874, 0.1468826})}}},
            {{{"input", floats({10000, 10001, 10002, 10003})}},
             {},
             {{"out", floats({-1.3416355, -0.4472118, 0.4472118, 1.3416355})}}}},
       .emit = layer_norm},
      {"input", "weight", "bias"}, layer_norm_backward));
  registry.add(with_backward(
      {.id = "rms_norm",
       .category = "normalisation",
       .summary =
           "input / sqrt(mean(input^2) + eps) * weight, over the last axes. `weight` has the shape of those "
           "axes, and may be f32 beside a half `input`.",
       .inputs = {{"input"}, {"weight", true}},
       .outputs = {"out"},
       .attributes = {{"eps",
                       Attribute::Kind::number,
                       {},
                       "Added to the mean square; by default 2^-23, or 2^-52 in f64."},
                      axis},
       .fixtures = {{{{"input", input}, {"weight", weight}, {"grad_out", grad_out}},
                     {},
                     {{"out", matrix({0.3779645, 0.3779645, -3.023716, -1.708484, 0, -0.5694948})},
                      {"grad_input",
                       matrix({0.07199323, -0.6119425, 0.2879729, -0.1770051, 0.8542422, -1.062031})},
                      {"grad_weight", floats({-0.4762777, 0, -2.738968})}}},
                    {{{"input", floats({3, -3})}}, {{"eps", 7}}, {{"out", floats({0.75, -0.75})}}}},
       .emit = rms_norm},
      {"input", "weight"}, rms_norm_backward));
}

}  // namespace kiln::ops
