#include "passes/autodiff/tidy.h"

#include <algorithm>

#include "ir/core/rewriter.h"
#include "passes/autodiff/outline.h"
#include "passes/support/helpers.h"

namespace kiln::autodiff {

using namespace ir;

namespace {

class RegionRemover : public Rewriter {
  void on_stmt(const Stmt& stmt) override {
    stmt.kind == StmtKind::region ? inline_block(stmt.blocks[0]) : copy(stmt);
  }
};

bool is_same_element(const SymbolRef& array, std::span<const Expr> indices, const Stmt& store) {
  return array == store.symbol && std::ranges::equal(indices, store.indices(), passes::same_atom);
}

void forward_stores(Block& block) {
  struct Latest {
    Stmt* store;
    bool is_read;
  };
  std::unordered_map<const Symbol*, Latest> latest;  // By array.
  std::unordered_set<const Stmt*> overwritten;
  for (Stmt& stmt : block) {
    if (holds_barrier(stmt)) latest.clear();
    for (Block& nested : stmt.blocks) {
      forward_stores(nested);
      walk(nested,
           [&](const Stmt& inner) { latest.erase(accessed(inner) ? &accessed(inner)->root() : nullptr); });
    }
    const SymbolRef array = accessed(stmt);
    if (!array || !array->is_array()) continue;
    const auto found = latest.find(&array->root());
    const bool is_same =
        found != latest.end() && is_same_element(array, indices_in(stmt), *found->second.store);
    if (stmt.kind == StmtKind::assign) {
      if (is_same && !found->second.is_read) overwritten.insert(found->second.store);
      latest[&array->root()] = {&stmt, false};
    } else if (is_write(stmt)) {
      latest.erase(&array->root());
    } else if (is_same) {
      stmt.exprs = {found->second.store->value()};
    } else if (found != latest.end()) {
      found->second.is_read = true;
    }
  }
  Block rest;
  for (Stmt& stmt : block) {
    if (!overwritten.contains(&stmt)) rest.push_back(std::move(stmt));
  }
  block = std::move(rest);
}

class TreeBuilder {
 public:
  explicit TreeBuilder(const Block& body) {
    walk(body, [&](const Stmt& stmt) {
      for (const Expr& expr : stmt.exprs) {
        for (const Expr& atom : expr->args.empty() ? std::span(&expr, 1) : expr->args)
          ++uses_[atom->symbol.get()];
      }
    });
  }

  void run(Block& block) {
    std::unordered_map<const Symbol*, Tree> trees;
    std::size_t effects = 0;
    std::vector<bool> is_moved(block.size());
    for (std::size_t i = 0; i < block.size(); ++i) {
      Stmt& stmt = block[i];
      Tree own{i, effects};
      const auto take = [&](const Expr& atom, bool is_lazy_arm) {
        const auto found = trees.find(atom->symbol.get());
        if (found == trees.end()) return atom;
        const Tree& tree = found->second;
        // A load in an arm of `?:` would become a branch.
        if ((tree.reads_state && tree.effects != effects) || (tree.loads && is_lazy_arm) ||
            tree.depth >= max_depth)
          return atom;
        own = {i, effects, std::max(own.depth, tree.depth + 1), own.loads || tree.loads,
               own.reads_state || tree.reads_state};
        is_moved[tree.position] = true;
        return block[tree.position].value();
      };
      for (Expr& expr : stmt.exprs) {
        std::vector<Expr> operands = expr->args;
        for (std::size_t k = 0; k < operands.size(); ++k)
          operands[k] = take(operands[k], k > 0 && is_lazy(expr->op));
        expr = operands.empty() ? take(expr, false) : with_args(expr, operands);
      }
      for (Block& nested : stmt.blocks) run(nested);
      if (stmt.kind == StmtKind::assign) make_compound(stmt);
      const Op op = stmt.kind == StmtKind::let ? stmt.value()->op : Op::atomic_add;
      if (is_atomic(op) || is_collective(op)) {
        ++effects;
      } else if (stmt.symbol->name.empty() && uses_[stmt.symbol.get()] == 1) {
        own.loads = own.loads || op == Op::load;
        own.reads_state = own.reads_state ||
                          (touches_state(stmt.value()) && stmt.value()->symbol->access != BufferAccess::read);
        trees.emplace(stmt.symbol.get(), own);
      }
    }
    Block rest;
    for (std::size_t i = 0; i < block.size(); ++i) {
      if (!is_moved[i]) rest.push_back(std::move(block[i]));
    }
    block = std::move(rest);
  }

 private:
  static constexpr int max_depth = 5;

  struct Tree {
    std::size_t position = 0;
    std::size_t effects = 0;  ///< The statements ahead of it that may have changed something.
    int depth = 0;
    bool loads = false;
    bool reads_state = false;
  };

  static void make_compound(Stmt& store) {
    const Expr sum = store.value();
    if (sum->op != Op::add || !std::ranges::all_of(store.indices(), is_atom)) return;
    const Expr& old = sum->args[0];
    if (!touches_state(old) || !std::ranges::all_of(old->args, is_atom) ||
        !is_same_element(old->symbol, old->args, store))
      return;
    store.compound = Op::add;
    store.exprs.back() = sum->args[1];
  }

  std::unordered_map<const Symbol*, int> uses_;
};

}  // namespace

Module remove_regions(const Module& module) { return RegionRemover().run(module); }

Module forward_stores(const Module& module) {
  Module result = module;
  for (Kernel& kernel : result.kernels) forward_stores(kernel.body);
  return result;
}

Module rebuild_expressions(Module module) {
  for (Kernel& kernel : module.kernels) TreeBuilder(kernel.body).run(kernel.body);
  return module;
}

}  // namespace kiln::autodiff
