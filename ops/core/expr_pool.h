#pragma once

// Hash-consed expressions that belong to no builder. This is the one algebra of sizes, for ops and graphs
// alike, and it also holds the formulas of a graph's pointwise values.

#include <compare>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include <kiln/op.h>

#include "ir/builder/reflection.h"

namespace kiln::detail {

/// An entry of ExprPool. Equal expressions are one ExprId, and its operands are lower.
enum class ExprId : std::uint32_t {};
using ExprIds = std::vector<ExprId>;

struct Type {
  DType dtype = f32;
  ExprIds shape = {};
};

class ExprPool {
 public:
  /// A `ref` is a named size, or with no name a hole: the element of operand number `bits`.
  struct Entry {
    ir::Op op = ir::Op::constant;
    DType type = u32;
    std::uint64_t bits = 0;
    std::string name = {};
    std::vector<ExprId> args = {};

    bool is_hole() const { return op == ir::Op::ref && name.empty(); }
    auto operator<=>(const Entry&) const = default;
  };

  const Entry& operator[](ExprId id) const { return *entries_[static_cast<std::size_t>(id)]; }

  ExprId constant(Scalar value) { return intern({ir::Op::constant, value.type(), value.bits()}); }
  ExprId number(std::int64_t value) { return constant(static_cast<std::uint32_t>(value)); }
  ExprId named(const std::string& name) { return intern({ir::Op::ref, u32, 0, name}); }
  ExprId hole(DType type, std::size_t index) { return intern({ir::Op::ref, type, index}); }

  // ExprIds are simplified as if they never wrap, and a product has one form whatever its order.

  std::optional<std::int64_t> fixed(ExprId size) const;
  /// For judging speed only: a factor that only a launch knows is taken to be long.
  double estimate(ExprId size) const;
  /// An operation on two sizes.
  ExprId apply(ir::Op op, ExprId a, ExprId b);
  ExprId product(std::span<const ExprId> sizes);
  ExprId times(ExprId a, ExprId b) { return product(ExprIds{a, b}); }
  /// `a / b`, if that is known to be whole.
  std::optional<ExprId> quotient(ExprId a, ExprId b);
  /// The size that an expression over params stands for.
  ExprId size_of(const Expr& expr);
  ExprIds sizes_of(const Dims& dims);

  /// The formula that `expr` computes. A load from an array of `operands` becomes the hole of that number.
  ExprId formula_of(const Expr& expr, const std::map<const ir::Symbol*, std::size_t>& operands);
  /// The formula, with each hole filled.
  ExprId filled(ExprId formula, const std::function<ExprId(std::size_t hole)>& fill);

  /// The roots and all that they are made of, ascending.
  std::vector<ExprId> under(std::span<const ExprId> roots) const;
  /// The roots in a builder. `leaf` gives each `ref`; `built` holds what has been built, and is added to.
  std::vector<Expr> build(std::span<const ExprId> roots, const std::function<Expr(const Entry&)>& leaf,
                          std::map<ExprId, Expr>& built, Where where) const;

 private:
  struct Factors {
    std::uint64_t number = 1;  ///< It saturates at 2^32.
    ExprIds others = {};       ///< Ascending.
  };

  ExprId intern(Entry entry);
  /// `size + offset`, with one number however many have been added and taken away.
  ExprId shifted(ExprId size, std::int64_t offset);
  /// `a + b`, if they are multiples of one product.
  std::optional<ExprId> gathered(ExprId a, ExprId b);
  Factors factors(std::span<const ExprId> sizes) const;
  ExprId product(const Factors& factors);

  std::map<Entry, ExprId> ids_;
  std::vector<const Entry*> entries_;
};

/// ExprIds in one builder. A name becomes a param when it is first used, and one size is always one node, by
/// which ops know equal dimensions. Use it outside the kernels.
class BuiltSizes {
 public:
  BuiltSizes(const ExprPool& pool, Builder& builder) : pool_(pool), builder_(builder) {}

  Dims dims(const ExprIds& sizes, Where where);
  Expr size(ExprId size, Where where) { return dims({size}, where)[0]; }
  TensorType type(const Type& type, Where where) { return {type.dtype, dims(type.shape, where)}; }

 private:
  const ExprPool& pool_;
  Builder& builder_;
  std::map<ExprId, Expr> built_;
};

}  // namespace kiln::detail
