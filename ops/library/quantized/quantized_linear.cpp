// Ops on weights in GGUF blocks.

#include <algorithm>
#include <array>

#include <fmt/core.h>

#include "ops/core/operands.h"
#include "ops/core/shapes.h"
#include "ops/core/tuning.h"
#include "ops/library/family.h"
#include "ops/library/library.h"
#include "ops/library/quantized/linear.h"
#include "ops/tiling/matmul/matrices.h"

namespace kiln::ops {

namespace {

using namespace quantized;

void dequantize(const OpCall& call) {
  constexpr std::int64_t together = 8;
  const Blocks blocks(call, "input");
  TensorType result = {*dtype_named(call.attributes().word("dtype")), call.type("input").shape};
  result.shape.back() = blocks.width();
  const Sink out = call.output("out", result).reshape({blocks.rows(), blocks.runs(), run_size});
  const Grid grid = {{half, together}, {ceil_div(blocks.runs(), together), out.shape()[0]}};
  call.builder().kernel("blocks", grid, [&](Kernel& k) {
    const Expr &row = k.group_id.y, &i = k.local_id.x;
    const Expr run = k.let("run", k.group_id.x * together + k.local_id.y);
    k.if_(run < blocks.runs(), [&] {
      const Pair pair = blocks.pair(row, run, i);
      out.store({row, run, i}, pair.weight(0));
      out.store({row, run, half + i}, pair.weight(1));
    });
  });
}

/// A product that has been checked.
struct Checked {
  explicit Checked(const OpCall& call) : weight(call, "weight"), input(call.type("input")), result(input) {
    call.expect_dtype("input", {f32, f16, bf16});
    call.expect_rank("weight", 2);
    call.require(
        input.shape.empty() ? Expr(false) : input.shape.back() == weight.width(),
        fmt::format("`input` is {}, but `weight` is {}, which has {} weights in a row", format(input.shape),
                    format(call.type("weight").shape), weight.width().to_string()),
        ErrorCode::shape_mismatch, "give `input` one element along its last axis for each of those.");
    result.shape.back() = weight.rows();
    vectors = product(std::span(input.shape).first(input.shape.size() - 1));
  }

