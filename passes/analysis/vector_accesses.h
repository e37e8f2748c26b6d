#pragma once

// Which loads and stores of a lowered kernel are made together, as one access of up to 128 bits.
//
// The members of such an access touch a whole aligned run of elements, and all run under the same conditions,
// so it touches nothing that they would not. A vector load is made where its first member stands, and a
// vector store where its last does.
//
// Members may differ in their bounds checks, if only some were proven. All of those are then tested ahead of
// the first member, and where one fails each member is made on its own.

#include <cstddef>
#include <map>
#include <unordered_map>
#include <vector>

#include "ir/core/module.h"

namespace kiln::passes {

struct VectorMember {
  std::size_t access = 0;  ///< Its number in the version.
  unsigned lanes = 0;
  unsigned lane = 0;
  bool makes_access = false;
  bool is_tested = false;
};

/// The bounds checks of one vector access.
struct EarlyTest {
  std::size_t access = 0;
  std::vector<const ir::Stmt*> lets;  ///< Pure, and not yet in scope. Each comes after those that it uses.
  std::vector<ir::Expr> conditions;
};

/// The kernel's body, as it may run where its buffers are aligned and some facts about its sizes hold.
struct Version {
  std::vector<ir::SymbolRef> multiples = {};  ///< Uniforms that `assumed_multiple` divides.
  unsigned assumed_multiple = 1;

  std::unordered_map<const ir::Stmt*, VectorMember> members = {};
  std::unordered_map<const ir::Stmt*, EarlyTest> tests = {};  ///< By the statement that each goes ahead of.
  /// For a `let`, an earlier one in scope that has the same value.
  std::unordered_map<const ir::Symbol*, ir::SymbolRef> repeats = {};
  /// A *copy* is a vector load from memory that the kernel leaves alone, whose only use is a vector store to
  /// a `streamed` array. It is made where the store is, so that a back end can make them one. These are the
  /// loads, by their symbols.
  std::unordered_map<const ir::Symbol*, const ir::Stmt*> copied = {};
  /// The member that makes each access, by the statement that starts a block around all its members, and then
  /// in the order of the text.
  std::multimap<std::pair<const ir::Stmt*, std::size_t>, const ir::Stmt*> scopes = {};
};

/// From the most demanding to the last, which needs no fact. A launch runs the first whose facts hold.
std::vector<Version> plan_versions(const ir::Module& module, const ir::Kernel& kernel,
                                   bool needs_aligned_buffers);

}  // namespace kiln::passes
