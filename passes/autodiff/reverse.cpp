// The adjoint of each statement. A load adds to its element's gradient, a store takes the gradient and clears
// it, and a barrier stays a barrier. replay.h gives the values.

#include "passes/autodiff/reverse.h"
#include "ir/core/names.h"

#include <algorithm>
#include <ranges>

#include "ir/core/operators.h"
#include "passes/autodiff/activity.h"
#include "passes/autodiff/replay.h"
#include "passes/autodiff/rules.h"

namespace kiln::autodiff {

using namespace ir;

namespace {

/// Whether the derivative by that operand may be infinite or NaN, which a gradient of 0 would turn into a
/// NaN.
bool may_be_singular(const Expr& operation, std::size_t i) {
  const Op op = operation->op;
  if (op == Op::mul || op == Op::fma) return i < 2 && operation->args[1 - i]->op != Op::constant;
  return op == Op::div || op == Op::sqrt || info(op).form == Form::math;
}

bool chooses(Op op) { return op == Op::select || op == Op::min || op == Op::max || op == Op::clamp; }

class Reverser : public Replayer {
 public:
  using Plans = std::unordered_map<const Stmt*, Accumulation>;

  Reverser(const Reversal& reversal, const Outline& outline, const Plans& plans, const Needs* needs)
      : Replayer(outline, reversal.declarations, needs), reversal_(reversal), plans_(plans) {
    walk(outline.kernel.body, [&](const Stmt& stmt) {
      if (const auto plan = plans.find(&stmt); plan != plans.end() && plan->second.across != nullptr)
        gathered_across_[plan->second.across].push_back(&stmt);
      const SymbolRef array = accessed(stmt);
      if (!array || array->root().kind != SymbolKind::buffer) return;
      rename(array, reversal.declarations.over(array, reversal.primals.at(&array->root())));
      if (!is_active(&array->root())) return;
      adjoints_[array.get()] = reversal.declarations.over(array, reversal.adjoints.at(&array->root()));
      if (is_write(stmt)) shares(adjoints_[array.get()]);
    });
  }

  Block write() {
    return block([&] { reverse(outline_.kernel.body); });
  }

 private:
  /// A gradient, or a part of one.
  struct Gradient {
    Expr value;
    bool is_sure = false;  ///< It is not 0 merely because a branch was not taken.
  };

  bool is_active(const Symbol* symbol) const { return reversal_.active.contains(symbol); }
  bool is_active(const Expr& atom) const { return is_active(atom->symbol.get()); }
  /// Adding to -0 changes nothing, so that folds away.
  static Expr zero_for(DType type) { return constant(adjoint_type(type), -0.0); }
  static std::string name_for(const Symbol& symbol) {
    return symbol.name.empty() ? "" : as_identifier("d_" + symbol.name);
  }

  void reverse(const Block& block) {
    replay(block);
    const std::span<const Stmt> stmts = before_break(block);
    for (const Stmt& stmt : stmts) declare_adjoint(stmt);
    for (const Stmt& stmt : std::views::reverse(stmts)) {
      set_where(stmt.where);
      const std::vector<const Stmt*>& loads = gathered_across_[&stmt];
      std::vector<const Stmt*> distinct;
      for (const Stmt* load : loads) {
        const auto twin = std::ranges::find_if(distinct, [&](const Stmt* other) {
          return outline_.is_same_element(*load, *other) &&
                 plans_.at(load).is_summed == plans_.at(other).is_summed &&
                 plans_.at(load).axes == plans_.at(other).axes;
        });
        gathered_[load] =
            twin != distinct.end() ? gathered_.at(*twin) : declare_gathered(*distinct.emplace_back(load));
      }
      block_ = &block;
      adjoint(stmt);
      for (const Stmt* load : distinct) {
        const SymbolRef& sums = gathered_.at(load);
        each_element(*sums, false, [&](const std::vector<Expr>& at) {
          for (std::size_t axis = 0; axis < at.size(); ++axis)
            substitute(plans_.at(load).axes[axis]->symbol, at[axis]);
          add_to_memory(*load, current(sums, at));
        });
      }
    }
  }

