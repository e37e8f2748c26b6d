// The problem: SIMD lanes and SPIR-V want control flow with one way out of each block, but a kernel may
// `return`, `break` and `continue` from anywhere.
//
// The method: an analysis finds how each statement can be left. Where a branch always leaves, the statements
// after the `if` move into its other branch. Otherwise the exit sets a flag, the statements after it run only
// if that is clear, and a loop tests its flag in one `break` at the end of its body. For example:
//
//   for i in 0..n {                  for i in 0..n {
//     if a[i] == x { break }    =>     let stop = a[i] == x
//     count += 1                       if !stop { count += 1 }
//   }                                  if stop { break }
//                                    }

#include <algorithm>
#include <unordered_map>

#include "ir/core/operators.h"
#include "ir/core/rewriter.h"
#include "passes/passes.h"
#include "passes/support/helpers.h"

namespace kiln::passes {

using namespace ir;

namespace {

using Sequence = std::span<const Stmt* const>;

std::vector<const Stmt*> sequence_of(const Block& block) {
  std::vector<const Stmt*> stmts;
  stmts.reserve(block.size());
  for (const Stmt& stmt : block) stmts.push_back(&stmt);
  return stmts;
}

/// The ways in which control can leave a statement other than by its end.
struct Exits {
  bool stops = false;  ///< By `break` or `return`.
  bool continues = false;
  bool returns = false;
  bool always = false;

  bool any() const { return stops || continues; }
  void add(const Exits& other) {
    stops = stops || other.stops;
    continues = continues || other.continues;
    returns = returns || other.returns;
  }
};

class ExitAnalysis {
 public:
  Exits of(const Stmt& stmt) {
    if (stmt.kind == StmtKind::break_) return {.stops = true, .always = true};
    if (stmt.kind == StmtKind::continue_) return {.continues = true, .always = true};
    if (stmt.kind == StmtKind::return_) return {.stops = true, .returns = true, .always = true};
    if (stmt.blocks.empty()) return {};
    if (const auto found = known_.find(&stmt); found != known_.end()) return found->second;
    Exits exits = of(stmt.blocks[0]);
    if (stmt.is_loop()) {
      exits = {.stops = exits.returns, .returns = exits.returns};
    } else if (stmt.kind == StmtKind::if_) {
      const Exits otherwise = stmt.has_else() ? of(stmt.blocks[1]) : Exits();
      exits.add(otherwise);
      exits.always = exits.always && otherwise.always;
    }
    return known_[&stmt] = exits;
  }

  Exits of(std::span<const Stmt> stmts) {
    Exits exits;
    for (const Stmt& stmt : stmts) {
      const Exits next = of(stmt);
      exits.add(next);
      exits.always = next.always;
      if (next.always) break;
    }
    return exits;
  }

 private:
  std::unordered_map<const Stmt*, Exits> known_;
};

// Throughout, `watched` says that code further on in the same scope must be skipped after an exit, and will
// read the scope's flag to find out.
class Structurer : public Rewriter {
  /// A kernel's body, or one trip of a loop. Its flags are made when they are first needed.
  struct Scope {
    bool watched = false;  ///< Of the loop, in the scope around it.
    bool continues = true;
    SymbolRef stop = {};  ///< There is to be no further trip.
    SymbolRef skip = {};  ///< The rest of this one is skipped. Without a `continue`, `stop` tells that too.
  };

  void on_kernel(const Kernel& kernel) override {
    for (Stmt& stmt : in_scope({}, [&] { sequence(sequence_of(kernel.body), false); })) emit(std::move(stmt));
  }

  Block in_scope(Scope scope, const Body& body) {
    scopes_.push_back(std::move(scope));
    Block result = block(body);
    for (const SymbolRef& flag : {scopes_.back().stop, scopes_.back().skip}) {
      if (flag) result.insert(result.begin(), {StmtKind::var, where(), flag, {constant(false)}});
    }
    scopes_.pop_back();
    return result;
  }

  SymbolRef flag(SymbolRef& slot, const char* name) {
    if (!slot) slot = make_symbol({SymbolKind::variable, name, boolean, where()});
    return slot;
  }
  SymbolRef stop_flag(Scope& scope) { return flag(scope.stop, "stop"); }
  SymbolRef skip_flag(Scope& scope) { return scope.continues ? flag(scope.skip, "skip") : stop_flag(scope); }
  Expr still_running() { return atom(logical_not(read(skip_flag(scopes_.back())))); }

  Block nested(Sequence stmts, bool watched) {
    return block([&] { sequence(stmts, watched); });
  }

  void sequence(Sequence stmts, bool watched) {
    for (; !stmts.empty(); stmts = stmts.subspan(1)) {
      const Stmt& stmt = *stmts.front();
      const Exits exits = exits_.of(stmt);
      if (exits.any() && !exits.always && stmts.size() > 1) break;
      statement(stmt, watched);
      if (exits.always) return;
    }
    if (stmts.empty()) return;
    if (added_levels_ == max_added_levels) {
      guard_each(stmts);
      return;
    }
    ++added_levels_;
    nest_rest(*stmts.front(), stmts.subspan(1), watched);
    --added_levels_;
  }

