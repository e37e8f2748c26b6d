#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <tuple>
#include <unordered_map>
#include <utility>
#include <vector>

#include "ir/core/module.h"

namespace kiln::passes {

/// Uniforms that are taken to be multiples of a power of two.
using Multiples = std::map<const ir::Symbol*, unsigned>;

/// Finds, in a lowered kernel, which integers differ by a constant, which powers of two divide them, and
/// which conditions are the same. Where 4 divides `i` and `n`, for instance, `i + 3 < n` is `i < n`.
class Congruences {
 public:
  /// A value that is not looked into. Equal operations on equal operands are one term.
  using Variable = std::uint32_t;
  using Coefficients = std::map<Variable, std::uint64_t>;

  /// An integer, modulo its width: a constant plus multiples of terms. A condition is one term, and a
  /// constant of 1 negates it.
  struct Sum {
    Coefficients terms = {};
    std::uint64_t constant = 0;

    bool operator==(const Sum&) const = default;
    bool operator<(const Sum& other) const {
      return std::tie(constant, terms) < std::tie(other.constant, other.terms);
    }
  };

  explicit Congruences(Multiples multiples) : multiples_(std::move(multiples)) {}

  void define(const ir::Symbol& let, const ir::Expr& value);
  void define_counter(const ir::Stmt& loop);

  Sum of(const ir::Expr& atom);
  /// The low bits that are known to be 0 in a sum of these terms, up to the four that a byte's index needs.
  int zeros(const Coefficients& terms) const;
  /// Conditions that all hold exactly where `condition` is `holds`.
  std::vector<Sum> conjuncts(const ir::Expr& condition, bool holds);

 private:
  int zeros(const Sum& sum) const;
  Sum fresh(int zeros);
  Sum term(ir::Op op, DType type, std::vector<Sum> operands, int zeros = 0);
  /// Moves to the result those low bits of the constant which cannot carry into the rest, at most `bits`.
  std::uint64_t split_off(Sum& sum, int bits) const;

  Sum integer(const ir::Expr& value, std::vector<Sum> operands);
  Sum narrowed(DType type, const Sum& wide) const;
  Sum divide(bool remainder, DType type, Sum dividend, std::uint64_t divisor);
  Sum condition(const ir::Expr& value, std::vector<Sum> operands);
  Sum less(DType type, Sum a, Sum b);
  Sum both(const Sum& a, const Sum& b);
  std::vector<Sum> conjuncts(const Sum& condition) const;

  Multiples multiples_;
  std::vector<int> zeros_;  // By term.
  std::unordered_map<const ir::Symbol*, Sum> symbols_;
  std::map<std::tuple<ir::Op, DType, std::vector<Sum>>, Sum> operations_;
  std::map<Sum, std::vector<Sum>> conjunctions_;
  std::map<Variable, Sum> widened_;  // What each cast to 64 bits was made from.
};

}  // namespace kiln::passes
