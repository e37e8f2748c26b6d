#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <set>
#include <unordered_map>
#include <utility>
#include <vector>

#include "passes/analysis/congruences.h"

namespace kiln::passes {

struct Access {
  enum class Kind : std::uint8_t { load, store, atomic, barrier };
  Kind kind = Kind::barrier;
  const ir::Stmt* stmt = nullptr;
  const ir::Symbol* array = nullptr;
  const ir::Stmt* scope =
      nullptr;  ///< The first statement of the innermost loop around it, or of the kernel.
  /// Equal for accesses that run together, unless a bounds check fails: in one loop, under the same
  /// conditions.
  std::size_t place = 0;
  std::size_t opposite = SIZE_MAX;  ///< The place of an arm that never runs where this one does.
  const ir::Stmt* check = nullptr;  ///< The bounds check around it, if it has one.
  std::size_t checked_place = 0;    ///< As `place`, with that check's condition too.
  std::size_t time = 0;             ///< Of the check, or else the access, counted in statements.
  std::size_t base = 0;             ///< Equal for indices that differ only in `offset`.
  std::uint64_t offset = 0;
  int zeros = 0;  ///< The base's low bits that are 0.
};

/// Lists a lowered kernel's accesses to buffers and shared arrays, in the order of the text.
class AccessAnalysis {
 public:
  AccessAnalysis(const ir::Kernel& kernel, const Multiples& multiples);

  /// Adds to `lets` those that must be computed early, for `atom` to be known at `time`. Returns false if
  /// that cannot be done.
  bool bring_forward(const ir::Expr& atom, std::size_t time, std::vector<const ir::Stmt*>& lets,
                     int depth = 0) const;

  std::map<const ir::Symbol*, std::vector<Access>> by_root;  ///< Each list has the barriers too.
  /// For a `let`, an earlier one in scope that has the same value.
  std::unordered_map<const ir::Symbol*, ir::SymbolRef> repeats;

 private:
  using Sum = Congruences::Sum;
  using Value = std::pair<DType, Sum>;
  using Place = std::pair<std::size_t, std::set<Sum>>;  // The loop's number, and the conditions.
  struct Lifetime {
    const ir::Stmt* let;
    std::size_t begin;
    std::size_t end;
  };

  /// `around` has the fields of an access that say where it stands.
  void visit(const ir::Block& block, const Place& place, Access around);
  /// That the counter is below its bound.
  ir::Expr in_range(const ir::Stmt& loop);
  void define(const ir::Stmt& let, std::vector<Value>& declared);
  void note_access(const ir::Stmt& stmt, Access access);

  Congruences values_;
  std::vector<ir::SymbolRef> loop_tests_;  // Kept, since `values_` knows them by address.
  std::size_t now_ = 0;
  std::map<Place, std::size_t> places_;
  std::map<Congruences::Coefficients, std::size_t> bases_;
  std::map<Value, ir::SymbolRef> in_scope_;
  std::unordered_map<const ir::Symbol*, Lifetime> lifetimes_;
};

}  // namespace kiln::passes
