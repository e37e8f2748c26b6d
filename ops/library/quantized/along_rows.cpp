#include <vector>

#include <fmt/core.h>

#include "ops/core/operands.h"
#include "ops/core/shapes.h"
#include "ops/core/tuning.h"
#include "ops/library/quantized/linear.h"
#include "ops/tiling/product.h"

namespace kiln::ops::quantized {

namespace {

/// Sixteen invocations share a block.
struct Tiling {
  std::int64_t rows;  ///< A few at once hide the latency of their sums.
  std::int64_t ways;  ///< Blocks that a workgroup takes side by side.

  std::string config() const { return fmt::format("rows={},blocks={}", rows, ways); }
};

std::vector<Tiling> candidates(const Target& target) {
  if (is_simt(target)) return {{4, 4}, {2, 4}, {8, 4}, {4, 2}, {4, 8}, {2, 8}};
  return {{4, 1}, {2, 1}, {3, 1}, {6, 1}, {8, 1}};
}

}  // namespace

void multiply_along_rows(const Linear& p, const Expr& count) {
  const OpCall& call = p.call;
  const Blocks& weight = p.weight;
  const std::int64_t runs = weight.format().runs;
  const Tiling tiling = choose(call, p.problem(), candidates(call.target()));
  const Streams streams(call.builder(), weight.rows(), tiling.rows, !is_simt(call.target()));
  call.builder().kernel("product", {{half, tiling.ways}, {count, streams.groups}}, [&](Kernel& k) {
    const Expr &i = k.local_id.x, &vector = k.group_id.x;
    const Dims rows = streams.lines(k, k.group_id.y);
    std::vector<Var> sums;
    while (sums.size() < rows.size()) sums.push_back(k.var("sum", f32, 0));
    const auto add_run = [&](const Expr& block, const Expr& run) {
      const auto x = [&](const Expr& at) {
        return k.let("x", widened(p.input.load({vector, block * runs + run, at})));
      };
      const Expr low = x(i), high = x(half + i);
      for (std::size_t row = 0; row < rows.size(); ++row) {
        const Pair pair = weight.pair(rows[row], block, run, i);
        sums[row] = pair.factors.offset || pair.factors.second_scale
                        ? fma(pair.weight(0), low, fma(pair.weight(1), high, sums[row]))
                        : fma(pair.factors.scale, fma(pair.levels[0], low, pair.levels[1] * high), sums[row]);
      }
    };
    k.for_("block", k.local_id.y, weight.blocks(), tiling.ways, [&](const Expr& block) {
      if (runs == 1) return add_run(block, cast(u32, 0));
      k.for_("run", 0, runs, [&](const Expr& run) { add_run(block, run); });
    });
    const Var own = k.var("own", f32, 0);
    for (std::size_t row = 0; row < rows.size(); ++row)
      own = select(k.local_index == row, k.let("total", workgroup_sum(sums[row])), own);
    const Expr row = k.let("row", streams.line(k.group_id.y, k.local_index));
    k.if_(k.local_index < tiling.rows && row < weight.rows(), [&] { p.out.store({vector, row}, own); });
  });
}

}  // namespace kiln::ops::quantized
