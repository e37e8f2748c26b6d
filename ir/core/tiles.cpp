#include "ir/core/tiles.h"

#include <algorithm>
#include <unordered_set>

namespace kiln::ir {

bool uses_tiles(const Kernel& kernel) {
  bool found = false;
  walk(kernel.body, [&](const Stmt& stmt) {
    found = found || is_tile(stmt.symbol) || is_parallel(stmt) || is_tile_operation(stmt);
  });
  return found;
}

bool uses_warpgroups(const Kernel& kernel) {
  bool found = false;
  walk(kernel.body, [&](const Stmt& stmt) { found = found || is_warpgroup_step(stmt); });
  return found;
}

std::uint32_t extent(const Symbol& array, int axis) {
  return static_cast<std::uint32_t>((axis < 0 ? array.dims.end() : array.dims.begin())[axis]->bits);
}

ParallelLoop::ParallelLoop(const Stmt& loop)
    : row(loop.symbol), rows(static_cast<std::uint32_t>(loop.exprs[1]->bits)), body(loop.blocks.data()) {
  if (body->size() == 1 && is_parallel(body->front())) {
    const Stmt& inner = body->front();
    column = inner.symbol;
    columns = static_cast<std::uint32_t>(inner.exprs[1]->bits);
    body = inner.blocks.data();
  }
  std::unordered_set<const Symbol*> seen = {row.get(), column.get()};
  walk(*body, [&](const Stmt& stmt) {
    walk_exprs(stmt, [&](const Expr& node) {
      visits_tiles = visits_tiles || is_tile(node->symbol);
      if (is_atomic(node->op)) written.push_back(node->symbol.get());
      if (node->op == Op::ref && node->symbol->kind != SymbolKind::uniform &&
          seen.insert(node->symbol.get()).second)
        captured.push_back(node->symbol);
    });
    if (stmt.declares()) seen.insert(stmt.symbol.get());
    if (stmt.kind != StmtKind::assign) return;
    if (is_tile(stmt.symbol)) {
      visits_tiles = assigns_tiles = true;
    } else if (stmt.symbol->is_array() && stmt.symbol->kind != SymbolKind::private_array) {
      written.push_back(stmt.symbol.get());
    }
  });
}

std::vector<Expr> indices_in(const Expr& slice, const Expr& row, const Expr& column) {
  std::vector<Expr> indices = slice->args;
  indices.push_back(is_transposed(slice) ? column : row);
  indices.push_back(is_transposed(slice) ? row : column);
  return indices;
}

Op combiner_of_rows(Op op) { return op == Op::tile_sum ? Op::add : op == Op::tile_min ? Op::min : Op::max; }

bool are_parts_of_one(const Stmt& a, const Stmt& b) {
  if (a.kind != StmtKind::let || b.kind != StmtKind::let || !is_matrix_instruction(a.value()->op))
    return false;
  const Node &first = *a.value(), &second = *b.value();
  const auto same = [](const Expr& x, const Expr& y) {
    return x->op == y->op && x->bits == y->bits && x->symbol == y->symbol;
  };
  return first.op == second.op && first.bits >> 2 == second.bits >> 2 && first.symbol == second.symbol &&
         std::ranges::equal(first.args, second.args, same);
}

}  // namespace kiln::ir
