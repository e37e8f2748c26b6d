#pragma once

// What atomics and workgroup operations compute, as the manual words it.

#include <array>
#include <bit>
#include <vector>

#include "ir/eval/arithmetic.h"

namespace kiln::test {

using ir::Op;

inline Scalar combine(Op op, Scalar a, Scalar b) {
  return ir::compute(op, ir::is_comparison(op) ? boolean : a.type(), std::array{a, b});
}

/// What the invocations of one run get from a workgroup operation, given each one's operands.
inline std::vector<Scalar> cooperate(Op op, std::vector<Scalar> values, const std::vector<Scalar>& sources) {
  const std::size_t count = values.size();
  if (op == Op::workgroup_shuffle) {
    const std::vector<Scalar> before = values;
    for (std::size_t i = 0; i < count; ++i) values[i] = before[sources[i].bits() % count];
  } else if (op == Op::workgroup_scan) {
    for (std::size_t s = 1; s < count; s *= 2) {
      for (std::size_t i = count - 1; i >= s; --i) values[i] = combine(Op::add, values[i], values[i - s]);
    }
  } else {
    const Op each = op == Op::workgroup_sum ? Op::add : op == Op::workgroup_min ? Op::min : Op::max;
    for (std::size_t s = std::bit_ceil(count) / 2; s > 0; s /= 2) {
      for (std::size_t i = 0; i < s && i + s < count; ++i)
        values[i] = combine(each, values[i], values[i + s]);
    }
    values.assign(count, Scalar(values[0]));
  }
  return values;
}

/// What a store or an atomic leaves in its element.
inline Scalar updated(Op op, Scalar old, const std::vector<Scalar>& operands) {
  switch (op) {
    case Op::atomic_add: return combine(Op::add, old, operands[0]);
    case Op::atomic_min: return combine(Op::min, old, operands[0]);
    case Op::atomic_max: return combine(Op::max, old, operands[0]);
    case Op::atomic_and: return combine(Op::bit_and, old, operands[0]);
    case Op::atomic_or: return combine(Op::bit_or, old, operands[0]);
    case Op::atomic_xor: return combine(Op::bit_xor, old, operands[0]);
    case Op::atomic_compare_exchange: return old == operands[0] ? operands[1] : old;
    default: return operands[0];
  }
}

}  // namespace kiln::test
