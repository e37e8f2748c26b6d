// Rotary position embedding: each pair (a, b) of a row's features becomes (a cos - b sin, a sin + b cos).
// The backward turns the gradient the other way.

#include <algorithm>
#include <bit>

#include <fmt/core.h>

#include "ops/core/broadcast.h"
#include "ops/core/shapes.h"
#include "ops/library/library.h"
#include "ops/tiling/product.h"

namespace kiln::ops {

namespace {

/// `cos` and `sin` are [lines, pairs]. Without positions, a row's line is its own number.
struct Angles {
  View cos, sin;
  std::optional<View> positions;
};

Angles checked_angles(const OpCall& call) {
  call.expect_float("input");
  for (const char* name : {"input", "cos"}) {
    if (!call.type(name).shape.empty()) continue;
    throw Error(ErrorCode::shape_mismatch, fmt::format("`{}` is [], but needs a last axis of features", name),
                fmt::format("give `{}` at least one dimension.", name));
  }
  const TensorType& input = call.type("input");
  const TensorType& cos = call.type("cos");
  if (cos.dtype != compute_type(input.dtype)) call.expect_same_dtype("cos", "input");
  call.expect_same_dtype("sin", "cos");
  call.expect_shape("sin", cos.shape, "the shape of `cos`");
  const Expr pairs = cos.shape.back();
  call.require(pairs <= input.shape.back() / 2,
               fmt::format("`cos` is {}, which has more pairs than `input`, {}", format(cos.shape),
                           format(input.shape)),
               ErrorCode::shape_mismatch,
               "give `cos` and `sin` one element for each pair of features to turn.");

  Dims leading(input.shape.begin(), input.shape.end() - 1);
  const Expr rows = product(leading);
  if (call.has("positions")) {
    call.expect_dtype("positions", {i32, u32, i64});
    call.expect_rank("cos", 2);
    return {call.input("cos"), call.input("sin"),
            broadcast_input(call, "positions", leading, "all but the last axis of `input`").reshape({rows})};
  }
  leading.push_back(pairs);
  const auto by_row = [&](const char* name) {
    return broadcast_input(call, name, leading, "the rows of `input`, then the pairs").reshape({rows, pairs});
  };
  return {by_row("cos"), by_row("sin"), {}};
}

void rotate(const OpCall& call, const Angles& angles, const View& source, const Sink& result,
            bool backwards) {
  const Expr width = source.shape().back();
  const Expr rows = product(std::span(source.shape()).first(source.shape().size() - 1));
  const Expr pairs = angles.cos.shape().back();
  const View from = source.reshape({rows, width});
  const Sink to = result.reshape({rows, width});
  const bool interleaved = call.attributes().flag("interleaved");
  const DType type = compute_type(source.dtype());

  const std::int64_t invocations = std::min(256, call.target().max_invocations() / 128 * 128);
  const std::int64_t widest = simd_lanes(call.target());
  const auto lanes = static_cast<std::int64_t>(std::bit_ceil(
      static_cast<std::uint64_t>(std::clamp<std::int64_t>(fixed(pairs).value_or(widest), 4, widest))));
  const Grid grid = {{lanes, invocations / lanes}, {1, ceil_div(rows, invocations / lanes)}};
  call.builder().kernel("rope", grid, [&](Kernel& k) {
    const Expr row = k.global_id.y;
    const auto along = [&](const Expr& count, const Kernel::LoopBody& visit) {
      k.for_("first", 0, count, lanes, [&](const Expr& first) {
        k.if_(first + k.local_id.x < count, [&] { visit(first + k.local_id.x); });
      });
    };
    const auto turn = [&](const Expr& line) {
      along(pairs, [&](const Expr& pair) {
        const Dims first = {row, interleaved ? pair * 2 : pair};
        const Dims second = {row, interleaved ? pair * 2 + 1 : pair + pairs};
        const Expr a = k.let("a", cast(type, from.load(first)));
        const Expr b = k.let("b", cast(type, from.load(second)));
        const Expr cos = k.let("cosine", cast(type, angles.cos.load({line, pair})));
        const Expr given = cast(type, angles.sin.load({line, pair}));
        const Expr sin = k.let("sine", backwards ? -given : given);
        to.store(first, a * cos - b * sin);
        to.store(second, a * sin + b * cos);
      });
    };
    k.if_(row < rows, [&] {
      along(width - pairs * 2,
            [&](const Expr& i) { to.store({row, pairs * 2 + i}, from.load({row, pairs * 2 + i})); });
      if (!angles.positions) return turn(row);
      const DType bits = angles.positions->dtype() == i64 ? u64 : u32;
      const Expr position = k.let("position", cast(bits, angles.positions->load({row})));
      const Expr exists = position < cast(bits, angles.cos.shape().front());
      k.assert_(exists, fmt::format("{}: an element of `positions` is not a row of `cos` and `sin`",
                                    backwards ? "rope_backward" : "rope"));
      k.if_(exists, [&] { turn(k.let("line", cast(u32, position))); });
    });
  });
}

void emit_rope(OpCall& call) {
  const Angles angles = checked_angles(call);
  rotate(call, angles, call.input("input"), call.output("out", call.type("input")), false);
}

void emit_rope_backward(OpCall& call) {
  const Angles angles = checked_angles(call);
  call.expect_same_dtype("grad_out", "input");
  call.expect_shape("grad_out", call.type("input").shape, "the shape of `input`");
  rotate(call, angles, call.input("grad_out"), call.output("grad_input", call.type("input")), true);
}

// Worked out. The first token is not turned; the second's pairs are turned by a quarter and by atan(3 / 4).
TensorMap two_tokens() {
  return {{"input", floats({1, 2, 3, 4, 5, 1, 5, 2, 10, 7}, {2, 5})},
          {"cos", floats({1, 1, 0, 0.8F}, {2, 2})},
          {"sin", floats({0, 0, 1, 0.6F}, {2, 2})}};
}

Fixture halves() { return {two_tokens(), {}, {{"out", floats({1, 2, 3, 4, 5, -2, -2, 1, 11, 7}, {2, 5})}}}; }

Fixture neighbours_by_position() {
  TensorMap inputs = two_tokens();
  inputs.set("positions", Tensor::of<std::int32_t>({1, 0}));
  return {inputs, {{"interleaved", true}}, {{"out", floats({-2, 1, 0, 5, 5, 1, 5, 2, 10, 7}, {2, 5})}}};
}

Fixture rotated_back() {
  TensorMap inputs = two_tokens();
  inputs.set("grad_out", halves().expected["out"]);
  return {inputs, {}, {{"grad_input", inputs["input"]}}};
}

}  // namespace

void add_rope(Registry& registry) {
  const AttributeInfo interleaved = {
      "interleaved", Attribute::Kind::flag, false,
      "Pair i is features 2i and 2i + 1, as in GPT-J, and not i and i + pairs, as in GPT-NeoX."};
  registry.add(std::vector<OpDef>{
      {.id = "rope",
       .category = "sequences",
       .summary =
           "Turns pairs of the last axis's first 2 * pairs features, and copies the rest. `cos` and `sin` "
           "are [..., pairs], and broadcast over the other axes of `input`. With `positions`, which "
           "broadcasts in their place, they are tables [length, pairs]. They may be f32 for a half type.",
       .inputs = {{"input"}, {"cos"}, {"sin"}, {"positions", true, i32}},
       .outputs = {"out"},
       .attributes = {interleaved},
       .fixtures = {halves(), neighbours_by_position()},
       .backward = "rope_backward",
       .emit = emit_rope},
      {.id = "rope_backward",
       .category = "sequences",
       .summary = "The gradient of `rope` for its input; the angles get none.",
       .inputs = {{"input"}, {"cos"}, {"sin"}, {"positions", true, i32}, {"grad_out"}},
       .outputs = {"grad_input"},
       .attributes = {interleaved},
       .fixtures = {rotated_back()},
       .emit = emit_rope_backward}});
}

}  // namespace kiln::ops
