#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "ir/core/checks.h"
#include "ir/core/operators.h"
#include "ir/core/rewriter.h"
#include "passes/passes.h"
#include "passes/support/helpers.h"

namespace kiln::passes {

using namespace ir;

namespace {

class Normalizer : public Rewriter {
 public:
  explicit Normalizer(bool is_for_gradient) : is_for_gradient_(is_for_gradient) {}

 private:
  void on_kernel(const Kernel& kernel) override {
    walk(kernel.body, [&](const Stmt& stmt) {
      if (stmt.kind == StmtKind::shared) copy(stmt);
    });
    inline_block(kernel.body);
  }

  void on_stmt(const Stmt& stmt) override {
    switch (stmt.kind) {
      case StmtKind::shared: break;
      case StmtKind::let: substitute(stmt.symbol, operand(stmt.value(), stmt.symbol->name)); break;
      case StmtKind::evaluate:
      case StmtKind::print: operands(stmt); break;
      case StmtKind::assign: lower_assign(stmt); break;
      case StmtKind::if_: lower_if(stmt); break;
      case StmtKind::for_: lower_for(stmt); break;
      case StmtKind::while_: lower_while(stmt); break;
      default: emit_over(stmt, operands(stmt));
    }
  }

  // Statements.

  void emit_over(const Stmt& stmt, std::vector<Expr> atoms) {
    Stmt result{stmt.kind, stmt.where, {}, std::move(atoms), {}, stmt.text, {}, stmt.hint, stmt.fault};
    if (stmt.declares()) result.symbol = redeclare(stmt.symbol);
    for (const Block& nested : stmt.blocks) result.blocks.push_back(rewrite(nested));
    emit(std::move(result));
  }

  void lower_assign(const Stmt& stmt) {
    std::vector<Expr> indices = operands(stmt);
    Expr value = std::move(indices.back());
    indices.pop_back();
    const SymbolRef& target = renamed(stmt.symbol);
    if (stmt.compound)
      value = call(*stmt.compound, {target->is_array() ? read(target, indices) : read(target), value});
    assign(target, indices, value);
  }

  void lower_if(const Stmt& stmt) {
    const std::size_t levels = stmt.exprs.size() - 1;
    if (added_levels_ + levels > max_added_levels) {
      chain_branches(stmt);
      return;
    }
    added_levels_ += levels;
    nest_branches(stmt, 0);
    added_levels_ -= levels;
  }

  void nest_branches(const Stmt& stmt, std::size_t first) {
    const Body body = [&] { inline_block(stmt.blocks[first]); };
    if (first == stmt.exprs.size()) {
      body();
      return;
    }
    const Body rest = [&] { nest_branches(stmt, first + 1); };
    if_(operand(stmt.exprs[first]), body, first + 1 < stmt.blocks.size() ? rest : Body(),
        first == 0 ? stmt.hint : Hint::none);
  }

  void chain_branches(const Stmt& stmt) {
    const SymbolRef pending = var("pending", constant(true));
    for (std::size_t i = 0; i < stmt.blocks.size(); ++i) {
      if_(read(pending), [&] {
        if_(i < stmt.exprs.size() ? operand(stmt.exprs[i]) : constant(true), [&] {
          assign(pending, constant(false));
          inline_block(stmt.blocks[i]);
        });
      });
    }
  }

  void lower_for(const Stmt& stmt) {
    const std::vector<Expr> range = operands(stmt);
    const Expr positive = atom(fold_constants(range[2] > 0));
    if (as_constant(positive) == Scalar(true)) {
      emit_over(stmt, range);
      return;
    }
    const Span step = stmt.exprs[2]->where;
    emit({.kind = StmtKind::assert_, .where = step, .exprs = {positive}, .text = std::string(bad_step_text)});
    if_(positive, [&] { emit_over(stmt, range); });
  }

  void lower_while(const Stmt& stmt) {
    Block body = block([&] {
      const Expr condition = operand(stmt.exprs[0]);
      if (as_constant(condition) != Scalar(true))
        if_(logical_not(condition), [&] { emit({StmtKind::break_}); });
      inline_block(stmt.blocks[0]);
    });
    Stmt loop{StmtKind::while_, stmt.where, {}, {constant(true)}};
    loop.blocks.push_back(std::move(body));
    emit(std::move(loop));
  }

  // Expressions.

