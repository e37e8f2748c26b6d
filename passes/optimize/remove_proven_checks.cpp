#include "ir/core/operators.h"
#include "ir/core/rewriter.h"
#include "passes/analysis/prover.h"
#include "passes/passes.h"

namespace kiln::passes {

namespace {

using namespace ir;

/// Prover is kept about the old symbols, since those are what statements arrive with.
class ProvenChecks : public Rewriter {
 public:
  explicit ProvenChecks(const Module& module) : known_(module) {}

 protected:
  void on_kernel(const Kernel& kernel) override {
    known_.in_kernel(kernel, [&] { inline_block(kernel.body); });
  }

  void on_stmt(const Stmt& stmt) override {
    switch (stmt.kind) {
      case StmtKind::let: return on_let(stmt);
      case StmtKind::if_: return on_if(stmt);
      case StmtKind::for_:
        return known_.scoped([&] {
          known_.define_counter(*stmt.symbol, stmt.exprs[0], stmt.exprs[1], stmt.exprs[2]);
          copy(stmt);
        });
      case StmtKind::while_: return known_.scoped([&] { copy(stmt); });
      case StmtKind::assert_:
        // Nothing is assumed after it: compiled code goes on past a fault.
        if (known_.decide(stmt.exprs[0]) != true) copy(stmt);
        return;
      default: return copy(stmt);
    }
  }

 private:
  void on_let(const Stmt& stmt) {
    const Expr chosen = chosen_operand(stmt.value());
    known_.define(*stmt.symbol, chosen ? chosen : stmt.value());
    if (chosen) return substitute(stmt.symbol, rewrite(chosen));
    if (stmt.value()->op == Op::bit_and && stmt.value()->type == boolean)
      conjunctions_[stmt.symbol.get()] = &stmt;
    copy(stmt);
  }

  /// The operand that a `select`, `min` or `max` is sure to give, or null.
  Expr chosen_operand(const Expr& value) {
    const std::vector<Expr>& args = value->args;
    if (value->op == Op::select) {
      const std::optional<bool> condition = known_.decide(args[0]);
      return condition ? args[*condition ? 1 : 2] : Expr();
    }
    if ((value->op != Op::min && value->op != Op::max) || !is_integer(value->type)) return {};
    for (const std::size_t low : {0U, 1U}) {
      if (known_.decide(args[low] <= args[1 - low]) == true)
        return args[value->op == Op::min ? low : 1 - low];
    }
    return {};
  }

  void on_if(const Stmt& stmt) {
    const Expr& condition = stmt.exprs[0];
    const auto arm = [&](bool taken) {
      known_.scoped([&] {
        known_.assume(condition, taken);
        inline_block(stmt.blocks[taken ? 0 : 1]);
      });
    };
    const std::optional<bool> decided = known_.decide(condition);
    if (decided == false && !stmt.has_else()) return;
    // A loop's `break` stays inside its `if`.
    const bool breaks = !stmt.blocks[0].empty() && stmt.blocks[0].back().kind == StmtKind::break_;
    if (decided && !breaks) return arm(*decided);
    if_(
        undecided_part(condition, 0), [&] { arm(true); },
        stmt.has_else() ? Body([&] { arm(false); }) : Body(), stmt.hint);
  }

  /// The new form of `condition`, without those of its conjuncts that are proven.
  Expr undecided_part(const Expr& condition, int depth) {
    constexpr int deepest = 8;
    const auto found = conjunctions_.find(condition->symbol.get());
    if (found == conjunctions_.end() || depth == deepest) return rewrite(condition);
    const std::vector<Expr>& args = found->second->value()->args;
    for (const std::size_t side : {0U, 1U}) {
      if (known_.decide(args[side]) == true) return undecided_part(args[1 - side], depth + 1);
    }
    const Expr left = undecided_part(args[0], depth + 1);
    return is_atom(left) && left->symbol == rewrite(args[0])->symbol ? rewrite(condition)
                                                                     : left & rewrite(args[1]);
  }

  Prover known_;
  std::unordered_map<const Symbol*, const Stmt*> conjunctions_;
};

}  // namespace

ir::Module remove_proven_checks(const ir::Module& module) { return ProvenChecks(module).run(module); }

}  // namespace kiln::passes
