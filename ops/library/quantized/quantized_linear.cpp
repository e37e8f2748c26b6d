// Ops on weights in GGUF blocks.

#include <algorithm>
#include <array>

#include <fmt/core.h>

#include "ops/core/operands.h"
#include "ops/core/shapes.h"
#include "ops/core/tuning.h"
#include "ops/library/family.h"
#include "ops/library/library.h"
#include "ops/library/quantized/blocks.h"
#include "ops/tiling/elementwise.h"
#include "ops/tiling/matmul/matrices.h"
#include "ops/tiling/product.h"

namespace kiln::ops {

namespace {

using quantized::Blocks, quantized::half, quantized::Pair, quantized::run_size;

/// `out` is [rows, runs, 32], for as many of the rows as are wanted.
void unpack(const OpCall& call, const Blocks& blocks, const Sink& out) {
  constexpr std::int64_t together = 8;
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

void dequantize(const OpCall& call) {
  const Blocks blocks(call, "input");
  TensorType result = {*dtype_named(call.attributes().word("dtype")), call.type("input").shape};
  result.shape.back() = blocks.width();
  unpack(call, blocks, call.output("out", result).reshape({blocks.rows(), blocks.runs(), run_size}));
}

/// A product that has been checked.
struct Linear {
  explicit Linear(const OpCall& call) : weight(call, "weight"), input(call.type("input")), result(input) {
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

/// Sixteen invocations share a block.
struct Tiling {
  std::int64_t rows;  ///< A few at once hide the latency of their sums.
  std::int64_t ways;  ///< Blocks that a workgroup takes side by side.

  std::string config() const { return fmt::format("rows={},blocks={}", rows, ways); }
};

std::vector<Tiling> candidates(const Target& target) {
  if (is_simt(target)) return {{4, 4}, {2, 4}, {8, 4}, {4, 2}, {4, 8}, {2, 8}};
  return {{4, 1}, {2, 1}, {3, 1}, {6, 1}, {8, 1}};
}

/// A workgroup takes a few rows of weights against one of the first `vectors`.
void multiply_each(const OpCall& call, const Linear& p, const Sink& out, const Expr& vectors) {
  const Blocks& weight = p.weight;
  const View input = call.input("input").reshape({p.vectors, weight.runs(), run_size});
  const Dims sizes = {p.vectors, weight.rows(), weight.width()};
  const Tiling tiling = choose(call, describe(call, call.attributes().word("format"), p.input.dtype, sizes),
                               candidates(call.target()));
  const Streams streams(call.builder(), weight.rows(), tiling.rows, !is_simt(call.target()));
  call.builder().kernel("product", {{half, tiling.ways}, {vectors, streams.groups}}, [&](Kernel& k) {
    const Expr &i = k.local_id.x, &vector = k.group_id.x;
    const Dims rows = streams.lines(k, k.group_id.y);
    std::vector<Var> sums;
    while (sums.size() < rows.size()) sums.push_back(k.var("sum", f32, 0));
    const auto add_run = [&](const Expr& block, const Expr& run) {
      const auto x = [&](const Expr& at) {
        return k.let("x", widened(input.load({vector, block * weight.runs_per_block() + run, at})));
      };
      const Expr low = x(i), high = x(half + i);
      for (std::size_t row = 0; row < rows.size(); ++row) {
        const Pair pair = weight.pair(rows[row], block, run, i);
        sums[row] = pair.offset || pair.second_scale
                        ? fma(pair.weight(0), low, fma(pair.weight(1), high, sums[row]))
                        : fma(pair.scale, fma(pair.levels[0], low, pair.levels[1] * high), sums[row]);
      }
    };
    k.for_("block", k.local_id.y, weight.blocks(), tiling.ways, [&](const Expr& block) {
      if (weight.runs_per_block() == 1) return add_run(block, cast(u32, 0));
      k.for_("run", 0, weight.runs_per_block(), [&](const Expr& run) { add_run(block, run); });
    });
    const Var own = k.var("own", f32, 0);
    for (std::size_t row = 0; row < rows.size(); ++row)
      own = select(k.local_index == row, k.let("total", workgroup_sum(sums[row])), own);
    const Expr row = k.let("row", streams.line(k.group_id.y, k.local_index));
    k.if_(k.local_index < tiling.rows && row < weight.rows(), [&] { out.store({vector, row}, own); });
  });
}

/// An ordinary matrix product, `times` times: once or never. A GPU unpacks the weights on their way to shared
/// memory. A CPU packs its panels with a lane for each row, where it could not, so it unpacks them first.
void multiply_all(const OpCall& call, const Linear& p, const Sink& out, const Expr& times) {
  const Blocks& weight = p.weight;
  const Dims shape = {times, weight.rows(), weight.width()};
  View weights = {{f32, shape},
                  [all = weight.weights()](const Dims& at) { return all.load({at[1], at[2]}); }};
  if (!is_simt(call.target())) {
    const Array unpacked = call.builder().scratch("unpacked", f32, shape);
    unpack(call, weight, Sink(unpacked).reshape({times * weight.rows(), weight.runs(), run_size}));
    weights = unpacked;
  }
  matmul::multiply(call, "products", {call.input("input").reshape({p.vectors, weight.width()})},
                   {weights, true},
                   {{f32, {times, p.vectors, weight.rows()}},
                    [&](const Dims& at, const Expr& sum) { out.store({at[1], at[2]}, sum); }});
}

void linear(const OpCall& call) {
  constexpr std::int64_t few_vectors = 6, max_unpacked = 1 << 28;
  const Linear p(call);
  const Sink out = call.output("out", p.result).reshape({p.vectors, p.weight.rows()});
  // Each is 0 or 1, by arithmetic, which the builder does at once for fixed sizes.
  const Expr fits = min(max_unpacked / max(p.weight.width(), 1) / max(p.weight.rows(), 1), 1);
  const Expr is_many = min(p.vectors / (few_vectors + 1), 1);
  const Expr many = fixed(is_many) == 0 ? is_many : settled(call.builder(), "many", is_many * fits);
  if (fixed(many) != 0) multiply_all(call, p, out, many);
  if (fixed(many) != 1) multiply_each(call, p, out, settled(call.builder(), "few", (1 - many) * p.vectors));
}

void linear_backward(const OpCall& call) {
  const Linear p(call);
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
                       "bytes]. The input is not quantised.",
                   .inputs = {{"input"}, {.name = "weight", .list_type = u8}},
                   .outputs = {"out"},
                   .attributes = {format},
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
  }
  registry.add(unpacking);
  registry.add(with_backward(product, {"input"}, linear_backward));
}

}  // namespace kiln::ops
