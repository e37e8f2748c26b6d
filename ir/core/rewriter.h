#pragma once

#include <memory_resource>
#include <unordered_map>

#include "ir/core/emitter.h"

namespace kiln::ir {

/// The generic rewrite. By default it copies each kernel; a pass overrides what it changes.
///
/// The first copy of a declaration keeps its symbol, so that what a pass leaves alone is shared, not rebuilt.
/// Each further copy gets a fresh one, so a block can be rewritten more than once, as unrolling does.
class Rewriter : public Emitter {
 public:
  Rewriter() = default;
  Rewriter(const Rewriter&) = delete;
  Rewriter& operator=(const Rewriter&) = delete;
  virtual ~Rewriter() = default;

  Module run(const Module& module);

 protected:
  /// Emits the body of the new kernel.
  virtual void on_kernel(const Kernel& kernel) { inline_block(kernel.body); }
  /// Emits what replaces `stmt`, which still speaks of the old symbols.
  virtual void on_stmt(const Stmt& stmt) { copy(stmt); }
  /// Returns what replaces one node, whose operands and symbol are the new ones already. It may emit.
  /// Where the whole value of a `let` is replaced by an atom, the `let` is dropped and the atom used.
  virtual Expr on_expr(const Expr& expr) { return expr; }

  /// Emits `stmt` with its expressions and blocks rewritten.
  void copy(const Stmt& stmt);
  /// Rewrites the statements of `block` into the block being emitted.
  void inline_block(const Block& block);
  Block rewrite(const Block& block);
  Expr rewrite(const Expr& expr);

  /// The new symbol for an old variable or array.
  const SymbolRef& renamed(const SymbolRef& old) const;
  /// The symbol for one more copy of the declaration of `old`. It takes its place from here on.
  SymbolRef redeclare(const SymbolRef& old);
  void rename(const SymbolRef& old, SymbolRef replacement);
  /// From here on the old `let`, counter or uniform is this atom.
  void substitute(const SymbolRef& old, Expr atom);

  /// The module and the kernel being rewritten.
  const Module& module() const { return *module_; }
  const Kernel& kernel() const { return *kernel_; }

 private:
  Expr translate(const Expr& expr);

  const Module* module_ = nullptr;
  const Kernel* kernel_ = nullptr;
  std::pmr::monotonic_buffer_resource arena_;  // Keeps the maps' entries from fragmenting the heap.
  std::pmr::unordered_map<const Symbol*, SymbolRef> symbols_{&arena_};
  std::pmr::unordered_map<const Symbol*, Expr> values_{&arena_};
};

/// Only puts other arrays in the place of some.
class Renamer : public Rewriter {
 public:
  using Rewriter::rename;
};

}  // namespace kiln::ir
