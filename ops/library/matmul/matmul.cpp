// The entries for matmul, linear and their backwards.

#include <fmt/core.h>

#include "ops/core/shapes.h"
#include "ops/library/family.h"
#include "ops/library/library.h"
#include "ops/tiling/elementwise.h"
#include "ops/tiling/matmul/matrices.h"

namespace kiln::ops {

namespace matmul {

namespace {

/// One operand of a product that has been checked.
struct Side {
  std::string name;
  Dims shape;  ///< As matrices: of rank 2 or more.
  bool transposed = false;

  const Expr& rows() const { return shape.end()[transposed ? -1 : -2]; }
  const Expr& columns() const { return shape.end()[transposed ? -2 : -1]; }
  Expr count() const { return product(std::span(shape).first(shape.size() - 2)); }
  Stack stack(const OpCall& call) const { return {call.input(name).reshape(shape), transposed}; }
};

struct Shapes {
  Side lhs, rhs;
  Dims out;           ///< As matrices.
  TensorType result;  ///< As the caller sees it, without the axes that vectors were given.
};

Side side_of(const OpCall& call, const std::string& name, bool transposed, bool is_left) {
  call.expect_float(name);
  const Dims& shape = call.type(name).shape;
  if (shape.empty()) {
    throw Error(ErrorCode::shape_mismatch, fmt::format("`{}` has rank 0, but must have at least 1", name),
                "use `mul` to multiply by a scalar.");
  }
  if (shape.size() == 1) return {name, {cast(u32, 1), shape[0]}, !is_left};
  return {name, shape, transposed};
}

Shapes shapes_of(const OpCall& call, Side lhs, Side rhs, const std::string& fix) {
  call.expect_same_dtype(rhs.name, lhs.name);
  const Dims &left = call.type(lhs.name).shape, &right = call.type(rhs.name).shape;
  call.require(
      lhs.columns() == rhs.rows(),
      fmt::format("`{}` is {} and `{}` is {}, but the axes to add up along have {} and {} elements", lhs.name,
                  format(left), rhs.name, format(right), lhs.columns().to_string(), rhs.rows().to_string()),
      ErrorCode::shape_mismatch, fix);
  Dims out = broadcast(call, {lhs.name, rhs.name}, 2);
  TensorType result = {call.type(lhs.name).dtype, out};
  if (left.size() > 1) result.shape.push_back(lhs.rows());
  if (right.size() > 1) result.shape.push_back(rhs.columns());
  // Where all of a batch shares the right side, its rows are those of one tall matrix.
  if (!lhs.transposed && fixed(rhs.count()) == 1) {
    lhs.shape = {product(Dims{lhs.count(), lhs.rows()}), lhs.columns()};
    rhs.shape.erase(rhs.shape.begin(), rhs.shape.end() - 2);
    out.clear();
  }
  out.insert(out.end(), {lhs.rows(), rhs.columns()});
  return {std::move(lhs), std::move(rhs), out, result};
}

Shapes matmul_shapes(const OpCall& call) {
  Side lhs = side_of(call, "lhs", call.attributes().flag("transpose_lhs"), true);
  Side rhs = side_of(call, "rhs", call.attributes().flag("transpose_rhs"), false);
  return shapes_of(call, std::move(lhs), std::move(rhs),
                   "give `lhs` as [..., m, k] and `rhs` as [..., k, n], or set `transpose_lhs` or "
                   "`transpose_rhs`.");
}

/// One for each output feature.
Dims bias_shape(const OpCall& call) {
  const Dims& weight = call.type("weight").shape;
  return {weight.begin(), weight.end() - 1};
}

Shapes linear_shapes(const OpCall& call) {
  Side input = side_of(call, "input", false, true);
  if (call.type("weight").shape.size() != 1) call.expect_rank("weight", 2);
  Shapes shapes = shapes_of(call, std::move(input), side_of(call, "weight", true, false),
                            "give `input` as [..., inputs] and `weight` as [outputs, inputs].");
  if (call.has("bias")) {
    call.expect_same_dtype("bias", "input");
    call.expect_shape("bias", bias_shape(call), "one element for each row of `weight`");
  }
  return shapes;
}

void forward(const OpCall& call, const Shapes& shapes) {
  Stack lhs = shapes.lhs.stack(call);
  Stack rhs = shapes.rhs.stack(call);
  lhs.is_constant = call.is_constant(shapes.lhs.name);
  rhs.is_constant = call.is_constant(shapes.rhs.name);
  const std::optional<View> bias =
      call.has("bias") ? std::optional(call.input("bias").reshape({shapes.out.back()})) : std::nullopt;
  const Sink out = call.output("out", shapes.result).reshape(shapes.out);
  if (!bias) return multiply(call, "product", lhs, rhs, out);
  const DType type = compute_type(out.dtype());
  multiply(call, "product", lhs, rhs, {{type, shapes.out}, [&](const Dims& at, const Expr& sum) {
                                         out.store(at, sum + cast(type, bias->load({at.back()})));
                                       }});
}

bool wants(const OpCall& call, const std::string& input) {
  const std::string wanted = call.attributes().word("gradients");
  return wanted == "both" || wanted == "all" || wanted == input ||
         (wanted == "parameters" && input != "input");
}

/// Returns `grad_out`, as matrices.
View backward(const OpCall& call, const Shapes& shapes) {
  call.expect_same_dtype("grad_out", shapes.lhs.name);
  call.expect_shape("grad_out", shapes.result.shape, "the shape of the product");
  const Stack grad = {call.input("grad_out").reshape(shapes.out)};
  // The gradient of a transposed operand is the transposed product.
  const auto gradient = [&](const Side& side, const Stack& first, const Stack& second) {
    const std::string name = "grad_" + side.name;
    const Sink sink = call.output(name, call.type(side.name)).reshape(side.shape);
    side.transposed ? multiply(call, name, second.flipped(), first.flipped(), sink)
                    : multiply(call, name, first, second, sink);
  };
  if (wants(call, shapes.lhs.name)) gradient(shapes.lhs, grad, shapes.rhs.stack(call).flipped());
  if (wants(call, shapes.rhs.name)) gradient(shapes.rhs, shapes.lhs.stack(call).flipped(), grad);
  return grad.tensor;
}

void linear_backward(const OpCall& call) {
  const View grad = backward(call, linear_shapes(call));
  if (!wants(call, "bias")) return;
  const Expr& outputs = grad.shape().back();
  sum(call, {grad.shape(), {grad}, {}, unchanged}, {outputs},
      call.output("grad_bias", {grad.dtype(), bias_shape(call)}).reshape({outputs}));
}

/// `fixtures` give `grad_out` beside the operands, and expect the gradients beside `out`.
std::vector<OpDef> pair_of(OpDef forward, OpDef backward, const std::vector<Fixture>& fixtures) {
  backward.id = forward.backward = forward.id + "_backward";
  backward.category = forward.category = "product";
  backward.tolerance = forward.tolerance = {.rtol = 1e-4, .atol = 1e-4};
  backward.inputs = forward.inputs;
  backward.inputs.push_back({"grad_out"});
  backward.attributes.insert(backward.attributes.begin(), forward.attributes.begin(),
                             forward.attributes.end());
  forward.fixtures = fixtures;
  return sharing_fixtures(std::move(forward), std::move(backward));
}

}  // namespace

}  // namespace matmul

void add_matmul(Registry& registry) {
  using Kind = Attribute::Kind;
  using namespace matmul;
  const Tensor wide = floats({1, 2, 3, 4, 5, 6}, {2, 3});
  const Tensor grad = floats({1, -1, 2, 0}, {2, 2});
  registry.add(pair_of(
      {.id = "matmul",
       .summary =
           "The matrix product over the last two axes; the others broadcast. An operand of rank 1 is a "
           "vector, and gives the result no axis.",
       .inputs = {{"lhs"}, {"rhs"}},
       .outputs = {"out"},
       .attributes = {{"transpose_lhs", Kind::flag, false, "Swaps the last two axes of `lhs`."},
                      {"transpose_rhs", Kind::flag, false, "Swaps the last two axes of `rhs`."}},
       .emit = [](const OpCall& call) { forward(call, matmul_shapes(call)); }},
      {.id = {},
       .summary = "The gradients of matmul, added up over the axes along which an operand is broadcast.",
       .outputs = {"grad_lhs", "grad_rhs"},
       .attributes = {{"gradients", Kind::word, "both", "Whose gradients to give.", {"both", "lhs", "rhs"}}},
       .emit = [](const OpCall& call) { backward(call, matmul_shapes(call)); }},
      {{.inputs = {{"lhs", wide}, {"rhs", floats({7, 8, 9, 10, 11, 12}, {3, 2})}, {"grad_out", grad}},
        .expected = {{"out", floats({58, 64, 139, 154}, {2, 2})},
                     {"grad_lhs", floats({-1, -1, -1, 14, 18, 22}, {2, 3})},
                     {"grad_rhs", floats({9, -1, 12, -2, 15, -3}, {3, 2})}}},
       // A vector is shared by a batch of transposed matrices.
       {.inputs = {{"lhs", floats({1, -2})},
                   {"rhs", floats({1, 2, 3, 4, 5, 6, 7, 8}, {2, 2, 2})},
                   {"grad_out", grad}},
        .attributes = {{"transpose_rhs", true}},
        .expected = {{"out", floats({-3, -5, -7, -9}, {2, 2})},
                     {"grad_lhs", floats({8, 10})},
                     {"grad_rhs", floats({1, -2, -1, 2, 2, -4, 0, 0}, {2, 2, 2})}}}}));
  registry.add(pair_of(
      {.id = "linear",
       .summary = "input [..., inputs] times the transpose of weight [outputs, inputs], plus bias [outputs].",
       .inputs = {{"input"}, {"weight"}, {.name = "bias", .optional = true}},
       .outputs = {"out"},
       .emit = [](const OpCall& call) { forward(call, linear_shapes(call)); }},
      {.id = {},
       .summary = "The gradients of linear for its input, its weights and its bias.",
       .outputs = {"grad_input", "grad_weight", "grad_bias"},
       .attributes = {{"gradients",
                       Kind::word,
                       "all",
                       "Whose gradients to give; `parameters` are the weight and the bias.",
                       {"all", "input", "weight", "bias", "parameters"}}},
       .emit = linear_backward},
      {{.inputs = {{"input", wide},
                   {"weight", floats({1, 0, -1, 2, 1, 0}, {2, 3})},
                   {"bias", floats({0.5, -1})},
                   {"grad_out", grad}},
        .expected = {{"out", floats({-1.5, 3, -1.5, 12}, {2, 2})},
                     {"grad_input", floats({-1, -1, -1, 2, 0, -2}, {2, 3})},
                     {"grad_weight", floats({9, 12, 15, -1, -2, -3}, {2, 3})},
                     {"grad_bias", floats({3, -1})}}}}));
}

}  // namespace kiln::ops
