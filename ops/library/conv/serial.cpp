// Each element of a result is one invocation's sum, in a workgroup of its own.

#include "ops/core/shapes.h"
#include "ops/library/conv/conv2d.h"

namespace kiln::ops::conv {

namespace {

using Summand = std::function<void(Kernel& k, const Dims& at, const Var& sum)>;

void sum_each(const OpCall& call, const std::string& name, const Sink& result, const Summand& add_terms) {
  const Dims& shape = result.shape();
  call.builder().kernel(name, {{1}, {product(shape)}}, [&](Kernel& k) {
    Dims at(shape.size());
    Expr rest = k.group_id.x;
    for (std::size_t axis = shape.size(); axis-- > 0; rest = rest / shape[axis]) {
      at[axis] = k.let("index", rest % shape[axis]);
    }
    const Var sum = k.var("sum", compute_type(result.dtype()), 0);
    add_terms(k, at, sum);
    result.store(at, sum);
  });
}

/// Runs `body` with the input position that a tap of an output reads, unless that is padding.
void with_input(Kernel& k, const Axis& axis, const Expr& output, const Expr& tap,
                const Kernel::LoopBody& body) {
  // Padding ahead of the input wraps to a huge position.
  const Expr input = k.let("position", output * axis.stride + tap * axis.dilation - axis.padding);
  k.if_(input < axis.input, [&] { body(input); });
}

/// Runs `body` with the output position whose tap reads an input, if there is one.
void with_output(Kernel& k, const Axis& axis, const Expr& input, const Expr& tap,
                 const Kernel::LoopBody& body) {
  const Expr distance = k.let("distance", input + axis.padding - tap * axis.dilation);
  const Expr output = k.let("position", distance / axis.stride);
  k.if_(distance % axis.stride == 0 && output < axis.output, [&] { body(output); });
}

void input_gradient(const OpCall& call, const Geometry& g, const ForInput& t) {
  sum_each(call, "grad_input", t.grad_input, [&](Kernel& k, const Dims& at, const Var& sum) {
    const Expr first = k.let("first", at[1] / g.inputs * g.outputs);
    const Expr c = k.let("c", at[1] % g.inputs);
    k.for_("o", first, first + g.outputs, [&](const Expr& o) {
      k.for_("i", 0, g.y.kernel, [&](const Expr& i) {
        with_output(k, g.y, at[2], i, [&](const Expr& y) {
          k.for_("j", 0, g.x.kernel, [&](const Expr& j) {
            with_output(k, g.x, at[3], j, [&](const Expr& x) {
              sum += widened(t.weight.load({o, c, i, j})) * widened(t.grad_out.load({at[0], o, y, x}));
            });
          });
        });
      });
    });
  });
}

void weight_gradient(const OpCall& call, const Geometry& g, const ForWeight& t) {
  sum_each(call, "grad_weight", t.grad_weight, [&](Kernel& k, const Dims& at, const Var& sum) {
    const Expr c = k.let("c", at[0] / g.outputs * g.inputs + at[1]);
    k.for_("n", 0, g.batch, [&](const Expr& n) {
      k.for_("y", 0, g.y.output, [&](const Expr& y) {
        with_input(k, g.y, y, at[2], [&](const Expr& row) {
          k.for_("x", 0, g.x.output, [&](const Expr& x) {
            with_input(k, g.x, x, at[3], [&](const Expr& column) {
              sum += widened(t.input.load({n, c, row, column})) * widened(t.grad_out.load({n, at[0], y, x}));
            });
          });
        });
      });
    });
  });
}

void forward(const OpCall& call, const Geometry& g, const Forward& t) {
  sum_each(call, "forward", t.out, [&](Kernel& k, const Dims& at, const Var& sum) {
    if (t.bias) sum = widened(t.bias->load({at[1]}));
    const Expr first = k.let("first", at[1] / g.outputs * g.inputs);
    k.for_("c", 0, g.inputs, [&](const Expr& c) {
      k.for_("i", 0, g.y.kernel, [&](const Expr& i) {
        with_input(k, g.y, at[2], i, [&](const Expr& row) {
          k.for_("j", 0, g.x.kernel, [&](const Expr& j) {
            with_input(k, g.x, at[3], j, [&](const Expr& column) {
              sum += widened(t.weight.load({at[1], c, i, j})) *
                     widened(t.input.load({at[0], first + c, row, column}));
            });
          });
        });
      });
    });
  });
}

}  // namespace

Algorithm serial() { return {forward, input_gradient, weight_gradient}; }

}  // namespace kiln::ops::conv
