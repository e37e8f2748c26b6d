#include "ops/tiling/gpu/support.h"

#include <algorithm>
#include <bit>
#include <numeric>

#include "ops/core/shapes.h"

namespace kiln::ops::gpu {

std::int64_t warp_size(const Target& target) { return std::clamp(target.subgroup_size(), 32, 64); }

std::int64_t usual_workgroup(const Target& target) { return target.max_invocations() >= 256 ? 256 : 128; }

std::vector<std::int64_t> workgroup_sizes(const Target& target) {
  std::vector<std::int64_t> sizes = {usual_workgroup(target), 128, 512};
  std::erase_if(sizes, [&](std::int64_t size) { return size > target.max_invocations(); });
  return sizes;
}

std::int64_t covering(std::int64_t count, std::int64_t most) {
  return static_cast<std::int64_t>(
      std::bit_ceil(static_cast<std::uint64_t>(std::clamp<std::int64_t>(count, 1, most))));
}

std::int64_t pack_width(const Target& target, const Expr& length, std::int64_t most) {
  return target.has(Target::Feature::wide_accesses) ? std::gcd(fixed(length).value_or(0), most) : 1;
}

Transfer::Transfer(Kernel& k, std::int64_t invocations, DType type, const Block& block) : k_(k) {
  // The strips are taken as if they stood one under another.
  const std::int64_t strips = block.is_transposed && block.columns % 8 == 0 ? block.columns / 8 : 1;
  const std::int64_t per_row = block.columns / strips / block.pack;
  const std::int64_t turns = ceil_div(strips * block.rows * per_row, invocations);
  for (std::int64_t turn = 0; turn < turns; ++turn) {
    Expr row = (k.local_index + turn * invocations) / per_row;
    Expr pack = (k.local_index + turn * invocations) % per_row;
    if (invocations % per_row == 0) {
      const Expr own = k.local_index / per_row;
      row = block.keeps_rows_together ? own * turns + turn : own + turn * (invocations / per_row);
      pack = k.local_index % per_row;
    }
    const Expr column = (strips == 1 ? pack : pack + row / block.rows * per_row) * block.pack;
    Pack& added =
        packs_.emplace_back(Pack{k.let("row", strips == 1 ? row : row % block.rows), k.let("column", column),
                                 k.let("exists", row < strips * block.rows)});
    for (std::int64_t i = 0; i < block.pack; ++i) added.values.push_back(k.var("fetched", type, 0));
  }
}

void Transfer::each_element(
    const std::function<void(const Expr& row, const Expr& column, const Var& value)>& body) const {
  for (const Pack& pack : packs_) {
    k_.if_(pack.exists, [&] {
      for (std::size_t i = 0; i < pack.values.size(); ++i) body(pack.row, pack.column + i, pack.values[i]);
    });
  }
}

void Transfer::fetch(const std::function<Expr(const Expr& row, const Expr& column)>& load) const {
  each_element([&](const Expr& row, const Expr& column, const Var& value) { value = load(row, column); });
}

void Transfer::put(
    const std::function<void(const Expr& row, const Expr& column, const Expr& value)>& store) const {
  each_element([&](const Expr& row, const Expr& column, const Var& value) { store(row, column, value); });
}

}  // namespace kiln::ops::gpu
