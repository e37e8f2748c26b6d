#include <algorithm>
#include <iterator>

#include "ir/builder/placement.h"

namespace kiln::detail {

namespace {

using ir::Block;
using ir::Stmt;
using ir::StmtKind;

template <class T>
void append(std::vector<T>& to, std::vector<T>& from) {
  to.insert(to.end(), std::make_move_iterator(from.begin()), std::make_move_iterator(from.end()));
}

/// Turns `else { if c { ... } }` into `else if c { ... }`.
void chain_else_if(Stmt& stmt) {
  if (stmt.blocks.size() != 2 || stmt.blocks[1].size() != 1 || stmt.blocks[1][0].kind != StmtKind::if_)
    return;
  Stmt inner = std::move(stmt.blocks[1][0]);
  stmt.blocks.pop_back();
  append(stmt.exprs, inner.exprs);
  append(stmt.blocks, inner.blocks);
}

/// Turns `while true { if !c { break } ... }` into `while c { ... }`.
void lift_condition(Stmt& loop) {
  Block& body = loop.blocks[0];
  const Stmt& test = body.front();
  const bool is_exit = test.kind == StmtKind::if_ && test.exprs[0]->op == ir::Op::logical_not;
  if (!is_exit) return;
  const bool only_breaks =
      test.blocks.size() == 1 && test.blocks[0].size() == 1 && test.blocks[0][0].kind == StmtKind::break_;
  if (!only_breaks) return;
  loop.exprs[0] = test.exprs[0]->args[0];
  body.erase(body.begin());
}

class Assembler {
 public:
  explicit Assembler(const Recording& recording)
      : recording_(recording),
        placement_(place(recording)),
        values_(placement_.instances.size()),
        before_step_(recording.steps.size()),
        in_arm_(placement_.arms) {}

  ir::Module run() {
    for (InstanceId id = values_.size(); id-- > 0;) values_[id] = compute(placement_.instances[id]);
    ir::Module module = recording_.module;
    for (const StepId step : recording_.scopes[0].steps) {
      for (const Stmt& let : before_step_[step]) {
        module.decls.push_back({ir::DeclKind::let, let.where, let.symbol, let.value()});
      }
      if (std::holds_alternative<ir::Decl>(recording_.steps[step].item)) {
        module.decls.push_back(declaration(step));
      } else {
        module.kernels.push_back(kernel(step));
      }
    }
    return module;
  }

 private:
  std::vector<ir::Expr> trees(const std::vector<ir::Expr>& graphs, std::size_t first_operand) const {
    std::vector<ir::Expr> result = graphs;
    for (std::size_t i = 0; i < result.size(); ++i) {
      if (const InstanceId id = placement_.operands[first_operand + i]; id != atom) result[i] = values_[id];
    }
    return result;
  }

  std::vector<ir::Expr> trees(StepId step) const {
    return trees(recording_.steps[step].exprs, placement_.first_operand_of_step[step]);
  }

  /// Emits what the instance needs at its place, and returns the tree that its users hold.
  ir::Expr compute(const Instance& instance) {
    const Place place = instance.place;
    Block& out = place.arm != 0 ? in_arm_[place.arm] : before_step_[place.step];
    // A fresh node even where the operands are the same, since a node with two instances must not be shared.
    ir::Node node = *instance.node;
    node.args = trees(node.args, instance.first_operand);
    if (has_statements_in_arms(instance)) return branch(node, instance.first_arm, out);
    ir::Expr value(std::move(node));
    if (!instance.named) return value;
    if (instance.uses == 0 && ir::is_atomic(value->op)) {
      out.push_back({.kind = StmtKind::evaluate, .where = value->where, .exprs = {value}});
      return {};
    }
    const bool is_outer = recording_.steps[place.step].scope == 0;
    const ir::SymbolRef symbol = ir::make_symbol(
        {is_outer ? ir::SymbolKind::uniform : ir::SymbolKind::value, "", value->type, value->where});
    out.push_back({.kind = StmtKind::let, .where = value->where, .symbol = symbol, .exprs = {value}});
    return ir::ref(symbol, value->where);
  }

