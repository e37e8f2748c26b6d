#pragma once

// What the builder writes down: statements in program order, whose expressions are one shared graph.

#include <cstddef>
#include <limits>
#include <unordered_map>
#include <variant>
#include <vector>

#include "ir/core/module.h"

namespace kiln::detail {

/// An index into Recording::steps. Steps are numbered in program order, so it also serves as a time.
using StepId = std::size_t;
/// An index into Recording::scopes. 0 is outside the kernels.
using ScopeId = std::size_t;

inline constexpr StepId never = std::numeric_limits<StepId>::max();

struct Scope {
  ScopeId parent = 0;
  StepId owner = 0;  ///< The step that it is a block of.
  std::size_t depth = 0;
  ScopeId loop = 0;  ///< The innermost loop body that is or holds this scope, or 0.
  bool open = true;
  std::vector<StepId> steps = {};
};

struct Step {
  /// Without its expressions and blocks, which are below. A step that is none of these only marks a place.
  std::variant<std::monostate, ir::Stmt, ir::Decl, ir::Kernel> item = {};
  /// A buffer or view has its dimensions, then its strides and offset; a kernel has its group counts.
  std::vector<ir::Expr> exprs = {};
  std::vector<ScopeId> blocks = {};
  ScopeId scope = 0;
  StepId end = 0;  ///< The first step after everything nested in it.
};

/// Where a node was made: just before the step `time`. An atomic or collective runs at that step.
struct Birth {
  ir::Expr node;  // Keeps the key's address from being reused.
  ScopeId scope = 0;
  StepId time = 0;
};

struct Recording {
  ir::Module module;  ///< Its name and sources.
  std::vector<Scope> scopes = {Scope{}};
  std::vector<Step> steps = {};
  std::vector<ir::Expr> effects = {};  ///< Every atomic and collective, used or not.
  /// Nodes made only of constants have no entry.
  std::unordered_map<const ir::Node*, Birth> births = {};
  /// By variable or root array, the steps that write it, ascending.
  std::unordered_map<const ir::Symbol*, std::vector<StepId>> writes = {};
  std::vector<StepId> barriers = {};
};

/// Turns the graph into trees, `let`s and guards, as placement.h decides. Names may still repeat.
ir::Module assemble(const Recording& recording);

/// Whether it declares a param, or a buffer that callers give or get.
bool is_bound_by_name(const ir::Decl& decl);

/// Gives a suffix to each name that repeats, other than those that callers bind, and names the nameless.
void make_names_unique(ir::Module& module);

/// A recording's symbols are completed through this, before they are shared.
inline ir::Symbol& edit(const ir::SymbolRef& draft) { return const_cast<ir::Symbol&>(*draft); }

}  // namespace kiln::detail
