#include <algorithm>
#include <memory_resource>
#include <unordered_map>
#include <utility>

#include "ir/core/rewriter.h"
#include "passes/optimize/simplify.h"
#include "passes/passes.h"
#include "passes/support/helpers.h"

namespace kiln::passes {

using namespace ir;

namespace {

/// Compares operations over atoms, and the `ref`s of variables.
struct SameOperation {
  bool operator()(const Expr& a, const Expr& b) const {
    if (!same_atom(a, b)) return false;
    if (std::ranges::equal(a->args, b->args, same_atom)) return true;
    return is_commutative(a->op) && same_atom(a->args[0], b->args[1]) && same_atom(a->args[1], b->args[0]);
  }
};

struct HashOperation {
  static std::size_t mix(std::uint64_t bits) {
    bits = (bits ^ bits >> 31) * 0x9e37'79b9'7f4a'7c15;
    return bits ^ bits >> 29;
  }
  static std::size_t of_node(const Expr& node) {
    return mix(mix(node->bits) + std::hash<SymbolRef>()(node->symbol) + static_cast<std::size_t>(node->op));
  }
  std::size_t operator()(const Expr& expr) const {
    std::size_t hash = of_node(expr);
    for (const Expr& arg : expr->args) hash = (is_commutative(expr->op) ? hash : mix(hash)) + of_node(arg);
    return hash;
  }
};

/// The atoms in scope that hold the value of an operation, or the present value of a variable.
class KnownValues {
 public:
  Expr find(const Expr& key) const {
    const auto found = values_.find(key);
    return found == values_.end() ? Expr() : found->second;
  }
  /// A null `atom` forgets the value.
  void set(const Expr& key, Expr atom) {
    Expr& slot = values_[key];
    trail_.emplace_back(&slot, std::exchange(slot, std::move(atom)));
  }

  std::size_t mark() const { return trail_.size(); }
  void undo_to(std::size_t mark) {
    for (; trail_.size() > mark; trail_.pop_back()) *trail_.back().first = std::move(trail_.back().second);
  }

 private:
  std::pmr::monotonic_buffer_resource arena_;
  std::pmr::unordered_map<Expr, Expr, HashOperation, SameOperation> values_{&arena_};
  std::vector<std::pair<Expr*, Expr>> trail_;
};

class Folder : public Rewriter {
 public:
  explicit Folder(const Module& module) {
    for (const Decl& decl : module.decls) {
      if (decl.kind != DeclKind::let) continue;
      if (const Expr value = fold_uniform(decl.value); is_atom(value)) substitute(decl.symbol, value);
    }
  }

 private:
  Expr fold_uniform(const Expr& expr) {
    return rewrite_expr(
        expr, [&](const Expr& node) { return node->op == Op::ref ? rewrite(node) : fold_constants(node); });
  }

  void on_kernel(const Kernel& kernel) override {
    for (std::size_t axis = 0; axis < 3; ++axis)
      groups_[axis] = as_constant(fold_uniform(kernel.groups[axis]));
    const std::size_t mark = known_.mark();
    inline_block(kernel.body);
    known_.undo_to(mark);
  }

  Expr on_expr(const Expr& expr) override {
    return info(expr->op).form == Form::id ? simplest_id(expr->op, static_cast<unsigned>(expr->bits)) : expr;
  }

  Expr simplest_id(Op op, unsigned axis) const {
    const std::uint32_t size = kernel().workgroup[axis];
    const bool one_group = groups_[axis] && groups_[axis]->bits() == 1;
    if (op == Op::group_size) return constant(size);
    if (op == Op::num_groups && groups_[axis]) return constant(u32, *groups_[axis]);
    if ((op == Op::local_id && size == 1) || (op == Op::group_id && one_group)) return zero(u32);
    if (op == Op::global_id && size == 1) return simplest_id(Op::group_id, axis);
    if (op == Op::global_id && one_group) return simplest_id(Op::local_id, axis);
    if (op == Op::local_index && size == kernel().invocations()) return simplest_id(Op::local_id, 0);
    return id(op, axis);
  }

