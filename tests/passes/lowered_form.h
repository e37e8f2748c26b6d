#pragma once

// Checks what passes/pipeline.h promises, as far as that can be read off the program without running it.

#include <algorithm>
#include <string>
#include <unordered_map>
#include <utility>

#include <kiln/target.h>

#include "ir/core/module.h"
#include "ir/text/print.h"

namespace kiln::test {

class LoweredForm {
 public:
  /// The first promise that `module` breaks, or "".
  static std::string violation(const ir::Module& module, const Target& target) {
    LoweredForm form(target);
    for (const ir::Kernel& kernel : module.kernels) form.block(kernel.body, nullptr);
    return form.violation_;
  }

 private:
  using Expr = ir::Expr;
  using Kind = ir::StmtKind;
  using Op = ir::Op;

  explicit LoweredForm(const Target& target) : target_(target) {}

  void expect(bool holds, const char* promise, const Expr& where = {}) {
    if (!holds && violation_.empty()) violation_ = promise + (where ? ": " + ir::print(where) : "");
  }

  void block(const ir::Block& stmts, const ir::Stmt* parent) {
    for (const ir::Stmt& stmt : stmts) {
      expect(stmt.kind != Kind::shared || parent == nullptr, "`shared` is at the top level");
      statement(stmt);
      const bool ends_loop = parent != nullptr && parent->is_loop() && &stmt == &stmts.back();
      if (ends_loop && ir::trailing_break(stmts)) return;
      for (const ir::Block& nested : stmt.blocks) block(nested, &stmt);
    }
  }

  void statement(const ir::Stmt& stmt) {
    expect(stmt.kind != Kind::break_, "a `break` ends its loop's body");
    expect(stmt.kind != Kind::continue_ && stmt.kind != Kind::return_ && stmt.kind != Kind::print &&
               !stmt.compound,
           "no `continue`, `return`, `print` or `+=`");
    expect(stmt.kind != Kind::if_ || stmt.exprs.size() == 1, "no `else if`");
    expect(stmt.kind != Kind::while_ || as_constant(stmt.exprs[0]) == Scalar(true), "`while true`");
    if (stmt.kind == Kind::assign && stmt.symbol->is_array()) access(*stmt.symbol, stmt.indices());
    if (stmt.kind == Kind::let) definitions_.emplace(stmt.symbol.get(), stmt.value());
    const bool computes = stmt.kind == Kind::let || stmt.kind == Kind::evaluate;
    if (computes) operation(stmt.value());
    for (const Expr& operand : computes ? stmt.value()->args : stmt.exprs) {
      expect(is_atom(operand) && operand->op != Op::group_size, "operands are atoms", operand);
    }
  }

  void access(const ir::Symbol& array, std::span<const Expr> indices) {
    expect(indices.size() == 1 && indices[0]->type == u32, "one u32 index");
    expect(array.strides.empty() && !array.offset, "dense arrays");
  }

  void operation(const Expr& expr) {
    const Op op = expr->op;
    if (op == Op::load || is_atomic(op)) access(*expr->symbol, indices_of(expr));
    const bool in_warp = target_.has(Target::Feature::shuffles) && expr->bits >= 2 &&
                         std::cmp_less_equal(expr->bits, target_.subgroup_size());
    const bool kept = op == Op::workgroup_shuffle ? in_warp : target_.is_cpu() && op != Op::workgroup_scan;
    const bool scales = target_.has(Target::Feature::scalef) && (op == Op::exp || op == Op::exp2);
    expect((info(op).form != ir::Form::math || scales) && (!is_collective(op) || kept), "expanded", expr);
    for (const Op gone :
         {Op::logical_and, Op::logical_or, Op::clamp, Op::ceil_div, Op::isnan, Op::group_size}) {
      expect(op != gone, "expanded", expr);
    }
    if ((op == Op::div || op == Op::rem) && is_integer(expr->type))
      expect(is_safe_divisor(expr->args[1]), "safe divisor", expr);
    if (op == Op::shl || op == Op::shr) expect(is_safe_count(expr->args[1]), "short shift", expr);
    if (op == Op::cast) {
      expect(may_cast(expr->type, expr->args[0]->type) && may_cast(expr->args[0]->type, expr->type),
             "simple cast", expr);
    }
    if (target_.kind() == Target::Kind::vulkan) expect(vulkan_has(op, expr->type), "Vulkan has it", expr);
  }

  Expr source(const Expr& atom) const {
    const auto found = definitions_.find(atom->symbol.get());
    return found == definitions_.end() ? atom : found->second;
  }

  bool is_safe_divisor(const Expr& atom) const {
    if (const auto value = as_constant(atom))
      return value->bits() != 0 && !(is_signed(atom->type) && value->to_int() == -1);
    const Expr guard = source(atom);
    return guard->op == Op::select && std::ranges::any_of(guard->args, [](const Expr& arg) {
             return arg->op == Op::constant && arg->bits == 1;
           });
  }

  bool is_safe_count(const Expr& atom) const {
    if (atom->op == Op::constant) return atom->bits < 8 * size_of(atom->type);
    const Expr mask = source(atom);
    return mask->op == Op::bit_and && is_safe_count(mask->args[1]);
  }

  static bool may_cast(DType side, DType other) {
    if (side == f16) return other == f32;
    return side != bf16 && (size_of(side) >= 4 || (is_integer(other) && size_of(other) >= 4));
  }

  bool vulkan_has(Op op, DType type) const {
    if (ir::is_dot4(op)) return target_.has(Target::Feature::integer_dot);
    if (op == Op::min || op == Op::max) return !is_float(type);
    if (op == Op::popcount || op == Op::mul_hi) return size_of(type) == 4;
    return op != Op::trunc && op != Op::clz && (op != Op::rem || !is_signed(type));
  }

  Target target_;
  std::string violation_;
  std::unordered_map<const ir::Symbol*, Expr> definitions_;
};

}  // namespace kiln::test