  bool has_statements_in_arms(const Instance& instance) const {
    if (instance.first_arm == 0) return false;
    const std::span<const Block> arms(&in_arm_[instance.first_arm], instance.node->args.size() - 1);
    return !std::ranges::all_of(arms, &Block::empty);
  }

  /// Emits a lazy node as a variable and an `if`.
  ir::Expr branch(const ir::Node& node, ArmId first_arm, Block& out) {
    const ir::SymbolRef result = ir::make_symbol({ir::SymbolKind::variable, "", node.type, node.where});
    const ir::Expr initial = ir::constant(node.type, node.op == ir::Op::logical_or ? 1 : 0);
    Stmt choice{.kind = StmtKind::if_, .where = node.where, .exprs = {node.args[0]}};
    if (node.op == ir::Op::logical_or)
      choice.exprs[0] = ir::apply(ir::Op::logical_not, {node.args[0]}, node.where);
    for (std::size_t i = 1; i < node.args.size(); ++i) {
      Block& arm = choice.blocks.emplace_back(std::move(in_arm_[first_arm + i - 1]));
      arm.push_back(
          {.kind = StmtKind::assign, .where = node.where, .symbol = result, .exprs = {node.args[i]}});
    }
    out.push_back({.kind = StmtKind::var, .where = node.where, .symbol = result, .exprs = {initial}});
    out.push_back(std::move(choice));
    return ir::ref(result, node.where);
  }

  ir::Decl declaration(StepId step) const {
    ir::Decl decl = std::get<ir::Decl>(recording_.steps[step].item);
    const std::vector<ir::Expr> exprs = trees(step);
    auto next = exprs.begin();
    if (decl.kind == ir::DeclKind::let || decl.kind == ir::DeclKind::require) {
      decl.value = *next;
      return decl;
    }
    ir::Symbol& symbol = edit(decl.symbol);
    for (ir::Expr& dim : symbol.dims) dim = *next++;
    for (ir::Expr& stride : symbol.strides) stride = *next++;
    if (symbol.offset) symbol.offset = *next;
    return decl;
  }

  ir::Kernel kernel(StepId step) {
    ir::Kernel kernel = std::get<ir::Kernel>(recording_.steps[step].item);
    std::ranges::copy(trees(step), kernel.groups.begin());
    fill(kernel.body, recording_.steps[step].blocks[0]);
    return kernel;
  }

  /// Turns `let t = e; let x = t`, where nothing else uses `t`, into `let x = e`.
  bool takes_over_let(StepId step, Block& block) const {
    const Stmt& stmt = std::get<Stmt>(recording_.steps[step].item);
    if (stmt.kind != StmtKind::let || block.empty() || block.back().kind != StmtKind::let) return false;
    const InstanceId value = placement_.operands[placement_.first_operand_of_step[step]];
    if (value == atom || placement_.instances[value].uses > 1) return false;
    if (values_[value]->symbol != block.back().symbol) return false;
    block.back().symbol = stmt.symbol;
    return true;
  }

  void fill(Block& block, ScopeId scope) {
    for (const StepId id : recording_.scopes[scope].steps) {
      append(block, before_step_[id]);
      const Step& step = recording_.steps[id];
      if (!std::holds_alternative<Stmt>(step.item)) continue;
      if (takes_over_let(id, block)) continue;
      Stmt& stmt = block.emplace_back(std::get<Stmt>(step.item));
      stmt.exprs = trees(id);
      stmt.blocks.resize(step.blocks.size());
      for (std::size_t i = 0; i < step.blocks.size(); ++i) fill(stmt.blocks[i], step.blocks[i]);
      if (stmt.kind == StmtKind::if_) chain_else_if(stmt);
      if (stmt.kind == StmtKind::while_) lift_condition(stmt);
    }
  }

  const Recording& recording_;
  Placement placement_;
  std::vector<ir::Expr> values_;  // By instance.
  std::vector<Block> before_step_;
  std::vector<Block> in_arm_;
};

}  // namespace

ir::Module assemble(const Recording& recording) { return Assembler(recording).run(); }

}  // namespace kiln::detail
