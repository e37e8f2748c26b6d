#include "passes/legalize/driver_workarounds.h"

#include <algorithm>
#include <map>
#include <unordered_set>
#include <utility>

#include "ir/core/operators.h"
#include "ir/core/rewriter.h"

namespace kiln::passes {

using namespace ir;

namespace {

bool is_real(DType type) { return type == f32 || type == f64; }

Expr emit_opaque_zero(Emitter& out) {
  const SymbolRef zero = make_symbol({SymbolKind::variable, "zero", u32});
  out.emit({.kind = StmtKind::var, .symbol = zero, .exprs = {constant(0U)}, .hint = Hint::opaque});
  return out.read(zero);
}

class ValueHider : public Rewriter {
 public:
  explicit ValueHider(const DriverBugs& bugs) : bugs_(bugs) {}

 private:
  void on_kernel(const Kernel& kernel) override {
    hidden_.clear();
    zero_ = {};
    Block body = rewrite(kernel.body);
    for (Stmt& stmt : std::exchange(prologue_, {})) emit(std::move(stmt));
    for (Stmt& stmt : body) emit(std::move(stmt));
  }

  void on_stmt(const Stmt& stmt) override {
    copy(stmt);
    if (!stmt.is_loop() || !bugs_.misreads_origins) return;
    // After a loop, the driver must not reuse what its last trip computed for the next.
    std::unordered_set<const Symbol*> seen;
    walk(stmt.blocks[0], [&](const Stmt& inner) {
      const SymbolRef& symbol = inner.symbol;
      if (!symbol || symbol->kind != SymbolKind::variable || size_of(symbol->type) < 4) return;
      if (seen.insert(symbol.get()).second && !inner.declares())
        assign(renamed(symbol), disguised(read(renamed(symbol))));
    });
  }

  Expr on_expr(const Expr& expr) override {
    if (expr->op == Op::constant) return is_real(expr->type) ? hidden(*as_constant(expr)) : expr;
    if (expr->args.empty() || touches_state(expr)) return expr;
    const DType from = expr->args[0]->type;
    if (bugs_.folds_floats) {
      if ((expr->op == Op::cast || expr->op == Op::bitcast) && is_real(expr->type) && is_integer(from))
        return with_args(expr, {disguised(expr->args[0])});
      // Such a driver also takes every root to be positive, but that of -0 is -0.
      if (expr->op == Op::sqrt) return disguised(expr);
    }
    if (!bugs_.misreads_origins) return expr;
    if (is_comparison(expr->op) && size_of(from) == 8) return ne(disguised(cast(u32, expr)), 0);
    const bool extends_sign = expr->op == Op::cast && is_integer(expr->type) && is_integer(from) &&
                              is_signed(from) && size_of(from) < 8 && size_of(expr->type) == 8;
    return extends_sign ? disguised(expr) : expr;
  }

  Expr hidden(Scalar value) {
    const bool is_zero = value.to_double() == 0;
    if (!bugs_.folds_floats && !(is_zero && bugs_.folds_zeros)) return constant(value);
    Expr& atom = hidden_[{value.type(), value.bits()}];
    // A device with f64 may have no 64-bit integers.
    const Expr narrow = constant(is_zero ? value.cast(f32) : value);
    const Expr bits = constant(Scalar::from_bits(word_for(narrow->type), narrow->bits));
    if (!atom)
      atom =
          hoisted([&] { return Emitter::atom(cast(value.type(), bitcast(narrow->type, disguised(bits)))); });
    return atom;
  }

  Expr disguised(const Expr& value) {
    if (!zero_) zero_ = hoisted([&] { return emit_opaque_zero(*this); });
    const DType word = word_for(value->type);
    return atom(bitcast(value->type, bitcast(word, value) ^ cast(word, zero_)));
  }

  Expr hoisted(const std::function<Expr()>& make) {
    Expr result;
    for (Stmt& stmt : block([&] { result = make(); })) prologue_.push_back(std::move(stmt));
    return result;
  }

