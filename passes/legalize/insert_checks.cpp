#include <unordered_map>

#include "ir/core/checks.h"
#include "ir/core/operators.h"
#include "ir/core/rewriter.h"
#include "ir/eval/arithmetic.h"
#include "passes/passes.h"
#include "passes/support/helpers.h"

namespace kiln::passes {

using namespace ir;

namespace {

/// A constant as a u32 if it is one, so that its type alone brings in no 64-bit arithmetic.
Expr narrowed(const Expr& atom) {
  const std::optional<Scalar> small = is_constant(atom) ? fit(*as_constant(atom), u32) : std::nullopt;
  return small ? constant(*small) : atom;
}

/// `0 <= index < dim`, for any two integer types. A dimension lies in [0, 2^63).
Expr in_bounds(const Expr& index, const Expr& dim) {
  const DType type = size_of(index->type) == 8 || size_of(dim->type) == 8 ? u64 : u32;
  Expr below = fold_constants(fold_constants(cast(type, index)) < fold_constants(cast(type, dim)));
  // A negative index has become at least half of the type's range, which only a u32 dimension can pass.
  const bool may_be_huge = dim->type == u32 && (!is_constant(dim) || dim->bits > std::uint64_t{1} << 31);
  return index->type == i32 && may_be_huge ? (index >= 0) & below : below;
}

class CheckInserter : public Rewriter {
  void on_kernel(const Kernel& kernel) override {
    dims_ = {};
    walk_accesses(kernel.body, [&](const SymbolRef& array, std::span<const Expr>) {
      const auto [entry, is_new] = dims_.try_emplace(array.get());
      if (!is_new) return;
      for (const Expr& dim : array->dims) entry->second.push_back(narrowed(emit_size(*this, dim)));
    });
    inline_block(kernel.body);
  }

  void on_stmt(const Stmt& stmt) override {
    if (is_store(stmt)) {
      check(stmt, *stmt.symbol, stmt.indices(), AccessKind::store);
    } else if (!stmt.exprs.empty() && is_access(stmt.value()) && !is_matrix_instruction(stmt.value()->op)) {
      const Expr& access = stmt.value();
      if (access->where.line != 0) set_where(access->where);
      check(stmt, *access->symbol, indices_of(access),
            access->op == Op::load ? AccessKind::load : AccessKind::atomic);
    } else {
      copy(stmt);
    }
  }

  void check(const Stmt& stmt, const Symbol& array, std::span<const Expr> indices, AccessKind kind) {
    const Expr ok = all_in_bounds(array, indices);
    const Body fail = [&] {
      emit({.kind = StmtKind::assert_,
            .exprs = {constant(false)},
            .text = out_of_bounds_text(kind, array),
            .fault = ErrorCode::out_of_bounds});
    };
    if (!ok) {
      copy(stmt);
    } else if (stmt.kind == StmtKind::let) {
      substitute(stmt.symbol, emit_guarded(*this, atom(ok), rewrite(stmt.value()), fail, Hint::likely));
    } else {
      if_(ok, [&] { copy(stmt); }, fail, Hint::likely);
    }
  }

  /// Null if there is nothing to test.
  Expr all_in_bounds(const Symbol& array, std::span<const Expr> indices) {
    Expr all;
    for (std::size_t i = 0; i < indices.size(); ++i) {
      const Expr ok = in_bounds(narrowed(rewrite(indices[i])), dims_.at(&array)[i]);
      if (as_constant(ok) != Scalar(true)) all = all ? all & ok : ok;
    }
    return all;
  }

  /// By old symbol; computed at the top of the kernel.
  std::unordered_map<const Symbol*, std::vector<Expr>> dims_;
};

}  // namespace

Module insert_checks(const Module& module) { return CheckInserter().run(module); }

}  // namespace kiln::passes