  std::vector<Expr> operands(const Stmt& stmt) {
    for (const Expr& root : stmt.exprs) run_effects(root);
    std::vector<Expr> atoms;
    atoms.reserve(stmt.exprs.size());
    for (const Expr& root : stmt.exprs) atoms.push_back(lower(root));
    return atoms;
  }

  Expr operand(const Expr& root, const std::string& name = {}) {
    run_effects(root);
    return lower(root, name);
  }

  /// Emits the atomics and collectives, which come first in a statement, and notes what is left that loads.
  void run_effects(const Expr& root) {
    for (const Expr& node : post_order(root)) {
      if (is_atomic(node->op) || is_collective(node->op)) {
        Expr result = lower(node);
        effects_.emplace(node.get(), std::move(result));
      } else if (node->op == Op::load ||
                 std::ranges::any_of(node->args, [&](const Expr& arg) { return loads(arg); })) {
        loading_.insert(node.get());
      }
    }
  }

  bool loads(const Expr& expr) const { return loading_.contains(expr.get()); }
  bool loads_lazily(const Expr& expr) const {
    return is_lazy(expr->op) && (loads(expr->args[1]) || loads(expr->args.back()));
  }

  /// A node whose operands are being emitted.
  struct Frame {
    Expr node;
    Expr guard = {};  ///< Where the node is evaluated, if not everywhere in the block being emitted.
    std::vector<Expr> atoms = {};
  };

  Expr lower(const Expr& root, const std::string& name = {}) {
    std::vector<Frame> stack = {{root}};
    while (true) {
      const Frame& top = stack.back();
      Expr result;
      if (const auto effect = effects_.extract(top.node.get())) {
        result = effect.mapped();
      } else if (top.atoms.size() == 1 && loads_lazily(top.node) && added_levels_ < max_added_levels) {
        result = branch(top.node, top.atoms[0]);
      } else if (top.atoms.size() == top.node->args.size()) {
        result = finish(top);
      } else {
        stack.push_back({top.node->args[top.atoms.size()], next_guard(top)});
        continue;
      }
      stack.pop_back();
      if (stack.empty()) return atom(result, name);
      stack.back().atoms.push_back(atom(result));
    }
  }

  /// Where the frame's next operand is evaluated. Guards stand in for branches that would nest too deeply.
  Expr next_guard(const Frame& frame) {
    const std::size_t position = frame.atoms.size();
    if (position == 0 || !loads_lazily(frame.node)) return frame.guard;
    const bool if_true = position == 1 && frame.node->op != Op::logical_or;
    const Expr needed = if_true ? frame.atoms[0] : logical_not(frame.atoms[0]);
    return atom(frame.guard ? frame.guard & needed : needed);
  }

  Expr finish(const Frame& frame) {
    if (only_steers_gradient(frame.node->op) && !is_for_gradient_) return frame.atoms[0];
    if (!is_access(frame.node) && frame.atoms.empty()) return rewrite(frame.node);
    Node node = *frame.node;
    node.args = frame.atoms;
    if (node.symbol) node.symbol = renamed(node.symbol);
    const Expr result(std::move(node));
    if (frame.guard && is_access(result)) return emit_guarded(*this, frame.guard, result);
    return without_short_circuit(result);
  }

  Expr branch(const Expr& node, const Expr& condition) {
    ++added_levels_;
    const bool else_loads = node->op == Op::select && loads(node->args[2]);
    const SymbolRef result =
        var("", node->op == Op::select && !else_loads ? lower(node->args[2]) : zero(node->type));
    const Body otherwise = [&] { assign(result, lower(node->args[2])); };
    if_(
        node->op == Op::logical_or ? logical_not(condition) : condition,
        [&] { assign(result, lower(node->args[1])); }, else_loads ? otherwise : Body());
    --added_levels_;
    // The left operand stays in the result, so that a branch on it still tells what that operand was.
    if (node->op == Op::select) return ref(result);
    return without_short_circuit(with_args(node, {condition, read(result)}));
  }

  bool is_for_gradient_;
  std::unordered_map<const Node*, Expr> effects_;
  std::unordered_set<const Node*> loading_;
  std::size_t added_levels_ = 0;
};

}  // namespace

Module normalize(const Module& module) { return Normalizer(false).run(module); }

Module normalize_for_gradient(const Module& module) { return Normalizer(true).run(module); }

}  // namespace kiln::passes