  DriverBugs bugs_;
  Block prologue_;
  Expr zero_;
  std::map<std::pair<DType, std::uint64_t>, Expr> hidden_;
};

class RoundEmulator : public Rewriter {
  Expr on_expr(const Expr& expr) override {
    if (expr->op != Op::round || expr->type != f64) return expr;
    constexpr double no_fraction = 0x1p52;
    const Expr& value = expr->args[0];
    const Expr size = call(Op::abs, {value});
    const Expr whole = (size + no_fraction) - no_fraction;
    return atom(select((size > 0) & (size < no_fraction), select(value < 0, -whole, whole), value));
  }
};

/// Old lavapipes give all the loops of a kernel one budget, which is never refilled, and leave a loop after
/// its first trip once that is spent. So if any loop was cut short, wherever it was, a short last loop is cut
/// too.
class LoopWatcher : public Rewriter {
  void on_kernel(const Kernel& kernel) override {
    has_barrier_ = std::ranges::any_of(kernel.body, synchronizes);
    has_loop_ = false;
    for (const Stmt& stmt : kernel.body) {
      if (stmt.kind == StmtKind::shared) copy(stmt);
    }
    const Expr zero = emit_opaque_zero(*this);
    // They pad a workgroup's rows to whole vectors, and let the spare lanes, whose loads give 0, keep a loop
    // going until the budget is spent. A branch that only those lanes fail turns them off.
    if_(id(Op::local_id) < zero + kernel.workgroup[0], [&] {
      inline_block(kernel.body);
      // Two trips would not do: Mesa peels trips off a loop, and moves its increment into the trip before.
      if (has_loop_) emit_last_loop(atom(zero + 8));
    });
  }

  void on_stmt(const Stmt& stmt) override {
    if (stmt.kind == StmtKind::shared) return;
    // The back end fills a long array, and may add floats atomically, in loops of its own.
    has_loop_ |= stmt.is_loop() || (stmt.kind == StmtKind::var && stmt.symbol->is_array()) ||
                 (!stmt.exprs.empty() && stmt.value()->op == Op::atomic_add);
    if (stmt.kind != StmtKind::for_ || !is_slow_unrolled(stmt)) return copy(stmt);
    Stmt rolled = std::move(block([&] { copy(stmt); }).back());
    rolled.hint = Hint::rolled;
    emit(std::move(rolled));
  }

  /// Where there are barriers, their time to compile a kernel grows as the square of its accesses, and they
  /// unroll loops that have many.
  bool is_slow_unrolled(const Stmt& loop) const {
    if (!has_barrier_) return false;
    int loads = 0;
    walk(loop.blocks[0],
         [&](const Stmt& stmt) { loads += !stmt.exprs.empty() && stmt.value()->op == Op::load ? 1 : 0; });
    return loads >= 16;
  }

  /// No compiler can drop the test: `wanted` is not known to be above 0, so having left the loop does not
  /// prove that the counter equals it.
  void emit_last_loop(const Expr& wanted) {
    const SymbolRef trips = var("trips", constant(0U));
    Block body = block([&] {
      const Expr next = atom(read(trips) + 1);
      assign(trips, next);
      if_(next >= wanted, [&] { emit({StmtKind::break_}); });
    });
    emit({.kind = StmtKind::while_, .exprs = {constant(true)}, .blocks = {std::move(body)}});
    emit({.kind = StmtKind::assert_, .exprs = {atom(eq(read(trips), wanted))}, .hint = Hint::loop_budget});
  }

  bool has_barrier_ = false;
  bool has_loop_ = false;
};

}  // namespace

Module hide_values(const Module& module, const DriverBugs& bugs) { return ValueHider(bugs).run(module); }

Module emulate_round(const Module& module) { return RoundEmulator().run(module); }

Module watch_loop_budget(const Module& module) { return LoopWatcher().run(module); }

}  // namespace kiln::passes
