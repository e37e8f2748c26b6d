#include "ir/core/op.h"

#include <array>

namespace kiln::ir {

namespace {

constexpr TypeSet bools = type_bit(boolean);
constexpr TypeSet words = type_bit(i32) | type_bit(u32);
constexpr TypeSet integers = words | type_bit(i64) | type_bit(u64);
constexpr TypeSet floats = type_bit(f32) | type_bit(f64);
constexpr TypeSet numbers = integers | floats;
constexpr TypeSet anything = 0xffff;

constexpr auto table = std::to_array<OpInfo>({
    {Op::constant, "constant", Form::special, 0, anything, {}, 0},
    {Op::ref, "ref", Form::special, 0, anything, {}, 0},
    {Op::load, "load", Form::special, 0, anything, {}, 0},
    {Op::global_id, "global_id", Form::id, 0, type_bit(u32), {}, 0},
    {Op::local_id, "local_id", Form::id, 0, type_bit(u32), {}, 0},
    {Op::group_id, "group_id", Form::id, 0, type_bit(u32), {}, 0},
    {Op::num_groups, "num_groups", Form::id, 0, type_bit(u32), {}, 0},
    {Op::group_size, "group_size", Form::id, 0, type_bit(u32), {}, 0},
    {Op::local_index, "local_index", Form::id, 0, type_bit(u32), {}, 0},
    {Op::cast, "cast", Form::special, 1, anything, {}, 0},
    {Op::bitcast, "bitcast", Form::special, 1, anything, {}, 0},
    {Op::select, "select", Form::special, 3, anything, {}, 0},
    {Op::neg, "-", Form::prefix, 1, numbers, {}, 0},
    {Op::logical_not, "!", Form::prefix, 1, bools, {}, 0},
    {Op::bit_not, "~", Form::prefix, 1, integers, {}, 0},
    {Op::mul, "*", Form::infix, 2, numbers, {}, 9},
    {Op::div, "/", Form::infix, 2, numbers, {}, 9},
    {Op::rem, "%", Form::infix, 2, integers, {}, 9},
    {Op::add, "+", Form::infix, 2, numbers, {}, 8},
    {Op::sub, "-", Form::infix, 2, numbers, {}, 8},
    {Op::shl, "<<", Form::infix, 2, integers, {}, 7},
    {Op::shr, ">>", Form::infix, 2, integers, {}, 7},
    {Op::bit_and, "&", Form::infix, 2, integers | bools, {}, 6},
    {Op::bit_xor, "^", Form::infix, 2, integers | bools, {}, 5},
    {Op::bit_or, "|", Form::infix, 2, integers | bools, {}, 4},
    {Op::eq, "==", Form::infix, 2, numbers | bools, boolean, 3},
    {Op::ne, "!=", Form::infix, 2, numbers | bools, boolean, 3},
    {Op::lt, "<", Form::infix, 2, numbers, boolean, 3},
    {Op::le, "<=", Form::infix, 2, numbers, boolean, 3},
    {Op::gt, ">", Form::infix, 2, numbers, boolean, 3},
    {Op::ge, ">=", Form::infix, 2, numbers, boolean, 3},
    {Op::logical_and, "&&", Form::infix, 2, bools, {}, 2},
    {Op::logical_or, "||", Form::infix, 2, bools, {}, 1},
    {Op::ceil_div, "ceil_div", Form::function, 2, integers, {}, 0},
    {Op::popcount, "popcount", Form::function, 1, integers, {}, 0},
    {Op::clz, "clz", Form::function, 1, integers, {}, 0},
    {Op::mul_hi, "mul_hi", Form::function, 2, integers, {}, 0},
    {Op::dot4_i8, "dot4_i8", Form::function, 2, type_bit(u32), i32, 0},
    {Op::dot4_u8, "dot4_u8", Form::function, 2, type_bit(u32), i32, 0},
    {Op::dot4_u8_i8, "dot4_u8_i8", Form::function, 2, type_bit(u32), i32, 0},
    {Op::min, "min", Form::function, 2, numbers, {}, 0},
    {Op::max, "max", Form::function, 2, numbers, {}, 0},
    {Op::clamp, "clamp", Form::function, 3, numbers, {}, 0},
    {Op::abs, "abs", Form::function, 1, numbers, {}, 0},
    {Op::sqrt, "sqrt", Form::function, 1, floats, {}, 0},
    {Op::fma, "fma", Form::function, 3, floats, {}, 0},
    {Op::floor, "floor", Form::function, 1, floats, {}, 0},
    {Op::ceil, "ceil", Form::function, 1, floats, {}, 0},
    {Op::trunc, "trunc", Form::function, 1, floats, {}, 0},
    {Op::round, "round", Form::function, 1, floats, {}, 0},
    {Op::isnan, "isnan", Form::function, 1, floats, boolean, 0},
    {Op::detach, "detach", Form::function, 1, floats, {}, 0},
    {Op::with_gradient, "with_gradient", Form::function, 2, floats, {}, 0},
    {Op::exp, "exp", Form::math, 1, floats, {}, 0},
    {Op::exp2, "exp2", Form::math, 1, floats, {}, 0},
    {Op::expm1, "expm1", Form::math, 1, floats, {}, 0},
    {Op::log, "log", Form::math, 1, floats, {}, 0},
    {Op::log2, "log2", Form::math, 1, floats, {}, 0},
    {Op::log1p, "log1p", Form::math, 1, floats, {}, 0},
    {Op::sin, "sin", Form::math, 1, floats, {}, 0},
    {Op::cos, "cos", Form::math, 1, floats, {}, 0},
    {Op::tanh, "tanh", Form::math, 1, floats, {}, 0},
    {Op::erf, "erf", Form::math, 1, floats, {}, 0},
    {Op::pow, "pow", Form::math, 2, floats, {}, 0},
    {Op::rsqrt, "rsqrt", Form::math, 1, floats, {}, 0},
    {Op::atomic_add, "atomic_add", Form::atomic, 1, words | floats, {}, 0},
    {Op::atomic_min, "atomic_min", Form::atomic, 1, words, {}, 0},
    {Op::atomic_max, "atomic_max", Form::atomic, 1, words, {}, 0},
    {Op::atomic_and, "atomic_and", Form::atomic, 1, words, {}, 0},
    {Op::atomic_or, "atomic_or", Form::atomic, 1, words, {}, 0},
    {Op::atomic_xor, "atomic_xor", Form::atomic, 1, words, {}, 0},
    {Op::atomic_exchange, "atomic_exchange", Form::atomic, 1, words, {}, 0},
    {Op::atomic_compare_exchange, "atomic_compare_exchange", Form::atomic, 2, words, {}, 0},
    {Op::workgroup_sum, "workgroup_sum", Form::collective, 1, numbers, {}, 0},
    {Op::workgroup_min, "workgroup_min", Form::collective, 1, numbers, {}, 0},
    {Op::workgroup_max, "workgroup_max", Form::collective, 1, numbers, {}, 0},
    {Op::workgroup_scan, "workgroup_scan", Form::collective, 1, numbers, {}, 0},
    // Its second operand is a u32, whatever the first is.
    {Op::workgroup_shuffle, "workgroup_shuffle", Form::collective, 2, numbers, {}, 0},
    // tile_rules.cpp has their types.
    {Op::tile_product, "tile_product", Form::tile, 2, 0, {}, 0},
    {Op::tile_sum, "tile_sum", Form::tile, 1, 0, {}, 0},
    {Op::tile_min, "tile_min", Form::tile, 1, 0, {}, 0},
    {Op::tile_max, "tile_max", Form::tile, 1, 0, {}, 0},
    {Op::slice, "slice", Form::special, 0, 0, {}, 0},
    {Op::matrix_load, "matrix_load", Form::special, 0, 0, {}, 0},
    {Op::matrix_step, "matrix_step", Form::special, 10, 0, {}, 0},
    {Op::matrix_address, "matrix_address", Form::special, 0, 0, {}, 0},
    {Op::warpgroup_step, "warpgroup_step", Form::special, 5, 0, {}, 0},
});

constexpr bool rows_follow_the_enum() {
  for (std::size_t i = 0; i < table.size(); ++i) {
    if (table[i].op != static_cast<Op>(i)) return false;
  }
  return true;
}
static_assert(rows_follow_the_enum());

}  // namespace

const OpInfo& info(Op op) { return table[static_cast<std::size_t>(op)]; }

std::span<const OpInfo> all_ops() { return table; }

std::optional<Op> find_op(Form form, std::string_view name) {
  for (const OpInfo& row : table) {
    if (row.form == form && row.name == name) return row.op;
  }
  return std::nullopt;
}

std::optional<Op> find_call(std::string_view name) {
  for (const OpInfo& row : table) {
    if (row.form >= Form::function && row.name == name) return row.op;
  }
  return std::nullopt;
}

}  // namespace kiln::ir
