#include <algorithm>
#include <unordered_set>
#include <utility>

#include "ir/core/operators.h"
#include "ir/core/rewriter.h"
#include "passes/analysis/loop_bounds.h"
#include "passes/passes.h"
#include "passes/support/helpers.h"

namespace kiln::passes {

namespace {

using namespace ir;

using Conditions = std::unordered_set<const Symbol*>;

/// Finds the parts of a loop's checks that one test before the loop can vouch for.
class Hoister {
 public:
  Hoister(const Stmt& loop, const Conditions& granted) : bounds_(loop), seen_(granted) {
    scan(loop.blocks[0]);
  }

  /// Null if there are none.
  const Expr& test() const { return test_; }
  const std::vector<const Symbol*>& conditions() const { return conditions_; }

 private:
  // Only checks that every trip reaches: a branch or a `break` may be what keeps an index in range.
  void scan(const Block& block) {
    if (trailing_break(block)) return;
    for (const Stmt& stmt : block) {
      if (is_bounds_check(stmt)) {
        hoist(stmt.exprs[0]);
      } else if (stmt.kind == StmtKind::region || (stmt.kind == StmtKind::for_ && is_rectangular(stmt))) {
        scan(stmt.blocks[0]);
      }
    }
  }

  bool is_rectangular(const Stmt& loop) {
    return std::ranges::all_of(loop.exprs, [&](const Expr& bound) { return bounds_.is_invariant(bound); });
  }

  void hoist(const Expr& condition) {
    if (!condition->symbol || !seen_.insert(condition->symbol.get()).second) return;
    if (const Expr test = bounds_.sufficient(condition)) {
      test_ = test_ ? test_ & test : test;
      conditions_.push_back(condition->symbol.get());
    } else if (const Stmt* let = bounds_.definition(condition);
               let != nullptr && let->value()->op == Op::bit_and) {
      for (const Expr& conjunct : let->value()->args) hoist(conjunct);
    }
  }

  LoopBounds bounds_;
  Conditions seen_;
  Expr test_;
  std::vector<const Symbol*> conditions_;
};

class Versioner : public Rewriter {
 protected:
  void on_stmt(const Stmt& stmt) override {
    if (stmt.kind == StmtKind::let && granted_.contains(stmt.symbol.get())) {
      substitute(stmt.symbol, constant(true));
    } else if (stmt.kind == StmtKind::if_ && granted_.contains(stmt.exprs[0]->symbol.get()) &&
               is_bounds_check(stmt)) {
      inline_block(stmt.blocks[0]);
    } else if (stmt.kind == StmtKind::for_ && versions_ < deepest && !synchronizes(stmt)) {
      version(stmt);  // The test may differ between invocations, so no barrier can be under it.
    } else {
      copy(stmt);
    }
  }

 private:
  static constexpr int deepest = 4;

  void version(const Stmt& loop) {
    const Hoister hoister(loop, granted_);
    if (!hoister.test()) return copy(loop);
    const auto nested = [&](int versions) {
      const int outer = std::exchange(versions_, versions);
      copy(loop);
      versions_ = outer;
    };
    const auto fast = [&] {
      granted_.insert(hoister.conditions().begin(), hoister.conditions().end());
      nested(versions_ + 1);
      for (const Symbol* condition : hoister.conditions()) granted_.erase(condition);
    };
    if_(rewrite(hoister.test()), fast, [&] { nested(deepest); }, Hint::likely);
  }

  Conditions granted_;
  int versions_ = 0;
};

}  // namespace

ir::Module version_loops(const ir::Module& module) { return Versioner().run(module); }

}  // namespace kiln::passes
