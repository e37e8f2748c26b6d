#include "tests/reference/mutants.h"

#include <limits>

#include "ir/core/module.h"

namespace kiln::test {

namespace {

using ir::Expr;
using ir::Op;
using ir::Stmt;
using ir::StmtKind;

bool only_leaves(const ir::Block& block) {
  if (block.size() != 1) return false;
  const StmtKind kind = block[0].kind;
  return kind == StmtKind::return_ || kind == StmtKind::break_ || kind == StmtKind::continue_;
}

/// Numbers each chance to make one kind of mistake, and takes the chosen one.
class Mutator {
 public:
  Mutator(Mutation mutation, std::size_t chosen) : mutation_(mutation), chosen_(chosen) {}

  std::size_t chances() const { return chances_; }

  ir::Module run(ir::Module module) {
    for (ir::Decl& decl : module.decls) {
      if (decl.kind == ir::DeclKind::buffer && decl.value && takes(Mutation::drop_write)) decl.value = {};
    }
    for (ir::Kernel& kernel : module.kernels) kernel.body = rewrite(kernel.body);
    return module;
  }

 private:
  bool takes(Mutation mutation) { return mutation == mutation_ && chances_++ == chosen_; }

  ir::Block rewrite(const ir::Block& block) {
    ir::Block result;
    for (Stmt stmt : block) {
      if (stmt.kind == StmtKind::barrier && takes(Mutation::drop_barrier)) continue;
      if (stmt.kind == StmtKind::assign && takes(Mutation::drop_write)) continue;
      for (Expr& expr : stmt.exprs)
        expr = ir::rewrite_expr(expr, [&](const Expr& node) { return rewrite(node); });
      for (ir::Block& inner : stmt.blocks) inner = rewrite(inner);
      if (stmt.kind == StmtKind::assign) shift(stmt.exprs, stmt.indices().size());
      if (stmt.kind == StmtKind::if_ && takes(Mutation::drop_guard)) {
        stmt.exprs[0] = ir::constant(!only_leaves(stmt.blocks[0]));
      }
      if (stmt.kind == StmtKind::barrier && takes(Mutation::guard_barrier)) {
        const Expr is_first = ir::apply(Op::eq, {ir::id(Op::local_index), ir::constant(0U)});
        stmt = Stmt{.kind = StmtKind::if_, .exprs = {is_first}, .blocks = {{stmt}}};
      }
      const bool names_a_value = stmt.kind == StmtKind::let || stmt.kind == StmtKind::evaluate;
      if (names_a_value && ir::is_atomic(stmt.value()->op) && takes(Mutation::plain_atomic)) {
        make_plain(stmt, result);
      } else {
        result.push_back(stmt);
      }
    }
    return result;
  }

  Expr rewrite(const Expr& expr) {
    const bool guards = expr->op == Op::select || expr->op == Op::logical_and;
    if (guards && takes(Mutation::drop_guard)) return expr->args[1];
    if (expr->op != Op::load && !ir::is_atomic(expr->op)) return expr;
    std::vector<Expr> args = expr->args;
    shift(args, ir::indices_of(expr).size());
    return ir::with_args(expr, args);
  }

  void shift(std::vector<Expr>& exprs, std::size_t indices) {
    for (Expr& index : std::span(exprs).first(indices)) {
      for (const Op op : {Op::add, Op::sub}) {
        if (takes(Mutation::shift_index)) index = ir::apply(op, {index, ir::constant(index->type, 1)});
      }
    }
  }

  /// A load, then a store.
  static void make_plain(const Stmt& stmt, ir::Block& out) {
    const Expr& atomic = stmt.value();
    const std::span<const Expr> indices = ir::indices_of(atomic);
    Stmt store{.kind = StmtKind::assign, .symbol = atomic->symbol, .exprs = {indices.begin(), indices.end()}};
    if (stmt.kind == StmtKind::let) {
      out.push_back(
          {.kind = StmtKind::let, .symbol = stmt.symbol, .exprs = {ir::load(store.symbol, store.exprs)}});
    }
    const bool exchanges = atomic->op == Op::atomic_exchange || atomic->op == Op::atomic_compare_exchange;
    if (!exchanges) store.compound = Op::add;
    store.exprs.push_back(atomic->args.back());
    out.push_back(store);
  }

  Mutation mutation_;
  std::size_t chosen_;
  std::size_t chances_ = 0;
};

}  // namespace

std::size_t count_mutants(const Program& program, Mutation mutation) {
  Mutator mutator(mutation, std::numeric_limits<std::size_t>::max());
  mutator.run(ir::module_of(program));
  return mutator.chances();
}

Program make_mutant(const Program& program, Mutation mutation, std::size_t number) {
  return parse(ir::to_program(Mutator(mutation, number).run(ir::module_of(program))).to_text());
}

}  // namespace kiln::test
