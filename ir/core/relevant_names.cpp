#include "ir/core/relevant_names.h"

#include <unordered_set>

namespace kiln::ir {

namespace {

bool is_made_up(const std::string& name) {
  return name.starts_with('t') && name.size() > 1 &&
         name.find_first_not_of("_0123456789", 1) == std::string::npos;
}

}  // namespace

std::vector<Expr> relevant_names(std::span<const Expr> exprs,
                                 const std::unordered_map<const Symbol*, Expr>& lets) {
  constexpr std::size_t max_names = 8;
  constexpr std::size_t max_definitions = 64;
  std::vector<Expr> roots(exprs.begin(), exprs.end());
  std::vector<Expr> names;
  std::unordered_set<const Symbol*> seen;
  for (std::size_t i = 0; i < roots.size() && i < exprs.size() + max_definitions; ++i) {
    for (const Expr& expr : post_order(roots[i])) {
      if (expr->op != Op::ref || !seen.insert(expr->symbol.get()).second) continue;
      const Symbol& symbol = *expr->symbol;
      const auto let = lets.find(&symbol);
      const bool may_have_changed = i >= exprs.size() && symbol.kind == SymbolKind::variable;
      if (let != lets.end() && (symbol.type == boolean || is_made_up(symbol.name))) {
        roots.push_back(let->second);
      } else if (!may_have_changed && names.size() < max_names) {
        names.push_back(expr);
      }
    }
  }
  return names;
}

}  // namespace kiln::ir
