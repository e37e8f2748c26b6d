#include "ir/launch/constants.h"

#include <algorithm>
#include <ranges>
#include <unordered_map>

#include <fmt/core.h>

#include "ir/core/reject.h"
#include "ir/core/rewriter.h"
#include "ir/support/messages.h"

namespace kiln::ir {

namespace {

using Symbols = std::unordered_set<const Symbol*>;
using Replacements = std::unordered_map<const Symbol*, Symbol>;

/// The module with other symbols for some of its buffers, and for their views.
Module with_buffers(const Module& module, const Replacements& buffers) {
  std::unordered_map<const Symbol*, SymbolRef> made;
  std::vector<Decl> decls = module.decls;
  Renamer renamer;
  for (Decl& decl : decls) {
    if (!decl.symbol || !buffers.contains(&decl.symbol->root())) continue;
    Symbol symbol = decl.symbol->base ? *decl.symbol : buffers.at(decl.symbol.get());
    if (symbol.base) {
      symbol.base = made.at(symbol.base.get());
      symbol.access = symbol.base->access;
    }
    const SymbolRef replacement = made[decl.symbol.get()] = make_symbol(std::move(symbol));
    renamer.rename(decl.symbol, replacement);
    decl.symbol = replacement;
  }
  Module result = renamer.run(module);
  result.decls = std::move(decls);
  for (std::size_t i = 0; i < result.kernels.size(); ++i) result.kernels[i].calls = module.kernels[i].calls;
  return result;
}

class Splitter {
 public:
  Splitter(const Module& module, const std::map<std::string, Scalar>& fixed) : module_(module) {
    find_steady(fixed);
    for (const Kernel& kernel : module.kernels) kernels_.push_back(uses_of(kernel));
    while (demote()) {
    }
  }

  ConstantSplit run() const {
    ConstantSplit split{{module_.name, module_.sources}, {module_.name, module_.sources}};
    Symbols early, written, late;
    for (std::size_t i = 0; i < kernels_.size(); ++i) {
      const Uses& uses = kernels_[i];
      (uses.runs_once ? split.once : split.each).kernels.push_back(module_.kernels[i]);
      (uses.runs_once ? early : late).insert(uses.touched.begin(), uses.touched.end());
      if (uses.runs_once) written.insert(uses.written.begin(), uses.written.end());
    }
    Replacements results, inputs;
    for (const Decl& decl : module_.decls) {
      const Symbol* buffer = decl.symbol && decl.symbol->is_array() ? &decl.symbol->root() : nullptr;
      if (is_steady(decl) && (buffer == nullptr || early.contains(buffer))) split.once.decls.push_back(decl);
      if (early.contains(buffer) && !late.contains(buffer)) {
        if (buffer->access == BufferAccess::scratch) continue;
        split.consumed.insert(buffer);
      }
      Decl& own = split.each.decls.emplace_back(decl);
      if (decl.kind != DeclKind::buffer || !written.contains(buffer)) continue;
      results.emplace(buffer, *decl.symbol).first->second.access = BufferAccess::write;
      inputs.emplace(buffer, *decl.symbol).first->second.access = BufferAccess::read;
      own.value = {};
      own.is_precomputed = true;
    }
    if (results.empty()) return split;
    split.once = with_buffers(split.once, results);
    split.each = with_buffers(split.each, inputs);
    return split;
  }

 private:
  struct Uses {
    Symbols touched = {}, written = {};  ///< Buffers.
    bool runs_once = true;
  };

  bool is_steady(const Expr& root) const {
    return !root || std::ranges::all_of(post_order(root), [&](const Expr& node) {
      return !node->symbol || steady_.contains(node->symbol.get());
    });
  }

  bool is_steady(const Decl& decl) const {
    return decl.symbol ? steady_.contains(decl.symbol.get()) : is_steady(decl.value);
  }

