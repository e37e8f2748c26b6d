#pragma once

// How literals get their types, in `.kir` text and in the builder alike.
//
// A literal has no type of its own, and nor has an operation on nothing but literals, such as `1 + 2`. Such
// an expression takes the type that its context asks for, all the way down: in `x * (1 + 2)` it has the type
// of `x`. With no context, its literals decide.

#include <functional>
#include <optional>
#include <span>

#include "ir/core/expr.h"

namespace kiln::ir {

/// What the literals of an untyped expression ask of its type.
struct LiteralNeeds {
  bool floating = false;
  bool sign = false;
  bool past_32_bits = false;
  bool past_i64 = false;
};

/// What decides the type where there is no context.
enum class Width : std::uint8_t {
  narrow,     ///< u32, i32 if a literal is negative, or f32.
  as_needed,  ///< For sizes and indices: the same, but 64 bits if a literal needs them.
  wide,       ///< For untyped constants: i64, u64 if a literal needs it, or f64.
};

/// An expression that may still be waiting for a type. While it is, the types of its nodes mean nothing.
struct MaybeTyped {
  MaybeTyped(Expr expr = {}, std::optional<LiteralNeeds> needs = {})
      : node(std::move(expr)), untyped(needs) {}

  Expr node;
  std::optional<LiteralNeeds> untyped;
};

/// Of an operation's operands, those that share one type. Unless it gives a bool, its result has that too.
template <class T>
std::span<const T> typed_alike(Op op, std::span<const T> operands) {
  if (op == Op::select) return operands.subspan(1);
  if (op == Op::workgroup_shuffle) return operands.first(1);
  return info(op).form == Form::special || is_atomic(op) ? operands.first(0) : operands;
}

DType default_type(const LiteralNeeds& needs, Width width = Width::narrow);
/// The type that `operands` share: that of the first which has one, or else what their literals call for.
DType common_type(std::span<const MaybeTyped> operands, Width width = Width::narrow);

/// How an operation is typed.
struct OperationTyping {
  std::optional<LiteralNeeds> untyped;  ///< Set if it must wait for its context.
  DType operands;                       ///< Otherwise, what its untyped operands become.
};
/// A condition, and the source of a shuffle, must have their types already.
OperationTyping infer_operation(Op op, std::span<const MaybeTyped> operands, Width width = Width::narrow);

/// Rebuilds an untyped expression from the leaves up. `build` gets each untyped node with its new operands,
/// of which a literal has none.
Expr give_type(const Expr& untyped, const std::function<Expr(const Expr&, std::vector<Expr>)>& build);

}  // namespace kiln::ir
