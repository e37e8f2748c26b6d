#pragma once

// Small things that several passes need.

#include <cstdint>
#include <optional>
#include <vector>

#include "ir/core/emitter.h"
#include "ir/eval/arithmetic.h"

namespace kiln::passes {

/// How many levels of blocks one pass may add around a statement before it turns to flags instead. Every
/// later stage recurses on blocks, so a long chain must not become a deep one.
inline constexpr std::size_t max_added_levels = 32;

inline ir::Expr zero(DType type) { return ir::constant(Scalar::from_bits(type, 0)); }
inline bool is_constant(const ir::Expr& expr) { return expr->op == ir::Op::constant; }
/// Whether `expr` is a load or an atomic.
inline bool is_access(const ir::Expr& expr) { return expr->symbol && expr->symbol->is_array(); }
inline bool is_store(const ir::Stmt& stmt) {
  return stmt.kind == ir::StmtKind::assign && stmt.symbol->is_array();
}
/// Whether `stmt` is a bounds check: an `if` around an access, whose `else` reports the fault.
inline bool is_bounds_check(const ir::Stmt& stmt) {
  return stmt.kind == ir::StmtKind::if_ && stmt.has_else() && stmt.blocks[1].size() == 1 &&
         stmt.blocks[1][0].kind == ir::StmtKind::assert_ &&
         stmt.blocks[1][0].fault == ErrorCode::out_of_bounds;
}
bool same_atom(const ir::Expr& a, const ir::Expr& b);

/// Emits a dimension, stride or offset of a declaration, and returns its atom.
ir::Expr emit_size(ir::Emitter& out, const ir::Expr& size);

/// Emits `value` where `condition` holds. The atom returned is 0 elsewhere.
ir::Expr emit_guarded(ir::Emitter& out, const ir::Expr& condition, const ir::Expr& value,
                      const ir::Emitter::Body& otherwise = {}, ir::Hint hint = ir::Hint::none);

/// Combines `terms` in the order of a workgroup's reduction, until at most `count` are left.
void emit_halving(ir::Emitter& out, ir::Op combine, std::vector<ir::Expr>& terms, std::size_t count = 1);

/// The constant of `local_index ^ constant`, the source that hardware shuffles from fastest; or null.
ir::Expr flipped_bits(const ir::Expr& value, const ir::Kernel& kernel);

/// The elements from one row to the next, in a shared array that is padded.
std::uint32_t padded_pitch(const ir::Symbol& array);

/// Visits each load, atomic and store under a normalized block.
void walk_accesses(
    const ir::Block& block,
    const std::function<void(const ir::SymbolRef& array, std::span<const ir::Expr> indices)>& visit);

/// How often a `for` with these bounds and step runs, if they are constants.
std::optional<std::uint64_t> constant_trips(std::span<const ir::Expr> range);

}  // namespace kiln::passes