  void find_steady(const std::map<std::string, Scalar>& fixed) {
    Symbols sizes;
    const auto note = [&](const Expr& size) {
      for (const Expr& node : post_order(size)) {
        if (node->symbol) sizes.insert(node->symbol.get());
      }
    };
    for (const Decl& decl : std::views::reverse(module_.decls)) {
      if (decl.kind == DeclKind::buffer && is_constant(*decl.symbol))
        std::ranges::for_each(decl.symbol->dims, note);
      if (decl.kind == DeclKind::let && sizes.contains(decl.symbol.get())) note(decl.value);
    }
    const auto holds = [&](const Expr& expr) { return is_steady(expr); };
    for (const Decl& decl : module_.decls) {
      if (!decl.symbol) continue;
      const Symbol& symbol = *decl.symbol;
      const bool stays = decl.kind == DeclKind::param
                             ? sizes.contains(&symbol) || fixed.contains(symbol.name)
                             : holds(decl.value) && holds(symbol.offset) &&
                                   std::ranges::all_of(symbol.dims, holds) &&
                                   std::ranges::all_of(symbol.strides, holds) &&
                                   (!symbol.base || steady_.contains(symbol.base.get()));
      if (stays) steady_.insert(&symbol);
    }
  }

  Uses uses_of(const Kernel& kernel) const {
    Uses uses{.runs_once =
                  std::ranges::all_of(kernel.groups, [&](const Expr& count) { return is_steady(count); })};
    const auto note = [&](const SymbolRef& symbol, bool writes) {
      if (!symbol) return;
      const Symbol& root = symbol->root();
      if (root.kind != SymbolKind::buffer && root.kind != SymbolKind::uniform) return;
      if (!steady_.contains(symbol.get())) uses.runs_once = false;
      if (root.kind != SymbolKind::buffer) return;
      if (root.access != BufferAccess::scratch && !is_constant(root)) uses.runs_once = false;
      uses.touched.insert(&root);
      if (writes) uses.written.insert(&root);
    };
    walk(kernel.body, [&](const Stmt& stmt) {
      note(stmt.symbol, true);
      walk_exprs(stmt, [&](const Expr& node) { note(node->symbol, is_atomic(node->op)); });
    });
    return uses;
  }

  /// Leaves to each launch the kernels that touch what a launch writes, or write what it has read by then.
  /// Returns whether there were any.
  bool demote() {
    Symbols varying, seen;
    for (const Uses& uses : kernels_) {
      if (!uses.runs_once) varying.insert(uses.written.begin(), uses.written.end());
    }
    const auto meets = [](const Symbols& some, const Symbols& others) {
      return std::ranges::any_of(some, [&](const Symbol* each) { return others.contains(each); });
    };
    bool has_changed = false;
    for (Uses& uses : kernels_) {
      if (uses.runs_once && (meets(uses.touched, varying) || meets(uses.written, seen))) {
        uses.runs_once = false;
        varying.insert(uses.written.begin(), uses.written.end());
        has_changed = true;
      }
      if (!uses.runs_once) seen.insert(uses.touched.begin(), uses.touched.end());
    }
    return has_changed;
  }

  const Module& module_;
  Symbols steady_;  ///< The uniforms whose values, and the arrays whose sizes, go with the constant buffers.
  std::vector<Uses> kernels_;
};

}  // namespace

Program with_constants(const Program& program, std::span<const std::string> names) {
  const Module& module = module_of(program);
  Replacements buffers;
  for (const std::string& name : names) {
    const Decl* decl = module.find(name);
    if (decl == nullptr || !decl->symbol->is_array()) {
      std::vector<std::string> known;
      for (const SymbolRef& buffer : module.buffers()) {
        if (buffer->access == BufferAccess::read) known.push_back(buffer->name);
      }
      throw Error(ErrorCode::unknown_name,
                  fmt::format("program `{}` has no buffer {} to be constant", module.name, in_quotes(name)),
                  suggest(name, known));
    }
    const Symbol& buffer = decl->symbol->root();
    if (buffer.access != BufferAccess::read) {
      throw Error(ErrorCode::invalid_argument,
                  fmt::format("`{}` cannot be constant, since the program may write it", name),
                  "name only `read` buffers.", module.locate(decl->where));
    }
    if (!buffer.is_constant) buffers.emplace(&buffer, buffer).first->second.is_constant = true;
  }
  return buffers.empty() ? program : to_program(with_buffers(module, buffers));
}

ConstantSplit split_constants(const Module& module, const std::map<std::string, Scalar>& fixed) {
  return Splitter(module, fixed).run();
}

std::map<std::string, Scalar> fixed_in(const Module& module, std::map<std::string, Scalar> fixed) {
  std::erase_if(fixed, [&](const auto& param) { return module.find(param.first) == nullptr; });
  return fixed;
}

}  // namespace kiln::ir
