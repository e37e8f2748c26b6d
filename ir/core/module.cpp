#include "ir/core/module.h"

namespace kiln::ir {

std::vector<SymbolRef> Module::buffers() const {
  std::vector<SymbolRef> result;
  for (const Decl& decl : decls) {
    if (decl.kind == DeclKind::buffer) result.push_back(decl.symbol);
  }
  return result;
}

const Decl* Module::find(std::string_view wanted) const {
  for (const Decl& decl : decls) {
    if (decl.symbol && decl.symbol->name == wanted) return &decl;
  }
  return nullptr;
}

Location Module::locate(Span where) const {
  if (where.line == 0 || where.file >= sources.size()) return {};
  const Source& source = sources[where.file];
  Location location{source.name, where.line, where.column, where.length};
  if (!source.text) return location;
  std::string_view rest = *source.text;
  for (std::uint32_t line = 1; line < where.line; ++line) {
    const std::size_t end = rest.find('\n');
    if (end == std::string_view::npos) return location;
    rest.remove_prefix(end + 1);
  }
  location.source_line = rest.substr(0, rest.find_first_of("\r\n"));
  return location;
}

std::vector<Note> Module::callers(Span where) const {
  std::vector<Note> notes;
  while (where.call != 0) {
    const InlinedCall& call = sources[where.file].calls->at(where.call - 1);
    where = call.where;
    if (where.line != 0)
      notes.push_back({"in `" + std::string(call.function) + "`, called here",
                       {sources[where.file].name, where.line, where.column, where.length}});
  }
  return notes;
}

void walk(const Block& block, const std::function<void(const Stmt&)>& visit) {
  for (const Stmt& stmt : block) {
    visit(stmt);
    for (const Block& nested : stmt.blocks) walk(nested, visit);
  }
}

void walk_exprs(const Stmt& stmt, const std::function<void(const Expr&)>& visit) {
  for (const Expr& root : stmt.exprs) {
    for (const Expr& expr : post_order(root)) visit(expr);
  }
}

bool synchronizes(const Stmt& stmt) {
  bool found = stmt.kind == StmtKind::barrier;
  walk_exprs(stmt, [&](const Expr& expr) { found = found || is_collective(expr->op); });
  for (const Block& block : stmt.blocks) {
    for (const Stmt& nested : block) found = found || synchronizes(nested);
  }
  return found;
}

std::size_t count_statements(const Block& block) {
  std::size_t count = 0;
  walk(block, [&](const Stmt&) { ++count; });
  return count;
}

Expr trailing_break(const Block& body) {
  if (body.empty()) return {};
  const Stmt& last = body.back();
  const bool matches = last.kind == StmtKind::if_ && last.blocks.size() == 1 && last.blocks[0].size() == 1 &&
                       last.blocks[0][0].kind == StmtKind::break_;
  return matches ? last.exprs[0] : Expr();
}

}  // namespace kiln::ir
