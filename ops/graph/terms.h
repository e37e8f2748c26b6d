#pragma once

// Expressions that belong to no builder: a graph's sizes, and the formulas of its pointwise values.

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

#include "ir/builder/recorder.h"

namespace kiln::detail::graph {

using detail::Where;

/// An entry of Terms. Equal expressions are one Term, and its operands are lower.
enum class Term : std::uint32_t {};
using Sizes = std::vector<Term>;

struct Type {
  DType dtype = f32;
  Sizes shape = {};
};

class Terms {
 public:
  /// A `ref` is a named size, or with no name a hole: the element of operand number `bits`.
  struct Entry {
    ir::Op op = ir::Op::constant;
    DType type = u32;
    std::uint64_t bits = 0;
    std::string name = {};
    std::vector<Term> args = {};

    bool is_hole() const { return op == ir::Op::ref && name.empty(); }
    auto operator<=>(const Entry&) const = default;
  };

  const Entry& operator[](Term term) const { return *entries_[static_cast<std::size_t>(term)]; }

  Term constant(Scalar value) { return intern({ir::Op::constant, value.type(), value.bits()}); }
  Term number(std::int64_t value) { return constant(static_cast<std::uint32_t>(value)); }
  Term named(const std::string& name) { return intern({ir::Op::ref, u32, 0, name}); }
  Term hole(DType type, std::size_t index) { return intern({ir::Op::ref, type, index}); }

  // Sizes are simplified as if they never wrap, and a product has one form whatever its order.

  std::optional<std::int64_t> fixed(Term size) const;
  /// For judging speed only: a factor that only a launch knows is taken to be long.
  double estimate(Term size) const;
  /// An operation on two sizes.
  Term apply(ir::Op op, Term a, Term b);
  Term product(std::span<const Term> sizes);
  Term times(Term a, Term b) { return product(Sizes{a, b}); }
  /// `a / b`, if that is known to be whole.
  std::optional<Term> quotient(Term a, Term b);
  /// The size that an expression over params stands for.
  Term size_of(const Expr& expr);
  Sizes sizes_of(const Dims& dims);

  /// The formula that `expr` computes. A load from an array of `operands` becomes the hole of that number.
  Term formula_of(const Expr& expr, const std::map<const ir::Symbol*, std::size_t>& operands);
  /// The formula, with each hole filled.
  Term filled(Term formula, const std::function<Term(std::size_t hole)>& fill);

  /// The roots and all that they are made of, ascending.
  std::vector<Term> under(std::span<const Term> roots) const;
  /// The roots in a builder. `leaf` gives each `ref`; `built` holds what has been built, and is added to.
  std::vector<Expr> build(std::span<const Term> roots, const std::function<Expr(const Entry&)>& leaf,
                          std::map<Term, Expr>& built, Where where) const;

 private:
  struct Factors {
    std::uint64_t number = 1;  ///< It saturates at 2^32.
    Sizes others = {};         ///< Ascending.
  };

  Term intern(Entry entry);
  /// `size + offset`, with one number however many have been added and taken away.
  Term shifted(Term size, std::int64_t offset);
  /// `a + b`, if they are multiples of one product.
  std::optional<Term> gathered(Term a, Term b);
  Factors factors(std::span<const Term> sizes) const;
  Term product(const Factors& factors);

  std::map<Entry, Term> ids_;
  std::vector<const Entry*> entries_;
};

/// Sizes in one builder. A name becomes a param when it is first used, and one size is always one node, by
/// which ops know equal dimensions. Use it outside the kernels.
class BuiltSizes {
 public:
  BuiltSizes(const Terms& terms, Builder& builder) : terms_(terms), builder_(builder) {}

  Dims dims(const Sizes& sizes, Where where);
  Expr size(Term size, Where where) { return dims({size}, where)[0]; }
  TensorType type(const Type& type, Where where) { return {type.dtype, dims(type.shape, where)}; }

 private:
  const Terms& terms_;
  Builder& builder_;
  std::map<Term, Expr> built_;
};

}  // namespace kiln::detail::graph