  SymbolRef declare_gathered(const Stmt& load) {
    Symbol sums{SymbolKind::variable, name_for(*accessed(load)), adjoint_type(load.symbol->type), load.where};
    for (const Stmt* loop : plans_.at(&load).axes) sums.dims.push_back(loop->exprs[1]);
    if (!sums.dims.empty()) sums.kind = SymbolKind::private_array;
    SymbolRef symbol = make_symbol(sums);
    emit({StmtKind::var, load.where, symbol, {zero_for(sums.type)}});
    return symbol;
  }

  void declare_adjoint(const Stmt& stmt) {
    if (!stmt.declares() || !is_active(stmt.symbol.get())) return;
    const auto is_nested = [&](const Stmt* user) {
      return outline_.place(*user).block != outline_.place(stmt).block;
    };
    if (stmt.kind == StmtKind::let && std::ranges::none_of(outline_.users(*stmt.symbol), is_nested)) return;
    Symbol symbol = *stmt.symbol;
    symbol.name = name_for(symbol);
    symbol.type = adjoint_type(symbol.type);
    if (stmt.kind == StmtKind::let) symbol.kind = SymbolKind::variable;
    const SymbolRef& own = adjoints_[stmt.symbol.get()] = make_symbol(symbol);
    stmt.kind == StmtKind::shared ? declare_shared(own, true)
                                  : emit({StmtKind::var, stmt.where, own, {zero_for(symbol.type)}});
  }

  Expr current(const SymbolRef& adjoint, const std::vector<Expr>& at = {}) {
    return adjoint->is_array() ? read(adjoint, at) : read(adjoint);
  }

  void contribute(const Expr& to, Gradient part) {
    if (!is_active(to)) return;
    part.value = atom(cast(adjoint_type(to->type), part.value));
    if (outline_.place(*outline_.declaration(to)).block != block_) {
      const SymbolRef& variable = adjoints_.at(to->symbol.get());
      return assign(variable, read(variable) + part.value);
    }
    const auto [sum, is_first] = sums_.try_emplace(to->symbol.get(), part);
    if (!is_first) sum->second = {atom(sum->second.value + part.value), sum->second.is_sure || part.is_sure};
  }

  void adjoint(const Stmt& stmt) {
    switch (stmt.kind) {
      case StmtKind::let:
      case StmtKind::evaluate: return atomic_in(stmt) ? of_atomic(stmt) : of_let(stmt);
      case StmtKind::var:
        if (!is_active(stmt.symbol.get()) || !is_active(stmt.value())) return;
        return contribute(stmt.value(), {total_of(adjoints_.at(stmt.symbol.get()))});
      case StmtKind::assign: return of_store(stmt);
      case StmtKind::barrier: return shared_barrier();
      case StmtKind::if_:
        return if_(
            rewrite(stmt.exprs[0]), [&] { reverse(stmt.blocks[0]); },
            stmt.has_else() ? Body([&] { reverse(stmt.blocks[1]); }) : Body());
      case StmtKind::for_:
      case StmtKind::while_: {
        const Body body = [&] { reverse(stmt.blocks[0]); };
        // Counting down from a bound that differs between invocations would turn their accesses into gathers.
        const bool keeps_order =
            !has_checkpoints(stmt) && is_order_free(outline_, stmt, reversal_.active, reversal_.fixed);
        return keeps_order ? each_trip_in_order(stmt, body) : each_trip_reversed(stmt, body);
      }
      default: return;
    }
  }

  Expr total_of(const SymbolRef& adjoint) {
    if (!adjoint->is_array()) return read(adjoint);
    const SymbolRef total = var("total", zero_for(adjoint->type));
    each_element(*adjoint, false,
                 [&](const std::vector<Expr>& at) { assign(total, read(total) + load(adjoint, at)); });
    return read(total);
  }

  void of_store(const Stmt& store) {
    const Symbol& root = store.symbol->root();
    if (!is_active(&root)) return;
    const SymbolRef& adjoint = adjoints_.at(store.symbol.get());
    const std::vector<Expr> at = rewritten(store.indices());
    const Gradient taken{current(adjoint, at), reversal_.fixed.contains(&root)};
    if (!reversal_.fixed.contains(&root))
      assign(adjoint, at,
             root.access == BufferAccess::read_write && root.kind == SymbolKind::buffer
                 ? constant(adjoint->type, 0)
                 : zero_for(root.type));
    contribute(store.value(), taken);
  }

