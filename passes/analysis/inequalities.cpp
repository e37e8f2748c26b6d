#include "passes/analysis/inequalities.h"

#include <algorithm>
#include <numeric>

namespace kiln::passes {

namespace {

constexpr std::size_t max_terms = 12;
constexpr Wide largest_coefficient = Wide{1} << 34;
constexpr Wide largest_constant = Wide{1} << 80;

Wide magnitude(Wide value) { return value < 0 ? -value : value; }

Wide gcd(Wide a, Wide b) { return std::gcd(static_cast<std::int64_t>(a), static_cast<std::int64_t>(b)); }

/// Divides `linear >= 0` by what its coefficients share. Over the integers the constant rounds down, which is
/// how 16a < 16b gives 16a + 15 < 16b.
void tighten(Linear& linear) {
  Wide divisor = 0;
  for (const Linear::Term& term : linear.terms) divisor = gcd(divisor, term.coefficient);
  if (divisor <= 1) return;
  for (Linear::Term& term : linear.terms) term.coefficient /= divisor;
  linear.constant = (linear.constant - (linear.constant < 0 ? divisor - 1 : 0)) / divisor;
}

}  // namespace

Wide Linear::coefficient(Unknown unknown) const {
  const auto found = std::ranges::find(terms, unknown, &Term::unknown);
  return found == terms.end() ? 0 : found->coefficient;
}

bool Linear::is_small() const {
  return terms.size() <= max_terms && magnitude(constant) <= largest_constant &&
         std::ranges::all_of(terms,
                             [](const Term& t) { return magnitude(t.coefficient) <= largest_coefficient; });
}

Linear operator+(const Linear& a, const Linear& b) {
  Linear sum = Linear::number(a.constant + b.constant);
  sum.terms.reserve(a.terms.size() + b.terms.size());
  auto right = b.terms.begin();
  for (Linear::Term term : a.terms) {
    for (; right != b.terms.end() && right->unknown < term.unknown; ++right) sum.terms.push_back(*right);
    if (right != b.terms.end() && right->unknown == term.unknown) term.coefficient += (right++)->coefficient;
    if (term.coefficient != 0) sum.terms.push_back(term);
  }
  sum.terms.insert(sum.terms.end(), right, b.terms.end());
  return sum;
}

Linear operator-(const Linear& a, const Linear& b) { return a + b * -1; }

Linear operator*(Linear a, Wide factor) {
  if (factor == 0) return {};
  for (Linear::Term& term : a.terms) term.coefficient *= factor;
  a.constant *= factor;
  return a;
}

Unknown LinearSystem::declare(Interval range, std::vector<Linear> cases) {
  unknowns_.push_back({range, std::move(cases)});
  return static_cast<Unknown>(unknowns_.size() - 1);
}

void LinearSystem::assume(const Linear& nonnegative) {
  if (!nonnegative.is_small() || nonnegative.is_constant()) return;
  for (const Linear::Term& term : nonnegative.terms) unknowns_[term.unknown].facts.push_back(facts_.size());
  facts_.push_back(nonnegative);
  tighten(facts_.back());
}

void LinearSystem::assume_equal(const Linear& a, const Linear& b) {
  assume(a - b);
  assume(b - a);
}

void LinearSystem::forget(std::size_t mark) {
  for (; facts_.size() > mark; facts_.pop_back()) {
    for (const Linear::Term& term : facts_.back().terms) unknowns_[term.unknown].facts.pop_back();
  }
}

Interval LinearSystem::bounds(const Linear& linear) const {
  Interval result{linear.constant, linear.constant};
  for (const auto& [unknown, coefficient] : linear.terms) {
    const Interval& range = unknowns_[unknown].range;
    result.lo += coefficient * (coefficient > 0 ? range.lo : range.hi);
    result.hi += coefficient * (coefficient > 0 ? range.hi : range.lo);
  }
  return result;
}

bool LinearSystem::proves(const Linear& nonnegative, int budget) const {
  Search state{budget};
  return search(nonnegative, state, 0);
}

// Eliminates the goal's latest unknown, each way in turn, until the ranges alone settle it.
bool LinearSystem::search(Linear goal, Search& state, int depth) const {
  constexpr int deepest = 16;
  if (!goal.is_small()) return false;
  const Interval range = bounds(goal);
  if (range.lo >= 0) return true;
  if (range.hi < 0 || depth == deepest || --state.budget < 0) return false;
  tighten(goal);
  if (search_facts(goal, true, state, depth)) return true;

  const auto [unknown, coefficient] = goal.terms.back();
  const Entry& entry = unknowns_[unknown];
  const Linear rest = goal - Linear::of(unknown) * coefficient;
  if (search(rest + coefficient * (coefficient > 0 ? entry.range.lo : entry.range.hi), state, depth + 1))
    return true;
  const auto holds = [&, factor = coefficient](const Linear& value) {
    return search(rest + value * factor, state, depth + 1);
  };
  if (!entry.cases.empty() && std::ranges::all_of(entry.cases, holds)) return true;
  return search_facts(goal, false, state, depth);
}

// A defining fact bounds the unknown by earlier ones. The others bring in later unknowns, and are tried last.
bool LinearSystem::search_facts(const Linear& goal, bool defining, Search& state, int depth) const {
  constexpr std::size_t max_facts = 32;
  const auto [unknown, wanted] = goal.terms.back();
  const std::vector<std::size_t>& candidates = unknowns_[unknown].facts;
  for (std::size_t tried = 0; tried < std::min(candidates.size(), max_facts); ++tried) {
    const std::size_t index = candidates[candidates.size() - 1 - tried];
    const Linear& fact = facts_[index];
    const Wide given = fact.coefficient(unknown);
    if ((given > 0) != (wanted > 0) || (fact.terms.back().unknown == unknown) != defining) continue;
    if (std::ranges::find(state.used, index) != state.used.end()) continue;
    const Wide shared = gcd(given, wanted);
    const Wide scale = magnitude(given) / shared;
    // An integer is nonnegative as soon as `scale` times it is above -scale.
    const Linear rest = goal * scale - fact * (magnitude(wanted) / shared) + (scale - 1);
    state.used.push_back(index);
    const bool proven = search(rest, state, depth + 1);
    state.used.pop_back();
    if (proven) return true;
  }
  return false;
}

}  // namespace kiln::passes
