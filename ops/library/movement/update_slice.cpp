// Writing part of a tensor in place, at a position that another tensor holds: how a cache grows.

#include <fmt/core.h>

#include "ops/core/operands.h"
#include "ops/core/shapes.h"
#include "ops/library/family.h"
#include "ops/library/library.h"
#include "ops/tiling/elementwise.h"

namespace kiln::ops {

namespace {

class Part {
 public:
  explicit Part(const OpCall& call) : axis(checked_axis(call)), start_(starts(call, axis)) {
    length_ = call.type("src").shape[axis];
    size_ = call.type("input").shape[axis];
    call.require(length_ <= size_,
                 fmt::format("`src` is {} and `input` is {}, but `src` may not be the longer along axis {}",
                             format(call.type("src").shape), format(call.type("input").shape), axis),
                 ErrorCode::shape_mismatch, "give a shorter `src`.");
  }

  /// The part's first position along the axis. One from which it does not fit is a fault.
  Expr first(Kernel& k, const Dims& at) const {
    const Expr start = k.let("start", start_.load({min(at[0], start_.shape()[0] - 1)}));
    const DType type = size_of(start.type()) == 8 ? u64 : u32;
    const Expr is_natural = is_signed(start.type()) ? start >= 0 : Expr(true);
    k.assert_(is_natural && cast(type, start) <= cast(type, size_ - length_),
              "update_slice: `start` is negative, or leaves no room for `src`");
    return k.let("first", cast(u32, start));
  }

  const std::size_t axis;

 private:
  static std::size_t checked_axis(const OpCall& call) {
    const Dims& shape = call.type("input").shape;
    if (shape.empty()) call.expect_rank("input", 1);
    const std::size_t axis = axis_of(call, "input", call.attributes().integer("axis"));
    call.expect_same_dtype("src", "input");
    call.expect_rank("src", shape.size());
    call.expect_shape("src", replaced(shape, axis, call.type("src").shape[axis]),
                      fmt::format("the shape of `input`, but for axis {}", axis));
    expect_index(call, "start");
    return axis;
  }

  static View starts(const OpCall& call, std::size_t axis) {
    const Dims& shape = call.type("start").shape;
    if (axis == 0 || shape.size() != 1 || fixed(shape[0]) == 1)
      return scalar_input(call, "start").reshape({1});
    call.require(
        shape[0] == call.type("input").shape[0] || shape[0] == 1,
        fmt::format("`start` is {}, but `input` is {}", format(shape), format(call.type("input").shape)),
        ErrorCode::shape_mismatch, "give one `start`, or one for each index of the first axis.");
    return call.input("start");
  }

  View start_;
  Expr length_, size_;
};

void update_slice(const OpCall& call) {
  const Part part(call);
  const View src = call.input("src");
  const Sink out = call.output_over("out", "input");
  for_each(call, src.shape(), [&](Kernel& k, const Dims& at) {
    out.store(replaced(at, part.axis, part.first(k, at) + at[part.axis]), src.load(at));
  });
}

void update_slice_backward(const OpCall& call) {
  const Part part(call);
  const View gradient = grad_out(call, call.type("input"));
  const Sink grad_input = call.output("grad_input", call.type("input"));
  const Sink grad_src = call.output("grad_src", call.type("src"));
  for_each(call, gradient.shape(), [&](Kernel& k, const Dims& at) {
    // Before the part, the distance wraps.
    const Expr distance = k.let("distance", at[part.axis] - part.first(k, at));
    const Expr is_inside = k.let("is_inside", distance < grad_src.shape()[part.axis]);
    const Expr value = k.let("value", gradient.load(at));
    grad_input.store(at, select(is_inside, cast(value.type(), 0), value));
    k.if_(is_inside, [&] { grad_src.store(replaced(at, part.axis, distance), value); });
  });
}

}  // namespace

void add_update_slice(Registry& registry) {
  const Tensor matrix = floats({1, 2, 3, 4, 5, 6}, {2, 3});
  registry.add(with_backward(
      {.id = "update_slice",
       .category = "movement",
       .summary =
           "`input`, in place, with `src` written over it from position `start` of an axis. `start` is "
           "one integer or, if the axis is not the first, one for each index of that. It is a fault if `src` "
           "does not fit from there.",
       .inputs = {{"input"}, read_once("src"), {"start", false, i64}},
       .outputs = {"out"},
       .attributes = {{"axis", Attribute::Kind::integer, 0, "The axis along which `src` may be shorter."}},
       .fixtures = {{{{"input", matrix},
                      {"src", floats({7, 8}, {2, 1})},
                      {"start", floats({1}, {}).cast(i64)},
                      {"grad_out", matrix}},
                     {{"axis", 1}},
                     {{"out", floats({1, 7, 3, 4, 8, 6}, {2, 3})},
                      {"grad_input", floats({1, 0, 3, 4, 0, 6}, {2, 3})},
                      {"grad_src", floats({2, 5}, {2, 1})}}}},
       .emit = update_slice},
      {"input", "src"}, update_slice_backward));
}

}  // namespace kiln::ops