  void of_atomic(const Stmt& stmt) {
    const Expr& atomic = stmt.value();
    if (is_active(stmt.symbol.get())) {
      refuse(reversal_.module, stmt.where,
             "a result depends on the old value of this atomic, and so on the order in which the atomics ran",
             "read the sum after a `barrier` or in a later kernel, or `detach` the old value.");
    }
    if (is_active(&atomic->symbol->root()))
      contribute(atomic->args.back(),
                 {current(adjoints_.at(atomic->symbol.get()), rewritten(indices_of(atomic)))});
  }

  void of_let(const Stmt& let) {
    if (!is_active(let.symbol.get())) return;
    Gradient d;
    if (const auto sum = sums_.extract(let.symbol.get())) d = sum.mapped();
    if (const auto nested = adjoints_.find(let.symbol.get()); nested != adjoints_.end())
      d.value = d.value ? atom(d.value + read(nested->second)) : read(nested->second);
    if (!d.value) return;
    name_latest(d.value, name_for(*let.symbol));
    const Expr& value = let.value();
    if (value->symbol) return of_load(let, d.value);
    if (is_collective(value->op)) return contribute(value->args[0], {of_collective(let, d.value)});
    const Expr operation = rewrite(value);
    const Expr y = rewrite(ref(let.symbol));
    const Expr is_unused = eq(d.value, 0);
    for (std::size_t i = 0; i < value->args.size(); ++i) {
      const Expr part = is_active(value->args[i]) ? scaled_derivative(operation, y, i, d.value) : Expr();
      if (!part) continue;
      contribute(value->args[i], {d.is_sure || !may_be_singular(value, i) ? part : select(is_unused, 0, part),
                                  d.is_sure && !chooses(value->op)});
    }
  }

  void of_load(const Stmt& load, const Expr& d) {
    const auto plan = plans_.find(&load);
    if (plan != plans_.end() && plan->second.across == nullptr) return add_to_memory(load, d);
    const SymbolRef& adjoint =
        plan != plans_.end() ? gathered_.at(&load) : adjoints_.at(accessed(load).get());
    std::vector<Expr> at = plan != plans_.end() ? std::vector<Expr>() : rewritten(indices_in(load));
    for (std::size_t axis = 0; at.size() < adjoint->dims.size(); ++axis)
      at.push_back(rewrite(ref(plan->second.axes[axis]->symbol)));
    assign(adjoint, at, current(adjoint, at) + d);
  }

  /// An index of the load, computed again outside the statement that its gradient was gathered across.
  Expr outside(const Expr& index, const Stmt* across) {
    const Stmt* let = outline_.declaration(index);
    if (across == nullptr || let == nullptr || let->is_loop() || !outline_.holds(*across, *let))
      return rewrite(index);
    std::vector<Expr> operands;
    for (const Expr& operand : let->value()->args) operands.push_back(outside(operand, across));
    return atom(with_args(let->value(), operands));
  }

  void add_to_memory(const Stmt& load, Expr d) {
    const Accumulation& plan = plans_.at(&load);
    set_where(load.where);
    if (plan.is_summed) d = atom(collective(Op::workgroup_sum, {d}));
    // If the load never ran its index may be out of bounds, and then the sum is 0.
    Expr adds = plan.across != nullptr ? ne(d, 0) : constant(true);
    if (plan.is_summed) adds = eq(id(Op::local_index), 0) & adds;
    const Body add = [&] {
      const SymbolRef& adjoint = adjoints_.at(accessed(load).get());
      std::vector<Expr> at;
      for (const Expr& index : indices_in(load)) at.push_back(outside(index, plan.across));
      if (!plan.is_atomic) return assign(adjoint, at, read(adjoint, at) + d);
      emit({.kind = StmtKind::evaluate, .exprs = {atomic(Op::atomic_add, adjoint, at, {d}, load.where)}});
    };
    adds->op == Op::constant ? add() : if_(adds, add);
  }

