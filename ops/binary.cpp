// The binary ops. Their backwards are derived from these expressions.

#include <limits>

#include <kiln/pointwise.h>

#include "ops/library.h"

namespace kiln::ops {

namespace {

using Values = std::vector<float>;

/// A column against a row, so that both gradients are sums. Each op's `lhs` and `rhs` tie once.
Fixture crossed(const Values& out, const Values& grad_lhs, const Values& grad_rhs) {
  return {.inputs = {{"lhs", floats({2, 4}, {2, 1})},
                     {"rhs", floats({1, 2, 8})},
                     {"grad_out", floats({1, 2, 3, 4, 5, 6}, {2, 3})}},
          .expected = {{"out", floats(out, {2, 3})},
                       {"grad_lhs", floats(grad_lhs, {2, 1})},
                       {"grad_rhs", floats(grad_rhs)}}};
}

/// Zeros and NaN, element by element.
Fixture edges(const Values& out, const Values& grad_lhs, const Values& grad_rhs) {
  constexpr float nan = std::numeric_limits<float>::quiet_NaN();
  return {.inputs = {{"lhs", floats({0, 0, 0, nan})},
                     {"rhs", floats({0, 2, -1, 1})},
                     {"grad_out", floats({2, 2, 2, 2})}},
          .expected = {{"out", floats(out)}, {"grad_lhs", floats(grad_lhs)}, {"grad_rhs", floats(grad_rhs)}}};
}

}  // namespace

void add_binary_ops(Registry& registry) {
  using X = const Expr&;
  constexpr float nan = std::numeric_limits<float>::quiet_NaN();
  constexpr float inf = std::numeric_limits<float>::infinity();
  registry.add(pointwise("add", "lhs + rhs", [](X a, X b) {
                 return a + b;
               }).fixture(crossed({3, 4, 10, 5, 6, 12}, {6, 15}, {5, 7, 9})));
  registry.add(pointwise("sub", "lhs - rhs", [](X a, X b) {
                 return a - b;
               }).fixture(crossed({1, 0, -6, 3, 2, -4}, {6, 15}, {-5, -7, -9})));
  registry.add(pointwise("mul", "lhs * rhs", [](X a, X b) {
                 return a * b;
               }).fixture(crossed({2, 4, 16, 4, 8, 32}, {29, 62}, {18, 24, 30})));
  registry.add(pointwise("div", "lhs / rhs", [](X a, X b) {
                 return a / b;
               }).fixture(crossed({2, 1, 0.25, 4, 2, 0.5}, {2.375, 7.25}, {-18, -6, -0.46875})));
  registry.add(
      pointwise("min", "The lesser of lhs and rhs; NaN if either is.", [](X a, X b) { return min(a, b); })
          .fixture(crossed({1, 2, 2, 1, 2, 4}, {4, 6}, {5, 6, 0}))
          .fixture(edges({0, 0, -1, nan}, {1, 2, 0, 2}, {1, 0, 2, 2})));
  registry.add(
      pointwise("max", "The greater of lhs and rhs; NaN if either is.", [](X a, X b) { return max(a, b); })
          .fixture(crossed({2, 2, 8, 4, 4, 8}, {2, 9}, {0, 1, 9}))
          .fixture(edges({0, 2, 0, nan}, {1, 0, 2, 2}, {1, 2, 0, 2})));
  registry.add(
      pointwise("pow", "lhs to the power rhs", [](X a, X b) { return pow(a, b); })
          .fixture(crossed({2, 4, 256, 4, 16, 65536}, {3081, 786476}, {23.567004, 116.44873, 545645.46}))
          .fixture(edges({1, 0, inf, nan}, {0, 0, -inf, 2}, {0, 0, -inf, nan})));
}

}  // namespace kiln::ops
