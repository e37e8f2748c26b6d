#pragma once

// Linear inequalities over integers, and a small prover for them. It knows nothing of the IR.

#include <cstddef>
#include <cstdint>
#include <vector>

namespace kiln::passes {

__extension__ using Wide = __int128;

struct Interval {
  Wide lo = 0;
  Wide hi = 0;

  bool inside(const Interval& other) const { return lo >= other.lo && hi <= other.hi; }
};

/// An integer that a LinearSystem reasons about. Later ones have higher numbers.
using Unknown = std::uint32_t;

/// constant + the sum of coefficient * unknown, over the mathematical integers.
struct Linear {
  struct Term {
    Unknown unknown;
    Wide coefficient;
  };
  std::vector<Term> terms = {};  ///< By ascending unknown; no coefficient is 0.
  Wide constant = 0;

  static Linear number(Wide value) { return {{}, value}; }
  static Linear of(Unknown unknown) { return {{{unknown, 1}}, 0}; }

  bool is_constant() const { return terms.empty(); }
  Wide coefficient(Unknown unknown) const;
  /// Whether one more sum or small multiple of it, and its bounds, are safe from overflow.
  bool is_small() const;
};

Linear operator+(const Linear& a, const Linear& b);
Linear operator-(const Linear& a, const Linear& b);
Linear operator*(Linear a, Wide factor);
inline Linear operator+(const Linear& a, Wide b) { return {a.terms, a.constant + b}; }
inline Linear operator-(const Linear& a, Wide b) { return a + -b; }

/// Holds facts of the form `linear >= 0`, and tries to derive others. What it proves is true; it may fail to
/// prove what is, since each attempt has a fixed budget.
class LinearSystem {
 public:
  /// `range` lies within 64 bits, signed or not. If there are `cases`, the unknown equals one of them.
  Unknown declare(Interval range, std::vector<Linear> cases = {});

  void assume(const Linear& nonnegative);
  void assume_equal(const Linear& a, const Linear& b);
  /// `forget(mark())` drops the facts assumed in between.
  std::size_t mark() const { return facts_.size(); }
  void forget(std::size_t mark);

  /// From the unknowns' ranges alone.
  Interval bounds(const Linear& linear) const;
  bool proves(const Linear& nonnegative, int budget = 200) const;

 private:
  struct Entry {
    Interval range;
    std::vector<Linear> cases;
    std::vector<std::size_t> facts = {};
  };
  struct Search {
    int budget;
    std::vector<std::size_t> used = {};
  };
  bool search(Linear goal, Search& state, int depth) const;
  bool search_facts(const Linear& goal, bool defining, Search& state, int depth) const;

  std::vector<Entry> unknowns_;
  std::vector<Linear> facts_;
};

}  // namespace kiln::passes