  Expr of_collective(const Stmt& let, const Expr& d) {
    const Expr value = rewrite(let.value());
    const auto run = static_cast<std::uint32_t>(value->bits);
    const std::uint32_t size = run != 0 ? run : outline_.kernel.invocations();
    const auto over_run = [&](Op op, std::vector<Expr> operands) {
      for (Expr& operand : operands) operand = atom(operand);
      return atom(collective(op, std::move(operands), run));
    };
    const Expr lane = atom(id(Op::local_index) % size);
    if (value->op == Op::workgroup_sum) return over_run(Op::workgroup_sum, {d});
    if (value->op == Op::workgroup_scan) {
      const Expr mirror = atom(size - 1 - lane);
      return over_run(Op::workgroup_shuffle,
                      {over_run(Op::workgroup_scan, {over_run(Op::workgroup_shuffle, {d, mirror})}), mirror});
    }
    if (value->op != Op::workgroup_shuffle) {
      // Equal extremes share the gradient.
      const Expr is_extreme = atom(eq(value->args[0], rewrite(ref(let.symbol))));
      const Expr total = over_run(Op::workgroup_sum, {d});
      return select(is_extreme, total / over_run(Op::workgroup_sum, {cast(d->type, is_extreme)}), 0);
    }
    const Expr& source = let.value()->args[1];
    if (outline_.is_uniform(source))
      return select(eq(lane, value->args[1] % size), over_run(Op::workgroup_sum, {d}), 0);
    if (is_exchange(source, size)) return over_run(Op::workgroup_shuffle, {d, value->args[1]});
    return scatter(d, atom(id(Op::local_index) - lane + value->args[1] % size));
  }

  /// Whether each invocation reads from the one that reads from it.
  bool is_exchange(const Expr& source, std::uint32_t size) const {
    const Expr value = outline_.pure_definition(source);
    if (!value || value->op != Op::bit_xor || (size & (size - 1)) != 0 ||
        !outline_.is_uniform(value->args[1]))
      return false;
    const Expr& self = value->args[0];
    return self->op == Op::local_index ||
           (self->op == Op::local_id &&
            outline_.kernel.workgroup[self->bits] == outline_.kernel.invocations());
  }

  /// Each invocation gets the sum of what was sent to it.
  Expr scatter(const Expr& d, const Expr& to) {
    SymbolRef& sums = mailboxes_[d->type];
    if (!sums)
      declare_shared(sums = make_symbol({SymbolKind::shared_array,
                                         "shuffled",
                                         d->type,
                                         where(),
                                         {constant(outline_.kernel.invocations())}}),
                     false);
    assign(sums, {id(Op::local_index)}, zero_for(d->type));
    shared_barrier();
    emit({.kind = StmtKind::evaluate, .exprs = {atomic(Op::atomic_add, sums, {to}, {d}, where())}});
    shared_barrier();
    return read(sums, {id(Op::local_index)});
  }

  const Reversal& reversal_;
  const Plans& plans_;
  const Block* block_ = nullptr;  ///< That holds the statement being reversed.
  /// Of each variable and array, and of each `let` that a nested block uses.
  std::unordered_map<const Symbol*, SymbolRef> adjoints_;
  std::unordered_map<const Symbol*, Gradient> sums_;  ///< Of a `let`, from the uses in its own block.
  std::unordered_map<const Stmt*, std::vector<const Stmt*>> gathered_across_;
  std::unordered_map<const Stmt*, SymbolRef> gathered_;  ///< By load.
  std::map<DType, SymbolRef> mailboxes_;
};

}  // namespace

Block reverse_kernel(const Reversal& reversal, const Outline& outline, const Owners& owners) {
  const Reverser::Plans plans = plan_accumulations(outline, owners, reversal.active);
  Symbols observed;
  for (const auto& [buffer, adjoint] : reversal.adjoints) observed.insert(adjoint.get());
  Reverser draft(reversal, outline, plans, nullptr);
  Block body = draft.write();
  const Needs needs = draft.finish(reversal.module, body, observed);
  Reverser final(reversal, outline, plans, &needs);
  body = final.write();
  final.finish(reversal.module, body, observed);
  return body;
}

}  // namespace kiln::autodiff
