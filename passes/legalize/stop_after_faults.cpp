#include "passes/legalize/stop_after_faults.h"

#include <algorithm>

#include "ir/core/operators.h"
#include "ir/core/rewriter.h"
#include "passes/support/helpers.h"

namespace kiln::passes {

using namespace ir;

namespace {

bool holds(const Block& block, StmtKind kind) {
  return std::ranges::any_of(block, [&](const Stmt& stmt) {
    return stmt.kind == kind ||
           std::ranges::any_of(stmt.blocks, [&](const Block& nested) { return holds(nested, kind); });
  });
}

/// Whether the kernel may fill a device's shared memory to the last word.
bool may_fill_shared_memory(const Kernel& kernel) {
  constexpr std::uint64_t min_limit = 16 << 10;
  constexpr std::uint64_t unit = 1 << 10;  // Every limit is a multiple of it.
  constexpr std::uint64_t padding = 16;
  std::uint64_t bytes = 0;
  std::uint64_t slack = padding;
  for (const Stmt& stmt : kernel.body) {
    if (stmt.kind != StmtKind::shared) continue;
    bytes += *stmt.symbol->constant_size() * size_of(stmt.symbol->type);
    slack += padding;
  }
  return bytes + slack > min_limit && (unit - bytes % unit) % unit < slack;
}

class Stopper : public Rewriter {
  void on_kernel(const Kernel& kernel) override {
    loops_ = loops_that_data_ends(kernel);
    has_checks_ = holds(kernel.body, StmtKind::assert_);
    if (loops_.empty()) return inline_block(kernel.body);
    faulted_ = flag("faulted", Hint::own_faults);
    agreed_ = ballots_ = {};
    if (std::ranges::any_of(loops_, [](const Stmt* loop) { return synchronizes(*loop); }))
      prepare_votes(kernel);
    inline_block(kernel.body);
  }

  void on_stmt(const Stmt& stmt) override {
    const bool votes = has_checks_ && voting_loops_ > 0;
    if (stmt.kind == StmtKind::barrier && votes) return vote();
    if (stmt.kind == StmtKind::let && info(stmt.value()->op).form == Form::collective && votes) vote();
    if (!loops_.contains(&stmt) || is_settled_) return copy(stmt);
    if (synchronizes(stmt)) return stop_together(stmt);
    const bool can_fault = holds(stmt.blocks[0], StmtKind::assert_);
    if (can_fault && (stmt.kind == StmtKind::while_ || trailing_break(stmt.blocks[0]))) {
      assign(faulted_, read(faulted_) | status());
      return with_break(stmt, [&] { return read(faulted_); });
    }
    is_settled_ = !can_fault;
    if_(logical_not(status()), [&] { copy(stmt); });
    is_settled_ = false;
  }

  SymbolRef flag(const char* name, Hint hint) {
    SymbolRef symbol = make_symbol({SymbolKind::variable, name, boolean, where()});
    emit({.kind = StmtKind::var, .symbol = symbol, .exprs = {constant(false)}, .hint = hint});
    return symbol;
  }

  Expr status() { return read(flag("status", Hint::status)); }

  void with_break(const Stmt& loop, const std::function<Expr()>& more) {
    Stmt result{.kind = loop.kind, .where = loop.where, .hint = loop.hint};
    for (const Expr& expr : loop.exprs) result.exprs.push_back(rewrite(expr));
    if (loop.symbol) result.symbol = redeclare(loop.symbol);
    const Block& body = loop.blocks[0];
    const Expr stop = trailing_break(body);
    result.blocks.push_back(block([&] {
      for (const Stmt& stmt : std::span(body).first(body.size() - (stop ? 1 : 0))) {
        set_where(stmt.where);
        on_stmt(stmt);
      }
      const Expr also = more();
      if_(stop ? rewrite(stop) | also : also, [&] { emit({StmtKind::break_}); });
    }));
    emit(std::move(result));
  }

  // A loop with barriers must be left by all or none, so the workgroup votes at its barriers.