  /// Emits `stmt`, and `rest` where it has taken no exit.
  void nest_rest(const Stmt& stmt, Sequence rest, bool watched) {
    if (stmt.kind == StmtKind::if_) {
      const bool then_leaves = exits_.of(stmt.blocks[0]).always;
      if (then_leaves || (stmt.has_else() && exits_.of(stmt.blocks[1]).always)) {
        branch(stmt, watched, then_leaves ? Sequence() : rest, then_leaves ? rest : Sequence());
        return;
      }
    }
    statement(stmt, true);
    if_(still_running(), [&] { sequence(rest, watched); });
  }

  /// Adds no depth. Declarations stay outside the guards, where later statements can see them.
  void guard_each(Sequence stmts) {
    Expr running = still_running();
    for (const Stmt* stmt : stmts) {
      set_where(stmt->where);
      if (stmt->kind != StmtKind::let && stmt->kind != StmtKind::var) {
        if_(running, [&] { statement(*stmt, true); });
      } else if (is_access(stmt->value()) || is_collective(stmt->value()->op)) {
        substitute(stmt->symbol, emit_guarded(*this, running, rewrite(stmt->value())));
      } else {
        copy(*stmt);
      }
      const Exits exits = exits_.of(*stmt);
      if (exits.always) return;
      if (exits.any()) running = still_running();
    }
  }

  void statement(const Stmt& stmt, bool watched) {
    set_where(stmt.where);
    if (stmt.kind == StmtKind::if_) {
      branch(stmt, watched);
    } else if (!stmt.blocks.empty()) {
      loop_or_region(stmt, watched);
    } else if (exits_.of(stmt).any()) {
      take_exit(stmt.kind, watched);
    } else {
      copy(stmt);
    }
  }

  /// Emits an `if` with more statements at the end of each arm.
  void branch(const Stmt& stmt, bool watched, Sequence after_then = {}, Sequence after_else = {}) {
    set_where(stmt.where);
    Stmt result{
        .kind = StmtKind::if_, .where = stmt.where, .exprs = {rewrite(stmt.exprs[0])}, .hint = stmt.hint};
    for (const Sequence after : {after_then, after_else}) {
      std::vector<const Stmt*> arm;
      if (result.blocks.size() < stmt.blocks.size()) arm = sequence_of(stmt.blocks[result.blocks.size()]);
      arm.insert(arm.end(), after.begin(), after.end());
      result.blocks.push_back(nested(arm, watched));
    }
    if (result.blocks[0].empty() && stmt.hint == Hint::none) {
      result.exprs[0] = atom(logical_not(result.exprs[0]));
      std::swap(result.blocks[0], result.blocks[1]);
    }
    if (result.blocks[1].empty()) result.blocks.pop_back();
    emit(std::move(result));
  }

  void loop_or_region(const Stmt& stmt, bool watched) {
    Stmt result{.kind = stmt.kind, .where = stmt.where, .text = stmt.text, .hint = stmt.hint};
    for (const Expr& expr : stmt.exprs) result.exprs.push_back(rewrite(expr));
    if (stmt.symbol) result.symbol = redeclare(stmt.symbol);
    const Block& body = stmt.blocks[0];
    result.blocks.push_back(stmt.is_loop()
                                ? in_scope({watched, exits_.of(body).continues}, [&] { trip(body); })
                                : nested(sequence_of(body), watched));
    emit(std::move(result));
  }

  void trip(const Block& body) {
    const std::vector<const Stmt*> stmts = sequence_of(body);
    Expr stop;
    if (const std::optional<std::size_t> test = only_break(body)) {
      sequence(Sequence(stmts).first(*test), false);
      stop = rewrite(body[*test].exprs[0]);
      const Sequence rest = Sequence(stmts).subspan(*test + 1);
      if (!rest.empty()) if_(logical_not(stop), [&] { sequence(rest, false); });
    } else {
      sequence(stmts, false);
      if (scopes_.back().stop) stop = read(scopes_.back().stop);
    }
    if (stop) if_(stop, [&] { emit({StmtKind::break_}); });
  }

  /// The position of an `if x { break }` that every trip reaches and that alone ends the loop: it needs no
  /// flag.
  std::optional<std::size_t> only_break(const Block& body) {
    const auto test = std::ranges::find_if(body, [&](const Stmt& stmt) { return exits_.of(stmt).any(); });
    if (test == body.end() || test->kind != StmtKind::if_ || test->has_else()) return std::nullopt;
    if (test->blocks[0].front().kind != StmtKind::break_) return std::nullopt;
    if (exits_.of(std::span(test + 1, body.end())).stops) return std::nullopt;
    return static_cast<std::size_t>(test - body.begin());
  }

  void take_exit(StmtKind kind, bool watched) {
    for (std::size_t depth = scopes_.size(); depth-- > 0;) {
      Scope& scope = scopes_[depth];
      const bool stops = depth > 0 && kind != StmtKind::continue_;
      if (stops) assign(stop_flag(scope), constant(true));
      if (watched && scope.continues) assign(skip_flag(scope), constant(true));
      if (kind != StmtKind::return_) return;
      watched = scope.watched;
    }
  }

  ExitAnalysis exits_;
  std::vector<Scope> scopes_;
  std::size_t added_levels_ = 0;
};

}  // namespace

Module structure_exits(const Module& module) { return Structurer().run(module); }

}  // namespace kiln::passes
