#include "ir/core/rewriter.h"
#include "ir/math/math.h"
#include "passes/legalize/tiles/product.h"
#include "passes/passes.h"

namespace kiln::passes {

namespace {

class MathExpander : public ir::Rewriter {
 public:
  explicit MathExpander(bool keep_exponentials) : keep_exponentials_(keep_exponentials) {}

 private:
  void on_kernel(const ir::Kernel& kernel) override {
    is_inexact_ = tiles::multiplies_floats_in_warps(kernel);
    inline_block(kernel.body);
  }

  ir::Expr on_expr(const ir::Expr& expr) override {
    if (is_inexact_ && expr->op == ir::Op::exp2 && expr->type == f32) return expr;
    if (keep_exponentials_ && (expr->op == ir::Op::exp || expr->op == ir::Op::exp2)) return expr;
    return info(expr->op).form == ir::Form::math ? emit_math(*this, expr->op, expr->args) : expr;
  }

  bool keep_exponentials_;
  bool is_inexact_ = false;
};

}  // namespace

ir::Module expand_math(const ir::Module& module, bool keeps_exponentials) {
  return MathExpander(keeps_exponentials).run(module);
}

}  // namespace kiln::passes