  void stop_together(const Stmt& loop) {
    constexpr std::uint32_t patience = 1024;  // For a loop whose barriers are never reached.
    const SymbolRef late = var("late", constant(0U));
    ++voting_loops_;
    with_break(loop, [&] {
      if (!has_checks_) return read(agreed_);
      const Expr trips = atom(read(late) + cast(u32, read(faulted_)));
      assign(late, trips);
      return read(agreed_) | (trips > patience);
    });
    --voting_loops_;
  }

  void prepare_votes(const Kernel& kernel) {
    agreed_ = var("agreed", constant(false));
    if (!may_fill_shared_memory(kernel)) {
      ballots_ = make_symbol({SymbolKind::shared_array, "ballots", u32, where(), {constant(2U)}});
      emit({StmtKind::shared, kernel.where, ballots_});
      round_ = var("round", constant(0U));
      if_(id(Op::local_index) < 1, [&] {
        for (const std::uint32_t i : {0U, 1U}) assign(ballots_, {constant(i)}, constant(0U));
      });
      barrier();
      assign(faulted_, status());
    }
    vote();
  }

  /// A barrier. Two ballots take turns, so that none is cast while the same one is still being read.
  void vote() {
    if (!ballots_) {
      // All read the same between two barriers, unless another workgroup faults just then.
      barrier();
      assign(agreed_, status());
      return barrier();
    }
    const Expr round = read(round_);
    if_(read(faulted_), [&] {
      emit({.kind = StmtKind::evaluate, .exprs = {atomic(Op::atomic_or, ballots_, {round}, {constant(1U)})}});
    });
    barrier();
    assign(agreed_, ne(read(ballots_, {round}), 0));
    assign(round_, round ^ 1U);
  }

  std::unordered_set<const Stmt*> loops_;
  bool has_checks_ = false;
  bool is_settled_ = false;  ///< The status has been tested, and nothing here can fault.
  int voting_loops_ = 0;     ///< That are open.
  SymbolRef faulted_, agreed_, ballots_, round_;
};

}  // namespace

std::unordered_set<const Stmt*> loops_that_data_ends(const Kernel& kernel) {
  constexpr std::uint64_t short_loop = 1 << 16;
  std::unordered_set<const Symbol*> wild;  // The `let`s that a wrong value in memory can make huge.
  const auto is_wild = [&](const Expr& atom) { return wild.contains(atom->symbol.get()); };
  std::unordered_set<const Stmt*> loops;
  walk(kernel.body, [&](const Stmt& stmt) {
    if (stmt.kind == StmtKind::let) {
      const Expr& value = stmt.value();
      const bool clamps = (value->op == Op::min || value->op == Op::bit_and) && !is_signed(value->type);
      const bool is_data = value->symbol && value->symbol->kind != SymbolKind::uniform && !is_atom(value);
      if (is_data ||
          (clamps ? std::ranges::all_of(value->args, is_wild) : std::ranges::any_of(value->args, is_wild)))
        wild.insert(stmt.symbol.get());
    } else if (stmt.kind == StmtKind::for_) {
      const bool is_long = constant_trips(stmt.exprs).value_or(short_loop) >= short_loop;
      if (is_wild(stmt.exprs[1]) || (is_signed(stmt.symbol->type) && is_wild(stmt.exprs[0])))
        wild.insert(stmt.symbol.get());
      if (wild.contains(stmt.symbol.get()) || (is_long && trailing_break(stmt.blocks[0])))
        loops.insert(&stmt);
    } else if (stmt.kind == StmtKind::while_) {
      loops.insert(&stmt);
    }
  });
  return loops;
}

Module stop_after_faults(const Module& module) {
  const auto has_checks = [](const Kernel& kernel) { return holds(kernel.body, StmtKind::assert_); };
  const auto has_loops = [](const Kernel& kernel) { return !loops_that_data_ends(kernel).empty(); };
  const bool may_hang =
      std::ranges::any_of(module.kernels, has_checks) && std::ranges::any_of(module.kernels, has_loops);
  return may_hang ? Stopper().run(module) : module;
}

}  // namespace kiln::passes
