// Running sums along an axis. All tensors here are [outer, length, inner].

#include <optional>

#include "ops/core/operands.h"
#include "ops/core/shapes.h"
#include "ops/library/family.h"
#include "ops/library/library.h"
#include "ops/tiling/elementwise.h"

namespace kiln::ops {

namespace {

/// A sum that keeps its rounding errors in a second float, so that they do not grow with its length.
class Carry {
 public:
  Carry(Kernel& k, const Expr& start) : high_(k.var("carry", start)), low_(k.var("error", start.type(), 0)) {}

  void add(const Expr& term) const {
    const Expr before = high_;
    const Expr after = before + term;
    if (is_float(term.type())) {
      const Expr added = after - before;
      const Expr error = (before - (after - added)) + (term - added);
      low_ += select(isnan(error), 0, error);  // It is NaN once the sum is infinite.
    }
    high_ = after;
  }

  Expr plus(const Expr& term) const { return high_ + (low_ + term); }

 private:
  Var high_;
  Var low_;
};

/// Whether a workgroup shares one line. Otherwise each invocation has its own.
bool is_shared(const Target& target, const Dims& shape) {
  constexpr std::int64_t few_lines = 8;
  constexpr std::int64_t short_line = 32;
  return !is_invariant(target) && fixed(shape[2]).value_or(few_lines) < few_lines &&
         fixed(shape[1]).value_or(short_line) >= short_line;
}

/// Scans each part of `part_length` on from its start, which is [outer, parts, inner].
void scan_parts(const OpCall& call, const View& input, const Sink& out, const View& starts,
                const Expr& part_length) {
  const DType type = starts.dtype();
  const Expr &length = input.shape()[1], &inner = input.shape()[2], &parts = starts.shape()[1];
  const Expr jobs = product(Dims{input.shape()[0], parts});
  struct Part {
    Expr outer, first, end;
    Carry carry;
  };
  const auto open = [&](Kernel& k, const Expr& job, const Expr& column) {
    const Expr outer = k.let("outer", job / parts);
    const Expr part = k.let("part", job % parts);
    const Expr first = fixed(parts) == 1 ? cast(u32, 0) : k.let("first", part * part_length);
    const Expr end = fixed(parts) == 1 ? length : k.let("end", first + min(part_length, length - first));
    return Part{outer, first, end, Carry(k, starts.load({outer, part, column}))};
  };
  if (!is_shared(call.target(), input.shape())) {
    return for_each_line(call, jobs, inner, [&](Kernel& k, const Dims& line) {
      const Part part = open(k, line[0], line[1]);
      k.for_("i", part.first, part.end, [&](const Expr& i) {
        const Expr x = k.let("x", cast(type, input.load({part.outer, i, line[1]})));
        out.store({part.outer, i, line[1]}, part.carry.plus(x));
        part.carry.add(x);
      });
    });
  }
  const std::uint32_t lanes = is_simt(call.target()) ? 128 : 64;
  call.builder().kernel("scan", {{lanes}, {inner, jobs}}, [&](Kernel& k) {
    const Part part = open(k, k.group_id.y, k.group_id.x);
    k.for_("base", part.first, part.end, lanes, [&](const Expr& base) {
      const Expr i = k.let("i", base + k.local_index);
      const Dims at = {part.outer, i, k.group_id.x};
      const Expr x = k.let("x", select(i < part.end, cast(type, input.load(at)), 0));
      const Expr sums = k.let("sums", workgroup_scan(x));
      k.if_(i < part.end, [&] { out.store(at, part.carry.plus(sums)); });
      part.carry.add(k.let("total", workgroup_shuffle(sums, lanes - 1)));
    });
  });
}

void scan_whole(const OpCall& call, const View& input, const Sink& out) {
  const View zeros({compute_type(out.dtype()), replaced(input.shape(), 1, 1)},
                   [](const Dims&) { return Expr(0); });
  scan_parts(call, input, out, zeros, input.shape()[1]);
}

/// A GPU needs more invocations than a few long lines give, so it adds up their parts first.
void scan(const OpCall& call, const View& input, const Sink& out) {
  const Dims& shape = input.shape();
  require_headroom(call, shape);
  const std::int64_t longest = is_shared(call.target(), shape) ? 4096 : 256;
  if (!is_simt(call.target()) || is_invariant(call.target()) ||
      fixed(shape[1]).value_or(longest + 1) <= longest)
    return scan_whole(call, input, out);
  const DType type = compute_type(out.dtype());
  const Expr part_length = min(shape[1], longest);
  const Dims by_part = replaced(shape, 1, ceil_div(shape[1], longest));
  const View terms({type, {shape[0], by_part[1], part_length, shape[2]}}, [&](const Dims& at) {
    const Expr i = at[1] * part_length + at[2];
    return select(i < shape[1], cast(type, input.load({at[0], i, at[3]})), 0);
  });
  const Array totals = call.builder().scratch("totals", type, by_part);
  sum(call, {terms.shape(), {terms}, {}, unchanged}, replaced(terms.shape(), 2, 1),
      Sink(totals).reshape({product(by_part)}));
  const Array ends = call.builder().scratch("ends", type, by_part);
  scan_whole(call, totals, ends);
  const View starts({type, by_part},
                    [&](const Dims& at) { return select(at[1] > 0, ends(at[0], at[1] - 1, at[2]), 0); });
  scan_parts(call, input, out, starts, part_length);
}

Dims lines_of(const OpCall& call) {
  return around(call.type("input").shape, axis_of(call, "input", call.attributes().integer("axis")));
}

void forward(const OpCall& call) {
  const TensorType& type = call.type("input");
  const Dims shape = lines_of(call);
  const View input = call.input("input").reshape(shape);
  scan(call, input, call.output("out", {sum_type(type.dtype), type.shape}).reshape(shape));
}

/// The same sums, from the other end.
void backward(const OpCall& call) {
  const Dims shape = lines_of(call);
  const View gradient = grad_out(call, call.type("input")).reshape(shape);
  const Sink out = call.output("grad_input", call.type("input")).reshape(shape);
  const auto mirrored = [&](const Dims& at) { return replaced(at, 1, shape[1] - (at[1] + 1)); };
  scan(call, {gradient.type(), [&](const Dims& at) { return gradient.load(mirrored(at)); }},
       {out.type(), [&](const Dims& at, const Expr& value) { out.store(mirrored(at), value); }});
}

}  // namespace

void add_cumsum(Registry& registry) {
  const Tensor input = floats({1, 2, 3, 4, 5, 6}, {2, 3});
  registry.add(
      with_backward({.id = "cumsum",
                     .category = "reductions",
                     .summary = "Each element plus those before it. The result's type is that of `sum`.",
                     .inputs = {{"input"}},
                     .outputs = {"out"},
                     .attributes = {{"axis", Attribute::Kind::integer, -1, "The axis to go along."}},
                     .fixtures = {{{{"input", input}, {"grad_out", input}},
                                   {},
                                   {{"out", floats({1, 3, 6, 4, 9, 15}, {2, 3})},
                                    {"grad_input", floats({6, 5, 3, 15, 11, 6}, {2, 3})}}}},
                     .emit = forward},
                    {"input"}, backward));
}

}  // namespace kiln::ops