  Blocks weight;
  TensorType input, result;
  Expr vectors;
};

/// An ordinary matrix product, `times` times: once or never. It unpacks the weights on their way to shared
/// memory.
void multiply_as_matrices(const Linear& p, const Expr& times) {
  const Blocks& weight = p.weight;
  const View weights = {{f32, {times, weight.rows(), weight.width()}},
                        [all = weight.weights()](const Dims& at) { return all.load({at[1], at[2]}); }};
  matmul::multiply(p.call, "products", {p.input.reshape({p.vectors(), weight.width()})}, {weights, true},
                   {{f32, {times, p.vectors(), weight.rows()}},
                    [&](const Dims& at, const Expr& sum) { p.out.store({at[1], at[2]}, sum); }});
}

void linear(const OpCall& call) {
  const Checked checked(call);
  const Blocks& weight = checked.weight;
  const Expr& vectors = checked.vectors;
  Linear p = {call, weight, call.input("input").reshape({vectors, weight.runs(), run_size}),
              call.output("out", checked.result).reshape({vectors, weight.rows()})};
  if (call.attributes().flag("quantize_input")) p.quantized.emplace(call, p.input, weight.format());
  const Target& target = call.target();
  // Packing pays if it is done once, or for many vectors. A GPU reads floats' weights well as they are.
  const bool packs_for_many = !suits_matrix_units(p) && (p.quantized || !is_simt(target));
  const bool packs_for_few =
      p.quantized || (!is_simt(target) && (call.is_constant("weight") || is_invariant(target)));
  const std::int64_t max_few = is_simt(target) || !packs_for_few ? 6 : p.quantized ? 2 : 3;
  // It is 0 or 1, by arithmetic, which the builder does at once for fixed sizes.
  const Expr is_many = !packs_for_few && is_invariant(target)
                           ? cast(u32, 1)
                           : settled(call.builder(), "is_many", min(vectors / (max_few + 1), 1));
  const bool has_many = fixed(is_many) != 0, has_few = fixed(is_many) != 1;
  const auto count = [&](const char* name, const Expr& is_so) {
    return settled(call.builder(), name, is_so * vectors);
  };

  std::optional<PackedWeights> packed;
  if ((has_few && packs_for_few) || (has_many && packs_for_many)) {
    const std::int64_t lanes = packed_lanes(target);
    const Expr groups = ceil_div(weight.rows(), lanes);
    packed.emplace(call, weight, lanes,
                   settled(call.builder(), "groups", packs_for_few ? groups : is_many * groups));
  }
  if (has_many && packed && packs_for_many) {
    multiply_packed(p, *packed, count("many", is_many), false);
  } else if (has_many) {
    suits_matrix_units(p) ? multiply_on_units(p, count("many", is_many)) : multiply_as_matrices(p, is_many);
  }
  if (has_few && packed && packs_for_few) {
    multiply_packed(p, *packed, count("few", 1 - is_many), true);
  } else if (has_few) {
    multiply_along_rows(p, count("few", 1 - is_many));
  }
}

void linear_backward(const OpCall& call) {
  const Checked p(call);
  const View slopes = grad_out(call, p.result).reshape({p.vectors, p.weight.rows()});
  matmul::multiply(call, "grad_input", {slopes}, {p.weight.weights()},
                   call.output("grad_input", p.input).reshape({p.vectors, p.weight.width()}));
}

/// One block of Q4_0 and one of Q8_0, and its weights.
struct Example {
  Attributes attributes;
  Tensor bytes;
  std::vector<float> weights;
};

std::array<Example, 2> examples() {
  std::vector<std::uint8_t> q4 = {0x00, 0x38};  // 0.5
  std::vector<std::uint8_t> q8 = {0x00, 0xc0};  // -2
  std::vector<float> q4_weights;
  std::vector<float> q8_weights;
  for (int i = 0; i < run_size; ++i) {
    if (i < half) q4.push_back(static_cast<std::uint8_t>(i + 16 * (15 - i)));
    q4_weights.push_back(0.5F * static_cast<float>(i < half ? i - 8 : 23 - i));
    q8.push_back(static_cast<std::uint8_t>(8 * i - 128));
    q8_weights.push_back(-2 * static_cast<float>(8 * i - 128));
  }
  return {{{{{"format", "q4_0"}}, Tensor::of(q4, {1, 18}), q4_weights},
           {{{"format", "q8_0"}}, Tensor::of(q8, {1, 34}), q8_weights}}};
}

}  // namespace

std::string quantized::Linear::problem(const std::string& tiling) const {
  return describe(call, weight.format().name, quantized ? i8 : input.dtype(),
                  {vectors(), weight.rows(), weight.width()}) +
         tiling;
}

void add_quantized(Registry& registry) {
  using Kind = Attribute::Kind;
  const AttributeInfo format = {"format", Kind::word, "q4_0", "The GGUF type of the blocks.",
                                quantized::format_names()};
  OpDef unpacking = {
      .id = "dequantize",
      .category = "quantised",
      .summary =
          "The weights in GGUF blocks. `input` is u8 [..., bytes], with whole blocks along its last axis.",
      .inputs = {{.name = "input", .list_type = u8}},
      .outputs = {"out"},
      .attributes = {format, {"dtype", Kind::word, "f32", "The result's type.", {"f32", "f16", "bf16"}}},
      .tolerance = {},
      .emit = dequantize};
  OpDef product = {.id = "quantized_linear",
                   .category = "quantised",
                   .summary =
                       "input [..., inputs] times the transpose of a matrix in GGUF blocks, u8 [outputs, "
                       "bytes].",
                   .inputs = {{"input"}, {.name = "weight", .list_type = u8}},
                   .outputs = {"out"},
                   .attributes = {format,
                                  {"quantize_input", Kind::flag, false,
                                   "Rounds each 32 of the input to 8 bits, which is faster."}},
                   .tolerance = {.rtol = 1e-4, .atol = 1e-4},
                   .emit = linear};
  for (const auto& [attributes, bytes, weights] : examples()) {
    unpacking.fixtures.push_back({{{"input", bytes}}, attributes, {{"out", floats(weights, {1, run_size})}}});
    std::vector<float> input(run_size);
    input[1] = 3;
    input[20] = -1;
    product.fixtures.push_back(
        {{{"input", floats(input)}, {"weight", bytes}, {"grad_out", floats({1})}},
         attributes,
         {{"out", floats({3 * weights[1] - weights[20]})}, {"grad_input", floats(weights)}}});
    // The steps are of 2, so 3.2 becomes 4.
    input[1] = 3.2F;
    input[20] = -254;
    Attributes rounding = attributes;
    rounding.set("quantize_input", true);
    product.fixtures.push_back(
        {{{"input", floats(input)}, {"weight", bytes}, {"grad_out", floats({1})}},
         rounding,
         {{"out", floats({4 * weights[1] - 254 * weights[20]})}, {"grad_input", floats(weights)}}});
  }
  registry.add(unpacking);
  registry.add(with_backward(product, {"input"}, linear_backward));
}

}  // namespace kiln::ops
