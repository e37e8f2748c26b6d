#include "ir/math/math.h"
#include "ir/rewriter.h"
#include "passes/passes.h"

namespace kiln::passes {

namespace {

class MathExpander : public ir::Rewriter {
  ir::Expr on_expr(const ir::Expr& expr) override {
    return info(expr->op).form == ir::Form::math ? emit_math(*this, expr->op, expr->args) : expr;
  }
};

}  // namespace

ir::Module expand_math(const ir::Module& module) { return MathExpander().run(module); }

}  // namespace kiln::passes
