// GGUF's Q4_0 and Q8_0. A block is 32 weights: an f16 scale, little-endian, and then
//
//   Q4_0: 16 bytes. Weight i is the low half of byte i, less 8, and weight i + 16 the high half, less 8.
//   Q8_0: 32 signed bytes.

#include <algorithm>
#include <array>

#include <fmt/core.h>

#include "ops/core/operands.h"
#include "ops/core/shapes.h"
#include "ops/core/tuning.h"
#include "ops/library/family.h"
#include "ops/library/library.h"
#include "ops/tiling/elementwise.h"
#include "ops/tiling/matmul/matrices.h"
#include "ops/tiling/product.h"

namespace kiln::ops {

namespace {

constexpr std::int64_t block_size = 32;
constexpr std::int64_t half = block_size / 2;

/// Rows of blocks, which have been checked.
class Blocks {
 public:
  Blocks(const OpCall& call, const std::string& name)
      : is_q4_(call.attributes().word("format") == "q4_0"),
        block_bytes_(2 + (is_q4_ ? half : block_size)),
        bytes_(checked(call, name)) {}

  const Expr& rows() const { return bytes_.shape()[0]; }
  const Expr& blocks() const { return bytes_.shape()[1]; }
  Expr width() const { return blocks() * block_size; }

  Expr scale(const Expr& row, const Expr& block) const {
    const Expr bits = byte(row, block, cast(u32, 0)) | byte(row, block, cast(u32, 1)) << 8;
    return cast(f32, bitcast(f16, cast(u16, bits)));
  }

  /// Weights `i` and `i + 16` of a block, before their scale.
  std::array<Expr, 2> pair(const Expr& row, const Expr& block, const Expr& i) const {
    if (!is_q4_) {
      const auto level = [&](const Expr& at) {
        return cast(f32, bitcast(i8, bytes_.load({row, block, at})));
      };
      return {level(2 + i), level(2 + half + i)};
    }
    // In the low bits of 2^23, or the next four of 2^19, a digit counts in ones: that spares a conversion.
    const Expr both = byte(row, block, 2 + i);
    return {bitcast(f32, (both & 0x0f) | 0x4b000000) - (0x1p23 + 8),
            bitcast(f32, (both & 0xf0) | 0x49000000) - (0x1p19 + 8)};
  }

  /// [rows, width]
  View weights() const {
    return {{f32, {rows(), width()}}, [*this](const Dims& at) {
              const Expr block = at[1] / block_size;
              const auto [low, high] = pair(at[0], block, at[1] % half);
              return scale(at[0], block) * select(at[1] % block_size < half, low, high);
            }};
  }

 private:
  View checked(const OpCall& call, const std::string& name) const {
    call.expect_dtype(name, {u8});
    const Dims& shape = call.type(name).shape;
    call.require(shape.empty() ? Expr(false) : shape.back() % block_bytes_ == 0,
                 fmt::format("`{}` is {}, but its last axis must be whole blocks of {} bytes", name,
                             format(shape), block_bytes_),
                 ErrorCode::shape_mismatch, "give the bytes as the GGUF file has them, and their `format`.");
    return call.input(name).reshape({product(std::span(shape).first(shape.size() - 1)),
                                     settled(call.builder(), "blocks", shape.back() / block_bytes_),
                                     block_bytes_});
  }

  Expr byte(const Expr& row, const Expr& block, const Expr& at) const {
    return cast(u32, bytes_.load({row, block, at}));
  }

