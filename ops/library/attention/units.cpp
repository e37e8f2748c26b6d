#include "ops/library/attention/units.h"

#include <limits>

#include <fmt/core.h>

#include "ops/core/shapes.h"
#include "ops/core/tuning.h"
#include "ops/library/attention/blocks.h"
#include "ops/tiling/gpu/support.h"

namespace kiln::ops::attention {

namespace {

constexpr std::int64_t unit = 16;

}  // namespace

std::string UnitTiling::config() const { return fmt::format("block={}x{},warps={}", own, step, warps); }

std::int64_t bytes_of_lines(const Problem& p, std::int64_t lines) {
  return gpu::operand_bytes(lines, padded(p.depth, unit)) +
         gpu::operand_bytes(lines, padded(p.value_depth, unit));
}

std::optional<UnitTiling> unit_tiling(const OpCall& call, const Problem& p, const std::string& kernel,
                                      std::vector<UnitTiling> tilings,
                                      const std::function<bool(const UnitTiling&)>& fits) {
  const Target& target = call.target();
  // Cooperative matrices would take the scores through shared memory at each step, which is slower than none.
  if (target.kind() != Target::Kind::cuda || !gpu::multiplies_on_units(target, p.q.dtype())) return {};
  std::erase_if(tilings, [&](const UnitTiling& each) {
    return each.warps * 32 > target.max_invocations() || !fits(each);
  });
  if (tilings.empty()) return {};
  return choose(call, problem_of(target, p, kernel + "_units"), tilings);
}

UnitBlock::UnitBlock(const KeyHead& head, const UnitTiling& chosen, const Expr& first_line, const Expr& all)
    : KeyHead(head),
      tiling(chosen),
      first(first_line),
      lines(all),
      last(k.let("last_line", first_line + min(all - first_line, chosen.own) - 1)) {}

void UnitBlock::add_kernel(const OpCall& call, const Problem& p, const std::string& name,
                           const UnitTiling& tiling, const Expr& lines, const Expr& runs,
                           const std::function<void(const UnitBlock&)>& body) {
  const Expr blocks = ceil_div(lines, tiling.own);
  const Grid grid = {{tiling.warps * 32}, {select(runs, blocks, 0), p.key_heads, p.batch}};
  call.builder().kernel(name, grid, [&](Kernel& k) {
    const Expr first = k.let("first_line", (blocks - 1 - k.group_id.x) * tiling.own);
    // This always holds. Saying so proves the accesses below to be in bounds.
    k.if_(first < lines,
          [&] { body(UnitBlock(KeyHead(k, p, k.group_id.z, k.group_id.y), tiling, first, lines)); });
  });
}

Dims UnitBlock::shape_for(Dims outer, const View& like) {
  outer.emplace_back(padded(fixed(like.shape().back()).value_or(0), unit));
  return outer;
}

void UnitBlock::fill(const TileOperand& to, const View& view, const Expr& from, const Expr& end,
                     const std::function<Dims(const Expr&)>& index) const {
  const Dims& shape = to.array.shape();
  k.parallel_for(shape.end()[-2], shape.back(), [&](const Expr& i, const Expr& j) {
    Dims source = index(from + i), place = to.leading;
    source.push_back(j);
    place.insert(place.end(), {i, j});
    to.array.at(place) = select(from + i < end && j < view.shape().back(), view.load(source), 0);
  });
}

void UnitBlock::fill_with_keys(const TileOperand& to, const View& view, const Expr& from,
                               const Expr& end) const {
  fill(to, view, from, end, [&](const Expr& key) { return Dims{batch, key_head, key}; });
}

void UnitBlock::fill_with_rows(const TileOperand& to, const View& view) const {
  fill(to, view, first, lines, [&](const Expr& row) { return index(row); });
}

void UnitBlock::each(const Array& tile, const std::function<void(Expr, Expr)>& visit) const {
  k.parallel_for(tile.shape()[0], tile.shape()[1], visit);
}

void UnitBlock::each_result(const Array& tile, std::int64_t width,
                            const std::function<void(const Expr&, const Expr&)>& visit) const {
  each(tile,
       [&](const Expr& i, const Expr& j) { k.if_(first + i < lines && j < width, [&] { visit(i, j); }); });
}

Array UnitBlock::dots(const std::string& name, const TileOperand& own, const TileOperand& others) const {
  Array block = k.tile(name, f32, {tiling.own, tiling.step}, 0);
  k.tile_product(block, own, transpose(others));
  return block;
}

void UnitBlock::make_scores(const Array& block, const std::function<Dims(const Expr&, const Expr&)>& bias,
                            const Chain& chain) const {
  each(block, [&](const Expr& i, const Expr& j) {
    Expr score = block(i, j) * p.early_scale();
    if (p.softcap) {
      const Expr capped = k.let("capped", tanh(score));
      score = capped * *p.softcap;
      if (chain) chain(i, j, fma(-capped, capped, 1));
    }
    block(i, j) = p.bias ? score + p.bias->load(bias(i, j)) : score;
  });
}

void UnitBlock::make_row_scores(const Array& block, const Expr& first_key, const Chain& chain) const {
  const auto row = [&](const Expr& i) { return min(first + i, lines - 1); };
  make_scores(
      block, [&](const Expr& i, const Expr& j) { return index(row(i), {min(first_key + j, p.keys - 1)}); },
      chain);
  const Expr is_cut = horizon(first) < first_key + tiling.step;
  k.if_(p.window ? is_cut || first_key < earliest(last) : is_cut, [&] {
    each(block, [&](const Expr& i, const Expr& j) {
      const Expr key = first_key + j, is_earlier = key < horizon(row(i));
      block(i, j) = select(p.window ? is_earlier & (key >= earliest(row(i))) : is_earlier,
                           k.let("score", block(i, j)), -std::numeric_limits<double>::infinity());
    });
  });
}

std::pair<Expr, Expr> UnitBlock::seen_keys() const {
  return {k.let("begin", earliest(first)), k.let("end", min(end_of_keys(first, last), p.keys))};
}

Array UnitBlock::raise_peaks(const Array& peaks, const Array& block) const {
  Array keep = k.tile("keep", f32, {tiling.own}, 0);
  k.parallel_for(tiling.own, [&](const Expr& i) { keep(i) = peaks(i); });
  k.tile_max(peaks, block);
  k.parallel_for(tiling.own, [&](const Expr& i) { keep(i) = p.exponential(keep(i) - peaks(i)); });
  return keep;
}

}  // namespace kiln::ops::attention
