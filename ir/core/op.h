#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string_view>

#include <kiln/dtype.h>

namespace kiln::ir {

/// Every kind of expression node. Each is one row of the table in op.cpp.
// clang-format off
enum class Op : std::uint8_t {
  constant, ref, load,
  global_id, local_id, group_id, num_groups, group_size, local_index,
  cast, bitcast, select,
  neg, logical_not, bit_not,
  mul, div, rem, add, sub, shl, shr, bit_and, bit_xor, bit_or,
  eq, ne, lt, le, gt, ge, logical_and, logical_or,
  ceil_div, popcount, clz, mul_hi, dot4_i8, dot4_u8, dot4_u8_i8,
  min, max, clamp, abs, sqrt, fma, floor, ceil, trunc, round, isnan, detach, with_gradient,
  exp, exp2, expm1, log, log2, log1p, sin, cos, tanh, erf, pow, rsqrt,
  atomic_add, atomic_min, atomic_max, atomic_and, atomic_or, atomic_xor, atomic_exchange,
  atomic_compare_exchange,
  workgroup_sum, workgroup_min, workgroup_max, workgroup_scan, workgroup_shuffle,
  tile_product, tile_sum, tile_min, tile_max, slice, matrix_load, matrix_step, matrix_address, warpgroup_step,
};
// clang-format on

/// How an operation is written, and what kind of thing it is.
enum class Form : std::uint8_t {
  special,     ///< constant, ref, load, cast, bitcast, select, and `slice` and those after it (tiles.h)
  id,          ///< global_id and its kin
  prefix,      ///< -x
  infix,       ///< a + b
  function,    ///< An exact operation written as a call.
  math,        ///< A call whose meaning is its definition in ir/math.
  atomic,      ///< A call whose first argument is an array element.
  collective,  ///< A `workgroup_` call.
  tile,        ///< A `tile_` call. It is a statement, which updates the tile that it names first.
};

/// A set of types, one bit each.
using TypeSet = std::uint16_t;
constexpr TypeSet type_bit(DType type) { return static_cast<TypeSet>(1U << static_cast<unsigned>(type)); }

struct OpInfo {
  Op op;
  std::string_view name;  ///< As written in `.kir` text.
  Form form;
  int arity;      ///< Value operands. The indices of a load or an atomic come before them, uncounted.
  TypeSet types;  ///< What the operands' one shared type may be.
  std::optional<DType> gives;  ///< Without one, the result has the operands' type.
  int precedence;              ///< For infix operators: the higher, the tighter.

  bool accepts(DType type) const { return (types & type_bit(type)) != 0; }
  DType result(DType operands) const { return gives.value_or(operands); }
};

const OpInfo& info(Op op);
std::span<const OpInfo> all_ops();
/// The operation of that form and name.
std::optional<Op> find_op(Form form, std::string_view name);
/// The function, math function, atomic or collective of that name.
std::optional<Op> find_call(std::string_view name);

inline bool is_atomic(Op op) { return info(op).form == Form::atomic; }
inline bool is_matrix_instruction(Op op) { return op >= Op::matrix_load; }
inline bool is_collective(Op op) { return info(op).form == Form::collective || is_matrix_instruction(op); }
inline bool is_comparison(Op op) { return op >= Op::eq && op <= Op::ge; }
inline bool is_dot4(Op op) { return op >= Op::dot4_i8 && op <= Op::dot4_u8_i8; }
/// Whether a dot product takes the bytes of its operand 0 or 1 as signed.
inline bool has_signed_bytes(Op op, unsigned operand) {
  return op == Op::dot4_i8 || (op == Op::dot4_u8_i8 && operand == 1);
}
/// Whether it gives its first operand, and matters only to a gradient.
inline bool only_steers_gradient(Op op) { return op == Op::detach || op == Op::with_gradient; }
/// Whether the operands after the first are evaluated only when needed.
inline bool is_lazy(Op op) { return op == Op::select || op == Op::logical_and || op == Op::logical_or; }

}  // namespace kiln::ir
