#pragma once

// Arithmetic on dimensions, which may be numbers or expressions over params.

#include <cstdint>
#include <optional>
#include <span>
#include <string>

#include <kiln/op.h>

namespace kiln::ops {

std::optional<std::int64_t> fixed(const Expr& dim);
/// The size to tile for: its own, or for one that only a launch knows, the target's assumed size.
inline std::int64_t assumed(const Target& target, const Expr& dim) {
  return fixed(dim).value_or(target.assumed_size());
}
inline bool is_simt(const Target& target) { return target.has(Target::Feature::simt); }
/// Whether the order of a sum may depend only on the positions of its terms: see docs/numbers.md.
inline bool is_invariant(const Target& target) { return target.has(Target::Feature::invariant); }
/// The same target, with that feature if it is `wanted`.
inline Target with_invariance(const Target& target, bool wanted) {
  return wanted ? Target::named(target.to_string() + ",+invariant") : target;
}
/// Whether the two are known, while the program is built, to be equal, as `a * b` and `b * a` are.
bool same(const Expr& a, const Expr& b);
bool same(const Dims& a, const Dims& b);
/// A u32. Factors of 1 are left out, so the product of one name is that name.
Expr product(std::span<const Expr> dims);
/// `size` as a constant if it is one, otherwise computed once for each launch.
Expr settled(Builder& builder, const std::string& name, const Expr& size);
/// How many blocks of `block` hold `total`.
constexpr std::int64_t ceil_div(std::int64_t total, std::int64_t block) {
  return (total + block - 1) / block;
}
constexpr std::int64_t round_up(std::int64_t size, std::int64_t unit) { return ceil_div(size, unit) * unit; }
/// The smallest multiple of `unit` that cuts `size` into as few pieces as `most`, or at least 1, does.
constexpr std::int64_t evened(std::int64_t size, std::int64_t most, std::int64_t unit = 1) {
  return round_up(ceil_div(size, ceil_div(size, most > 1 ? most : 1)), unit);
}
/// "[rows, 4]"
std::string format(const Dims& shape);

/// The indices into `shape` at a position of what it is broadcast to.
Dims broadcast_indices(const Dims& shape, const Dims& position);

/// The shape that these inputs broadcast to, by NumPy's rule. Only a dimension that is the number 1 is
/// broadcast: one that is a name must equal its counterpart at launch.
/// The last `ignored` axes of each take no part.
Dims broadcast(const OpCall& call, const std::vector<std::string>& inputs, std::size_t ignored = 0);

}  // namespace kiln::ops
