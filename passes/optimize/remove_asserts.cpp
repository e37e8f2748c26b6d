#include "ir/core/rewriter.h"
#include "passes/passes.h"

namespace kiln::passes {

namespace {

class AssertRemover : public ir::Rewriter {
  void on_stmt(const ir::Stmt& stmt) override {
    if (stmt.kind != ir::StmtKind::assert_) copy(stmt);
  }
};

}  // namespace

ir::Module remove_asserts(const ir::Module& module) { return AssertRemover().run(module); }

}  // namespace kiln::passes