  bool is_q4_;
  std::int64_t block_bytes_;
  View bytes_;
};

void dequantize(const OpCall& call) {
  const Blocks blocks(call, "input");
  TensorType result = {*dtype_named(call.attributes().word("dtype")), call.type("input").shape};
  result.shape.back() = blocks.width();
  const Sink out = call.output("out", result).reshape({blocks.rows(), blocks.blocks(), block_size});
  constexpr std::int64_t together = 8;
  const Grid grid = {{half, together}, {ceil_div(blocks.blocks(), together), blocks.rows()}};
  call.builder().kernel("blocks", grid, [&](Kernel& k) {
    const Expr &row = k.group_id.y, &i = k.local_id.x;
    const Expr block = k.let("block", k.group_id.x * together + k.local_id.y);
    k.if_(block < blocks.blocks(), [&] {
      const Expr scale = blocks.scale(row, block);
      const auto [low, high] = blocks.pair(row, block, i);
      out.store({row, block, i}, scale * low);
      out.store({row, block, half + i}, scale * high);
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

void linear(const OpCall& call) {
  const Linear p(call);
  const Blocks& weight = p.weight;
  const View input = call.input("input").reshape({p.vectors, weight.blocks(), block_size});
  const Sink out = call.output("out", p.result).reshape({p.vectors, weight.rows()});
  const Dims sizes = {p.vectors, weight.rows(), weight.width()};
  const Tiling tiling = choose(call, describe(call, call.attributes().word("format"), p.input.dtype, sizes),
                               candidates(call.target()));
  const std::int64_t rows = tiling.rows, ways = tiling.ways;
  call.builder().kernel(
      "product", {{half, ways}, {p.vectors, ceil_div(weight.rows(), rows)}}, [&](Kernel& k) {
        const Expr &vector = k.group_id.x, &i = k.local_id.x;
        const Expr first = k.let("first", k.group_id.y * rows);
        const Dims lines = lines_from(k, first, rows, weight.rows());
        std::vector<Var> sums;
        while (sums.size() < lines.size()) sums.push_back(k.var("sum", f32, 0));
        k.for_("block", k.local_id.y, weight.blocks(), ways, [&](const Expr& block) {
          const Expr x_low = k.let("x", widened(input.load({vector, block, i})));
          const Expr x_high = k.let("x", widened(input.load({vector, block, half + i})));
          for (std::size_t row = 0; row < sums.size(); ++row) {
            const auto [low, high] = weight.pair(lines[row], block, i);
            sums[row] = fma(weight.scale(lines[row], block), fma(low, x_low, high * x_high), sums[row]);
          }
        });
        const Var own = k.var("own", f32, 0);
        for (std::size_t row = 0; row < sums.size(); ++row) {
          const Expr total = k.let("total", workgroup_sum(sums[row]));
          own = select(k.local_index == row, total, own);
        }
        k.if_(k.local_index < rows && first + k.local_index < weight.rows(),
              [&] { out.store({vector, first + k.local_index}, own); });
      });
}

void linear_backward(const OpCall& call) {
  const Linear p(call);
  const View slopes = grad_out(call, p.result).reshape({p.vectors, p.weight.rows()});
  matmul::multiply(call, "grad_input", {slopes}, {p.weight.weights()},
                   call.output("grad_input", p.input).reshape({p.vectors, p.weight.width()}));
}

/// One block of each format, and its weights.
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
  for (int i = 0; i < block_size; ++i) {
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
  const AttributeInfo format = {
      "format", Kind::word, "q4_0", "The GGUF type of the blocks.", {"q4_0", "q8_0"}};
  OpDef unpack = {
      .id = "dequantize",
      .category = "quantised",
      .summary =
          "The weights in GGUF blocks. `input` is u8 [..., bytes], and each block of its last axis gives 32.",
      .inputs = {{.name = "input", .list_type = u8}},
      .outputs = {"out"},
      .attributes = {format, {"dtype", Kind::word, "f32", "The result's type.", {"f32", "f16", "bf16"}}},
      .tolerance = {},
      .emit = dequantize};
  OpDef product = {.id = "quantized_linear",
                   .category = "quantised",
                   .summary =
                       "input [..., inputs] times the transpose of a matrix in GGUF blocks, u8 [outputs, "
                       "bytes]. The input is not quantised. It is tiled for a few vectors: for many, "
                       "`dequantize` and `linear` are faster.",
                   .inputs = {{"input"}, {.name = "weight", .list_type = u8}},
                   .outputs = {"out"},
                   .attributes = {format},
                   .tolerance = {.rtol = 1e-4, .atol = 1e-4},
                   .emit = linear};
  for (const auto& [attributes, bytes, weights] : examples()) {
    unpack.fixtures.push_back({{{"input", bytes}}, attributes, {{"out", floats(weights, {1, block_size})}}});
    std::vector<float> input(block_size);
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
