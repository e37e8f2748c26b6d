#pragma once

// Where each statement of a kernel stands, and what it depends on. The kernel is normalized, its exits are
// structured, and it has no regions.

#include <cstddef>
#include <map>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "ir/core/module.h"

namespace kiln::autodiff {

using Symbols = std::unordered_set<const ir::Symbol*>;

/// The variable or array that a statement reads or writes, as it names it; or null.
ir::SymbolRef accessed(const ir::Stmt& stmt);
std::span<const ir::Expr> indices_in(const ir::Stmt& access);
bool is_write(const ir::Stmt& access);
/// The atomic that it is, or null.
ir::Expr atomic_in(const ir::Stmt& stmt);
/// A loop's body without its last `break`; any other block whole.
std::span<const ir::Stmt> before_break(const ir::Block& block);
/// The `if` that ends that, or null.
const ir::Stmt* tail_of(const ir::Block& block);
/// Whether it runs until a `break`.
inline bool is_open_ended(const ir::Stmt& loop) {
  return loop.kind == ir::StmtKind::while_ || trailing_break(loop.blocks[0]);
}
bool holds_barrier(const ir::Stmt& stmt);

class Outline {
 public:
  struct Place {
    const ir::Stmt* parent = nullptr;
    const ir::Block* block = nullptr;
    /// The blocks around it that are reversed on their own: all but the arms of an `if` that ends its block.
    int level = 0;
    std::size_t position = 0, end = 0;  ///< In the order of the text; the second is past all that it holds.
    bool is_converged = true;           ///< The whole workgroup is known to run it together.
  };

  /// A variable, an array of the kernel's, or a buffer.
  struct Object {
    std::vector<const ir::Stmt*> accesses = {};
    std::size_t last_write = 0;  ///< 0 if the kernel never writes it.
    int home = 0;                ///< The level of the block that gives it all the contents that are read.
    /// Set for a shared array that each run of this block fills anew.
    const ir::Block* refilled_by = nullptr;
  };

  explicit Outline(const ir::Kernel& source);

  const Place& place(const ir::Stmt& stmt) const { return places_.at(&stmt); }
  bool holds(const ir::Stmt& outer, const ir::Stmt& inner) const {
    return place(outer).position < place(inner).position && place(inner).position < place(outer).end;
  }
  /// The loops around it from that level inwards, outermost first.
  std::vector<const ir::Stmt*> loops_around(const ir::Stmt& stmt, int level = 0) const;
  const Object& object(const ir::Stmt& access) const { return objects_.at(&accessed(access)->root()); }
  /// Whether what it reads is still there when the rest of its object's home has run.
  bool is_stable(const ir::Stmt& read) const;

  /// The `let` or the `for` of a name; otherwise null.
  const ir::Stmt* declaration(const ir::Expr& atom) const;
  /// The operation that a name stands for, unless that reads memory or other invocations' values.
  ir::Expr pure_definition(const ir::Expr& atom) const;
  const std::vector<const ir::Stmt*>& users(const ir::Symbol& let) const;
  /// Equal for atoms that are computed alike.
  std::size_t number(const ir::Expr& atom) const;
  bool is_same_element(const ir::Stmt& a, const ir::Stmt& b) const;

  /// The same for every invocation of a workgroup that computes it; and the same throughout the launch.
  bool is_uniform(const ir::Expr& atom) const;
  bool is_fixed(const ir::Expr& atom) const;

  /// The names declared in `loop` that may differ between two runs of `block`, which it holds.
  Symbols changing_in(const ir::Stmt& loop, const ir::Block& block) const;
  /// Whether each run of `block` makes this store to the same elements, given those names. With
  /// `by_either_arm`, an `if` may have a store to the element in each arm.
  bool has_same_footprint(const ir::Stmt& store, const ir::Block& block, const Symbols& changing,
                          bool by_either_arm) const;

  const ir::Kernel& kernel;

 private:
  void visit(const ir::Block& block, Place around);
  void define(const ir::Stmt& stmt);
  void classify(const ir::Block& block, bool is_converged);
  void find_refill(Object& array) const;
  /// The statement of `block` that is or holds `stmt`, or null.
  const ir::Stmt* ancestor_in(const ir::Block& block, const ir::Stmt& stmt) const;

  std::size_t count_ = 1;
  std::unordered_map<const ir::Stmt*, Place> places_;
  std::unordered_map<const ir::Symbol*, Object> objects_;
  std::unordered_map<const ir::Symbol*, const ir::Stmt*> declarations_;
  std::unordered_map<const ir::Symbol*, std::vector<const ir::Stmt*>> users_;
  Symbols varying_, fixed_;
  mutable std::map<std::vector<std::uint64_t>, std::size_t> numbers_;
  std::unordered_map<const ir::Symbol*, std::size_t> numbered_;
};

}  // namespace kiln::autodiff