  void on_stmt(const Stmt& stmt) override {
    if (stmt.kind == StmtKind::let) {
      fold_let(stmt);
    } else if (stmt.symbol && stmt.symbol->kind == SymbolKind::variable) {
      fold_assignment(stmt);
    } else if (stmt.kind == StmtKind::if_) {
      fold_if(stmt);
    } else if (stmt.kind == StmtKind::for_) {
      fold_for(stmt);
    } else if (!stmt.blocks.empty()) {
      copy_with_scopes(stmt);
    } else if (stmt.kind != StmtKind::assert_ || as_constant(rewrite(stmt.exprs[0])) != Scalar(true)) {
      copy(stmt);
    }
  }

  void fold_let(const Stmt& stmt) {
    Expr value = rewrite(stmt.value());
    const bool pure = !touches_state(value);
    if (pure) value = simplify(value, definitions_);
    if (const Expr same = is_atom(value) ? value : known_.find(value)) {
      substitute(stmt.symbol, same);
      return;
    }
    const SymbolRef symbol = redeclare(stmt.symbol);
    if (pure) definitions_.emplace(symbol, value);
    const bool never_changes = value->op == Op::load && value->symbol->access == BufferAccess::read;
    if (pure || never_changes || value->op == Op::ref) known_.set(value, ref(symbol, stmt.where));
    emit({StmtKind::let, stmt.where, symbol, {std::move(value)}});
  }

  void fold_assignment(const Stmt& stmt) {
    const Expr value = rewrite(stmt.value());
    const Expr variable = ref(stmt.declares() ? redeclare(stmt.symbol) : renamed(stmt.symbol));
    if (const Expr old = known_.find(variable); old && same_atom(old, value)) return;
    known_.set(variable, value);
    emit({stmt.kind, stmt.where, variable->symbol, {value}});
  }

  void fold_if(const Stmt& stmt) {
    const std::optional<Scalar> condition = as_constant(rewrite(stmt.exprs[0]));
    const bool breaks = !stmt.blocks[0].empty() && stmt.blocks[0][0].kind == StmtKind::break_;
    if (condition == Scalar(false)) {
      if (stmt.has_else()) inline_block(stmt.blocks[1]);
    } else if (condition && !breaks) {
      inline_block(stmt.blocks[0]);
    } else {
      copy_with_scopes(stmt);
    }
  }

  void fold_for(const Stmt& stmt) {
    const std::array range = {rewrite(stmt.exprs[0]), rewrite(stmt.exprs[1]), rewrite(stmt.exprs[2])};
    const std::optional<std::uint64_t> trips = same_atom(range[0], range[1]) ? 0 : constant_trips(range);
    if (!trips || *trips > 1 || (*trips == 1 && trailing_break(stmt.blocks[0]))) {
      copy_with_scopes(stmt);
    } else if (*trips == 1) {
      substitute(stmt.symbol, range[0]);
      inline_block(stmt.blocks[0]);
    }
  }

  void copy_with_scopes(const Stmt& stmt) {
    Stmt result{.kind = stmt.kind, .where = stmt.where, .text = stmt.text, .hint = stmt.hint};
    for (const Expr& expr : stmt.exprs) result.exprs.push_back(rewrite(expr));
    if (stmt.symbol) result.symbol = redeclare(stmt.symbol);
    if (stmt.is_loop()) forget_assigned(stmt.blocks[0]);
    for (const Block& nested : stmt.blocks) {
      const std::size_t mark = known_.mark();
      result.blocks.push_back(rewrite(nested));
      known_.undo_to(mark);
    }
    if (!stmt.is_loop()) {
      for (const Block& nested : result.blocks) forget_assigned(nested);
    }
    emit(std::move(result));
  }

  void forget_assigned(const Block& block) {
    walk(block, [&](const Stmt& stmt) {
      if (stmt.kind != StmtKind::assign || stmt.symbol->is_array()) return;
      if (const Expr variable = ref(renamed(stmt.symbol)); known_.find(variable)) known_.set(variable, {});
    });
  }

  std::array<std::optional<Scalar>, 3> groups_;
  KnownValues known_;
  Definitions definitions_;
};

}  // namespace

Module fold(const Module& module) { return remove_dead_code(Folder(module).run(module)); }

}  // namespace kiln::passes
