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

void dequantize(const OpCall& call) {
  const Blocks blocks(call, "input");
  TensorType result = {*dtype_named(call.attributes().word("dtype")), call.type("input").shape};
  result.shape.back() = blocks.width();
  const Sink out = call.output("out", result).reshape({blocks.rows(), blocks.runs(), run_size});
  constexpr std::int64_t together = 8;
  const Grid grid = {{half, together}, {ceil_div(blocks.runs(), together), blocks.rows()}};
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

/// A workgroup takes so many rows of weights against so many vectors. It unpacks each weight once for all of
/// those.
void add_tiles(const OpCall& call, const Linear& p, const View& input, const Sink& out, const Tiling& tiling,
               std::int64_t vectors, const Expr& first_vector, const Expr& tiles) {
  const Blocks& weight = p.weight;
  const std::int64_t rows = tiling.rows;
  call.builder().kernel(
      vectors == 1 ? "product" : "tiles", {{half, tiling.ways}, {tiles, ceil_div(weight.rows(), rows)}},
      [&](Kernel& k) {
        const Expr& i = k.local_id.x;
        const Expr first = k.let("first", k.group_id.y * rows),
                   vector = k.let("vector", first_vector + k.group_id.x * vectors);
        const Dims lines = lines_from(k, first, rows, weight.rows());
        std::vector<Var> sums;
        while (std::ssize(sums) < rows * vectors) sums.push_back(k.var("sum", f32, 0));
        const auto add_run = [&](const Expr& block, const Expr& run) {
          const auto x = [&](std::int64_t v, std::int64_t side) {
            return k.let(
                "x",
                widened(input.load({vector + v, block * weight.runs_per_block() + run, side * half + i})));
          };
          std::vector<Pair> pairs;
          for (const Expr& line : lines) pairs.push_back(weight.pair(line, block, run, i));
          if (vectors == 1 && !pairs[0].offset && !pairs[0].second_scale) {
            const Expr low = x(0, 0), high = x(0, 1);
            for (std::int64_t row = 0; row < rows; ++row)
              sums[row] = fma(pairs[row].scale, fma(pairs[row].levels[0], low, pairs[row].levels[1] * high),
                              sums[row]);
            return;
          }
          for (const std::int64_t side : {0, 1}) {
            Dims weights;
            for (const Pair& pair : pairs) weights.push_back(k.let("weight", pair.weight(side)));
            for (std::int64_t v = 0; v < vectors; ++v) {
              const Expr element = x(v, side);
              for (std::int64_t row = 0; row < rows; ++row)
                sums[v * rows + row] = fma(weights[row], element, sums[v * rows + row]);
            }
          }
        };
        k.for_("block", k.local_id.y, weight.blocks(), tiling.ways, [&](const Expr& block) {
          if (weight.runs_per_block() == 1) return add_run(block, cast(u32, 0));
          k.for_("run", 0, weight.runs_per_block(), [&](const Expr& run) { add_run(block, run); });
        });
        for (std::int64_t v = 0; v < vectors; ++v) {
          const Var own = k.var("own", f32, 0);
          for (std::int64_t row = 0; row < rows; ++row)
            own = select(k.local_index == row, k.let("total", workgroup_sum(sums[v * rows + row])), own);
          k.if_(k.local_index < rows && first + k.local_index < weight.rows(),
                [&] { out.store({vector + v, first + k.local_index}, own); });
        }
      });
}

/// Whole tiles of vectors come first, and what is left goes one vector at a time.
void linear(const OpCall& call) {
  const Linear p(call);
  const View input = call.input("input").reshape({p.vectors, p.weight.runs(), run_size});
  const Sink out = call.output("out", p.result).reshape({p.vectors, p.weight.rows()});
  const Dims sizes = {p.vectors, p.weight.rows(), p.weight.width()};
  const Tiling tiling = choose(call, describe(call, call.attributes().word("format"), p.input.dtype, sizes),
                               candidates(call.target()));
  // A CPU's sums must leave registers for the weights.
  const std::int64_t sums =
      is_simt(call.target()) ? 16
                             : call.target().vector_registers() * call.target().vector_lanes() / half * 3 / 4;
  const Tiling wide = {sums >= 16 ? 4 : 2, tiling.ways};
  const std::int64_t vectors = std::max<std::int64_t>(2, sums / wide.rows);
  const Expr tiles = settled(call.builder(), "tiles", p.vectors / vectors);
  if (fixed(tiles) != 0) add_tiles(call, p, input, out, wide, vectors, cast(u32, 0), tiles);
  if (fixed(p.vectors % vectors) != 0 || fixed(tiles) == 0)
    add_tiles(call, p, input, out, tiling, 1, tiles * vectors, p.vectors % vectors);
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
  OpDef unpack = {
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
    unpack.fixtures.push_back({{{"input", bytes}}, attributes, {{"out", floats(weights, {1, run_size})}}});
    std::vector<float> input(run_size);
    input[1] = 3;
    input[20] = -1;
    product.fixtures.push_back(
        {{{"input", floats(input)}, {"weight", bytes}, {"grad_out", floats({1})}},
         attributes,
         {{"out", floats({3 * weights[1] - weights[20]})}, {"grad_input", floats(weights)}}});
  }
  registry.add(unpack);
  registry.add(with_backward(product, {"input"}, linear_backward));
}

}  // namespace kiln::ops
