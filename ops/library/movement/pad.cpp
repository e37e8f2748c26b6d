// Padding: a constant, or elements of the input, before and after it along its last axes.

#include <algorithm>

#include <fmt/core.h>

#include "ops/core/operands.h"
#include "ops/core/shapes.h"
#include "ops/library/family.h"
#include "ops/library/library.h"
#include "ops/tiling/elementwise.h"

namespace kiln::ops {

namespace {

/// One axis: `size` elements are kept, from `cut` on, and then padded.
struct Border {
  std::size_t axis;
  std::int64_t cut, before, after;
  Expr size;
};

/// The kept element that a position of the result holds.
Expr source(const Border& b, const std::string& mode, const Expr& position) {
  if (mode == "replicate") return min(max(position, b.before) - b.before, b.size - 1);
  Expr inside = position - b.before;
  if (mode == "reflect") {
    const Expr mirrored = select(position < b.before, b.before - position, inside);
    return min(mirrored, 2 * (b.size - 1) - mirrored);
  }
  if (mode == "circular")
    return select(position < b.before, inside + b.size, select(inside < b.size, inside, inside - b.size));
  return inside;
}

/// Calls `body` with each position of the result that holds the kept element `i`.
void for_each_copy(Kernel& k, const Border& b, const std::string& mode, const Expr& i,
                   const Kernel::LoopBody& body) {
  const Expr own = i + b.before;
  if (mode == "constant") return body(own);
  const Expr last = b.size - 1;
  if (mode == "replicate")
    return k.for_("copy", select(i == 0, 0, own), select(i == last, own + b.after, own) + 1, body);
  const bool reflects = mode == "reflect";
  const Expr is_before = k.let("is_before", reflects ? i >= 1 && i <= b.before : last - i < b.before);
  const Expr is_after = k.let("is_after", reflects ? i < last && last - i <= b.after : i < b.after);
  const Expr before = reflects ? b.before - i : own - b.size;
  const Expr after = reflects ? own + 2 * (last - i) : own + b.size;
  k.for_("copy", 0, 1 + cast(u32, is_before) + cast(u32, is_after), [&](const Expr& copy) {
    body(k.let("position", select(copy == 0, own, select(copy == 1 && is_before, before, after))));
  });
}

struct Padding {
  std::string mode;
  TensorType result;
  std::vector<Border> borders;

  explicit Padding(const OpCall& call) : mode(call.attributes().word("mode")), result(call.type("input")) {
    const std::vector<std::int64_t> pad = call.attributes().integers("pad");
    expect_attribute(call, "pad", pad.size() % 2 == 0 && pad.size() <= 2 * result.shape.size(),
                     fmt::format("a pair of numbers for each of the last axes of `input`, which is {}",
                                 format(result.shape)));
    constexpr std::int64_t most = 1 << 30;
    expect_attribute(call, "pad",
                     std::ranges::all_of(pad, [](std::int64_t n) { return n >= -most && n <= most; }),
                     "within 2^30 of 0");
    expect_attribute(call, "value", mode == "constant" || call.attributes().number("value") == 0,
                     "0 unless `mode` is constant");
    for (std::size_t pair = 0; pair < pad.size() / 2; ++pair) {
      if (pad[2 * pair] != 0 || pad[2 * pair + 1] != 0)
        add(call, result.shape.size() - 1 - pair, pad[2 * pair], pad[2 * pair + 1]);
    }
  }

  void add(const OpCall& call, std::size_t axis, std::int64_t before, std::int64_t after) {
    const std::int64_t zero = 0;
    const std::int64_t cut = std::max(-before, zero) + std::max(-after, zero);
    const std::int64_t widest = std::max({before, after, zero});
    const std::int64_t needed = cut + (mode == "constant"    ? 0
                                       : mode == "replicate" ? 1
                                       : mode == "reflect"   ? widest + 1
                                                             : widest);
    Expr& size = result.shape[axis];
    call.require(
        size >= needed,
        fmt::format("`input` is {}, but axis {} must have {} elements or more for {} padding of {} and {}",
                    format(call.type("input").shape), axis, needed, mode, before, after),
        ErrorCode::shape_mismatch, "pad by less.");
    const Border border{axis, std::max(-before, zero), std::max(before, zero), std::max(after, zero),
                        cut == 0 ? size : size - cut};
    size = border.size + (border.before + border.after);
    borders.insert(borders.begin(), border);
  }
};

void forward(const OpCall& call) {
  const Padding p(call);
  const View input = call.input("input");
  const Expr value = cast(input.dtype(), call.attributes().number("value"));
  const auto load = [&](Dims at) {
    Expr is_inside = cast(boolean, true);
    for (const Border& b : p.borders) {
      is_inside = is_inside && at[b.axis] >= b.before && at[b.axis] < b.size + b.before;
      at[b.axis] = source(b, p.mode, at[b.axis]) + b.cut;
    }
    return p.mode == "constant" ? select(is_inside, input.load(at), value) : input.load(at);
  };
  copy(call, {p.result, load}, call.output("out", p.result));
}

void backward(const OpCall& call) {
  const Padding p(call);
  const View gradient = grad_out(call, p.result);
  const Sink out = call.output("grad_input", call.type("input"));
  for_each(call, out.shape(), [&](Kernel& k, const Dims& at) {
    const Var total = k.var("total", compute_type(out.dtype()), 0);
    const std::function<void(std::size_t, const Dims&)> add_copies = [&](std::size_t done, const Dims& from) {
      if (done == p.borders.size()) return total += cast(total.type(), gradient.load(from));
      const Border& b = p.borders[done];
      k.if_(at[b.axis] >= b.cut && at[b.axis] < b.size + b.cut, [&] {
        for_each_copy(k, b, p.mode, at[b.axis] - b.cut,
                      [&](const Expr& position) { add_copies(done + 1, replaced(from, b.axis, position)); });
      });
    };
    add_copies(0, at);
    out.store(at, total);
  });
}

}  // namespace

void add_pad(Registry& registry) {
  const auto fixture = [](const char* mode, const std::vector<float>& out,
                          const std::vector<float>& gradient) {
    return Fixture{{{"input", floats({1, 2, 3})}, {"grad_out", floats({1, 2, 4, 8, 16, 32})}},
                   {{"pad", {2, 1}}, {"mode", mode}},
                   {{"out", floats(out)}, {"grad_input", floats(gradient)}}};
  };
  registry.add(with_backward(
      {.id = "pad",
       .category = "movement",
       .summary = "Adds elements before and after the input, along any of its axes.",
       .inputs = {{"input"}},
       .outputs = {"out"},
       .attributes =
           {{"pad",
             Attribute::Kind::integers,
             {},
             "How many go before and after, from the last axis backwards. A negative number cuts, first."},
            {"mode",
             Attribute::Kind::word,
             "constant",
             "What is added: `value`, a mirror image, the edge's element, or the other end.",
             {"constant", "reflect", "replicate", "circular"}},
            {"value", Attribute::Kind::number, 0.0, "The constant."}},
       .fixtures = {fixture("constant", {0, 0, 1, 2, 3, 0}, {4, 8, 16}),
                    fixture("reflect", {3, 2, 1, 2, 3, 2}, {4, 42, 17}),
                    fixture("replicate", {1, 1, 1, 2, 3, 3}, {7, 8, 48}),
                    fixture("circular", {2, 3, 1, 2, 3, 1}, {36, 9, 18})},
       .emit = forward},
      {"input"}, backward));
}

}  // namespace kiln::ops
