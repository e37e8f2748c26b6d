// The problem: a function may return from anywhere, but its body is to stand among its caller's statements.
//
// The method: a `return` stores the result. Where an `if` returns in all its arms but one, the statements
// after it move into that one. Otherwise, and to leave loops, the `return` also sets a flag, which is tested
// after it.
//
//   if x > 20 { return x }      =>    var softplus = 0.0
//   return log1p(exp(x))              if x > 20 { softplus = x } else { softplus = log1p(exp(x)) }

#include <algorithm>
#include <iterator>

#include "ir/text/inliner.h"

namespace kiln::ir {

namespace {

std::size_t count_returns(std::span<const Stmt> stmts) {
  std::size_t count = 0;
  for (const Stmt& stmt : stmts) {
    count += stmt.kind == StmtKind::return_ ? 1 : 0;
    for (const Block& nested : stmt.blocks) count += count_returns(nested);
  }
  return count;
}

bool breaks(const Block& body) {
  return std::ranges::any_of(body, [](const Stmt& stmt) {
    return stmt.kind == StmtKind::break_ || (!stmt.is_loop() && std::ranges::any_of(stmt.blocks, breaks));
  });
}

class ReturnRemover {
 public:
  explicit ReturnRemover(SymbolRef result) : result_(std::move(result)) {}

  void run(Block& body, Span where) {
    // Each `return` may add a level of nesting, where a loop of one trip adds one in all.
    constexpr std::size_t max_nested = 16;
    if (count_returns(body) > max_nested) {
      body.push_back({StmtKind::break_, where});
      body = {
          {.kind = StmtKind::while_, .where = where, .exprs = {constant(true)}, .blocks = {std::move(body)}}};
    }
    nest(body);
    replace(body, false);
    if (done_) body.insert(body.begin(), {StmtKind::var, where, done_, {constant(false)}});
    if (result_) body.insert(body.begin(), {StmtKind::var, where, result_, {constant(result_->type, 0)}});
  }

 private:
  Expr done(Span where) {
    if (!done_) done_ = make_symbol({SymbolKind::variable, "returned", boolean, where});
    return ref(done_, where);
  }

  /// Leaves nothing after a statement that may return, but for a test of the flag.
  void nest(Block& block) {
    const auto first =
        std::ranges::find_if(block, [](const Stmt& stmt) { return count_returns({&stmt, 1}) > 0; });
    if (first == block.end()) return;
    Block rest(std::make_move_iterator(first + 1), std::make_move_iterator(block.end()));
    block.erase(first + 1, block.end());
    Stmt& stmt = block.back();
    if (stmt.kind == StmtKind::return_) return;
    if (stmt.kind == StmtKind::if_ && !rest.empty()) move_into_open_arm(stmt, rest);
    if (stmt.is_loop()) {
      leave_loops(stmt.blocks[0]);
    } else {
      for (Block& arm : stmt.blocks) nest(arm);
    }
    if (rest.empty()) return;
    nest(rest);
    const Span where = stmt.where;
    block.push_back({.kind = StmtKind::if_,
                     .where = where,
                     .exprs = {apply(Op::logical_not, {done(where)}, where)},
                     .blocks = {std::move(rest)}});
  }

  static void move_into_open_arm(Stmt& branch, Block& rest) {
    const auto open =
        std::ranges::count_if(branch.blocks, std::not_fn(always_returns)) + (branch.has_else() ? 0 : 1);
    if (open > 1) return;
    if (!branch.has_else()) branch.blocks.emplace_back();
    if (open == 1)
      std::ranges::move(rest, std::back_inserter(*std::ranges::find_if_not(branch.blocks, always_returns)));
    rest.clear();
  }

  /// Within a loop: follows each inner loop that may return with a `break` of this one.
  void leave_loops(Block& block) {
    Block result;
    for (Stmt& stmt : block) {
      const bool may_return = stmt.is_loop() && count_returns({&stmt, 1}) > 0;
      const Span where = stmt.where;
      for (Block& nested : stmt.blocks) leave_loops(nested);
      result.push_back(std::move(stmt));
      if (may_return)
        result.push_back({.kind = StmtKind::if_,
                          .where = where,
                          .exprs = {done(where)},
                          .blocks = {{{StmtKind::break_, where}}}});
    }
    block = std::move(result);
  }

  void replace(Block& block, bool in_loop) {
    for (Stmt& stmt : block) {
      for (Block& nested : stmt.blocks) replace(nested, in_loop || stmt.is_loop());
    }
    const auto found = std::ranges::find(block, StmtKind::return_, &Stmt::kind);
    if (found == block.end()) return;
    const Stmt exit = std::move(*found);
    block.erase(found, block.end());
    if (result_) block.push_back({StmtKind::assign, exit.where, result_, exit.exprs});
    if (done_) block.push_back({StmtKind::assign, exit.where, done_, {constant(true)}});
    if (in_loop) block.push_back({StmtKind::break_, exit.where});
  }

  SymbolRef result_;
  SymbolRef done_;
};

}  // namespace

bool always_returns(const Block& block) {
  return std::ranges::any_of(block, [](const Stmt& stmt) {
    if (stmt.kind == StmtKind::while_)
      return as_constant(stmt.exprs[0]) == Scalar(true) && !breaks(stmt.blocks[0]);
    const bool has_all_arms =
        stmt.kind == StmtKind::region || (stmt.kind == StmtKind::if_ && stmt.has_else());
    return stmt.kind == StmtKind::return_ ||
           (has_all_arms && std::ranges::all_of(stmt.blocks, always_returns));
  });
}

Expr remove_returns(Block& body, std::string_view function) {
  std::optional<Stmt> first;
  walk(body, [&](const Stmt& stmt) {
    if (stmt.kind == StmtKind::return_ && !first) first = stmt;
  });
  if (!first) return {};
  // A `let` hides nothing from the passes, so an index from a function is as good as one written out.
  const bool is_plain = count_returns(body) == 1 && body.back().kind == StmtKind::return_;
  SymbolRef result;
  if (!first->exprs.empty())
    result = make_symbol({is_plain ? SymbolKind::value : SymbolKind::variable, std::string(function),
                          first->value()->type, first->where});
  if (is_plain && result) {
    body.back() = {StmtKind::let, first->where, result, first->exprs};
  } else {
    ReturnRemover(result).run(body, first->where);
  }
  return result ? ref(result, first->where) : Expr();
}

}  // namespace kiln::ir
