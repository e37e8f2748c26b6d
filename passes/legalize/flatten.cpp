#include <unordered_map>

#include "ir/core/operators.h"
#include "ir/core/rewriter.h"
#include "ir/core/tiles.h"
#include "passes/legalize/tiles/warpgroups.h"
#include "passes/passes.h"
#include "passes/support/flat_views.h"
#include "passes/support/helpers.h"

namespace kiln::passes {

using namespace ir;

namespace {

// An element that is in bounds has a position below 2^32, so u32 arithmetic finds it even where a term wraps.
class Flattener : public Rewriter {
 public:
  explicit Flattener(FlatViews& views) : views_(views) {}

 private:
  /// The sizes are u32 atoms, computed at the top of the kernel.
  struct Layout {
    SymbolRef flat;
    std::vector<Expr> inner_dims = {};  ///< Of a dense array: all but the first.
    std::vector<Expr> strides = {};
    Expr offset = {};
    SymbolRef swizzled = {};  ///< The array itself, if warpgroups read it.
  };

  void on_kernel(const Kernel& kernel) override {
    layouts_ = {};
    const bool swizzles = uses_warpgroups(kernel);
    for (const Stmt& stmt : kernel.body) {
      if (stmt.kind != StmtKind::shared || stmt.hint == Hint::none) continue;
      if (swizzles) {
        layouts_[stmt.symbol.get()] = {.flat = flat_array(stmt.symbol), .swizzled = stmt.symbol};
        continue;
      }
      Symbol padded = *stmt.symbol;
      padded.dims.back() = constant(u32, padded_pitch(padded));
      layouts_[stmt.symbol.get()] = layout_for(make_symbol(std::move(padded)));
    }
    walk_accesses(kernel.body, [&](const SymbolRef& array, std::span<const Expr>) { layout_of(array); });
    inline_block(kernel.body);
  }

  void on_stmt(const Stmt& stmt) override {
    if (!stmt.symbol || !stmt.symbol->is_array()) {
      copy(stmt);
      return;
    }
    const Layout& layout = layout_of(stmt.symbol);
    std::vector<Expr> exprs;
    exprs.reserve(stmt.exprs.size());
    for (const Expr& expr : stmt.exprs) exprs.push_back(rewrite(expr));
    if (is_store(stmt)) exprs = {position(layout, std::span(exprs).first(exprs.size() - 1)), exprs.back()};
    emit({.kind = stmt.kind,
          .where = stmt.where,
          .symbol = layout.flat,
          .exprs = std::move(exprs),
          .hint = stmt.hint});
  }

  // No array is redeclared, so an access still names the old symbol.
  Expr on_expr(const Expr& expr) override {
    if (!is_access(expr)) return expr;
    const Layout& layout = layout_of(expr->symbol);
    const std::span<const Expr> indices = indices_of(expr);
    Node node = *expr;
    node.symbol = layout.flat;
    node.args = {position(layout, indices)};
    for (const Expr& value : std::span(expr->args).subspan(indices.size())) node.args.push_back(value);
    return Expr(std::move(node));
  }

  const Layout& layout_of(const SymbolRef& array) {
    if (const auto found = layouts_.find(array.get()); found != layouts_.end()) return found->second;
    return layouts_[array.get()] = layout_for(array);
  }

  Layout layout_for(const SymbolRef& array) {
    const auto word = [&](const Expr& size) { return emit_size(*this, cast(u32, size)); };
    Layout layout{flat_array(array)};
    for (const Expr& stride : array->strides) layout.strides.push_back(word(stride));
    for (std::size_t i = 1; array->strides.empty() && i < array->dims.size(); ++i) {
      layout.inner_dims.push_back(word(array->dims[i]));
    }
    if (array->offset) layout.offset = word(array->offset);
    return layout;
  }

  SymbolRef flat_array(const SymbolRef& array) {
    if (array->kind == SymbolKind::buffer) return views_.of(array, array->type);
    if (array->kind == SymbolKind::view) return views_.of(array->base, array->type);
    Symbol flat = *array;
    flat.dims = {constant(u32, *array->constant_size())};
    return make_symbol(std::move(flat));
  }

  // Outer indices are summed first, since they tend to change least often.
  Expr position(const Layout& layout, std::span<const Expr> indices) {
    if (layout.swizzled) return atom(tiles::swizzled_position(*layout.swizzled, indices));
    const auto plus = [](const Expr& sum, const Expr& term) { return sum ? sum + term : term; };
    const bool dense = layout.strides.empty();
    Expr sum = dense ? Expr() : layout.offset;
    for (std::size_t i = 0; i < indices.size(); ++i) {
      const Expr index = cast(u32, indices[i]);
      if (dense) {
        sum = i == 0 ? index : sum * layout.inner_dims[i - 1] + index;
      } else {
        sum = plus(sum, index * layout.strides[i]);
      }
    }
    if (dense && layout.offset) sum = plus(sum, layout.offset);
    return sum ? atom(sum) : zero(u32);
  }

  FlatViews& views_;
  std::unordered_map<const Symbol*, Layout> layouts_;
};

}  // namespace

Module flatten(const Module& module) {
  FlatViews views(module);
  Module result = Flattener(views).run(module);
  result.decls.insert(result.decls.end(), views.decls().begin(), views.decls().end());
  return result;
}

}  // namespace kiln::passes
