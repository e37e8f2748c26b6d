#pragma once

#include "ir/core/module.h"

namespace kiln::passes {

/// Decides each condition that value ranges prove, so that the checks that can never fail are gone; settles
/// `min` and `max` likewise. Ranges come from `require`, the ids, loop bounds and branch conditions.
/// Needs: one operation a `let`, exits structured, checks inserted. Keeps: every result and every fault.
ir::Module remove_proven_checks(const ir::Module& module);

/// Makes a loop that still has checks in two versions, and one test before it choose the one without them.
/// Needs: the same, and proven checks removed. Keeps: every result and every fault.
ir::Module version_loops(const ir::Module& module);

/// Whether `stmt` is a bounds check: an `if` around an access, whose `else` reports the fault.
inline bool is_bounds_check(const ir::Stmt& stmt) {
  return stmt.kind == ir::StmtKind::if_ && stmt.has_else() && stmt.blocks[1].size() == 1 &&
         stmt.blocks[1][0].kind == ir::StmtKind::assert_ &&
         stmt.blocks[1][0].fault == ErrorCode::out_of_bounds;
}

}  // namespace kiln::passes
