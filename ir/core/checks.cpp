#include "ir/core/checks.h"

#include <tuple>

#include <fmt/core.h>

namespace kiln::ir {

std::string out_of_bounds_text(AccessKind kind, const Symbol& array) {
  constexpr std::array<std::string_view, 3> verbs = {"a load from", "a store to", "an atomic on"};
  return fmt::format("{} `{}` is out of bounds", verbs.at(static_cast<std::size_t>(kind)), array.name);
}

void walk_own_accesses(const Stmt& stmt, const std::function<void(const Symbol&, AccessKind, Span)>& visit) {
  walk_exprs(stmt, [&](const Expr& expr) {
    if (!expr->symbol || !expr->symbol->is_array()) return;
    visit(*expr->symbol, is_atomic(expr->op) ? AccessKind::atomic : AccessKind::load,
          expr->where.line != 0 ? expr->where : stmt.where);
  });
  if (stmt.kind != StmtKind::assign || !stmt.symbol->is_array()) return;
  if (stmt.compound) visit(*stmt.symbol, AccessKind::load, stmt.where);
  visit(*stmt.symbol, AccessKind::store, stmt.where);
}

std::strong_ordering CheckSite::operator<=>(const CheckSite& other) const {
  const auto fields = [](const CheckSite& site) {
    return std::tie(site.where.file, site.where.line, site.where.column, site.where.call, site.text,
                    site.regions);
  };
  return fields(*this) <=> fields(other);
}

void walk_in_regions(const Block& block, const std::function<void(const Stmt&, const std::string&)>& visit,
                     const std::string& regions) {
  for (const Stmt& stmt : block) {
    visit(stmt, regions);
    if (stmt.kind == StmtKind::region) {
      walk_in_regions(stmt.blocks[0], visit, regions.empty() ? stmt.text : regions + "/" + stmt.text);
    } else {
      for (const Block& nested : stmt.blocks) walk_in_regions(nested, visit, regions);
    }
  }
}

void walk_check_sites(const Block& body, const std::function<void(CheckSite)>& visit) {
  walk_in_regions(body, [&](const Stmt& stmt, const std::string& regions) {
    const auto site = [&](Span where, std::string text) {
      visit({where.line != 0 ? where : stmt.where, std::move(text), regions});
    };
    walk_own_accesses(stmt, [&](const Symbol& array, AccessKind kind, Span where) {
      site(where, out_of_bounds_text(kind, array));
    });
    if (stmt.kind == StmtKind::assert_) site(stmt.where, stmt.text);
    if (stmt.kind == StmtKind::for_) site(stmt.exprs[2]->where, std::string(bad_step_text));
  });
}

}  // namespace kiln::ir
