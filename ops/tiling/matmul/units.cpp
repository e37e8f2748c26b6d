// A product of f16 or bf16 matrices on the matrix units. Both sides lie in shared memory as they do in their
// buffers, so that filling it is a plain copy. There are two stages, and one is filled while the other is
// multiplied.

#include <array>
#include <map>
#include <optional>

#include <fmt/core.h>

#include "ops/core/shapes.h"
#include "ops/core/tuning.h"
#include "ops/tiling/gpu/support.h"
#include "ops/tiling/matmul/gpu.h"

namespace kiln::ops::matmul {

namespace {

struct Tiling {
  std::int64_t rows, columns, slice, warps;
  std::int64_t fill = busy_invocations;

  Blocking blocking() const { return {rows, columns, slice, {32 * warps, 1}, fill}; }
  std::string config() const {
    return fmt::format("tile={}x{}x{},warps={},fill={}", rows, columns, slice, warps, fill);
  }
};

constexpr auto tilings = std::to_array<Tiling>({
    {128, 256, 64, 8},
    {256, 128, 64, 8},
    {128, 128, 64, 4},
    {128, 128, 64, 8},
    {128, 128, 32, 4},
    {128, 128, 32, 8},
    {64, 128, 64, 4},
    {128, 64, 64, 4},
    {64, 128, 32, 4},
    {128, 64, 32, 4},
    {64, 64, 64, 4},
    {64, 64, 32, 4},
    {32, 64, 64, 4},
    {64, 32, 64, 4},
    {16, 64, 64, 4},
    {64, 16, 64, 4},
    {32, 32, 32, 4},
    {16, 16, 32, 1},
});

gpu::Transfer::Block shape_of(const Factor& factor, std::int64_t lines, std::int64_t slice) {
  return factor.runs_along_depth ? gpu::Transfer::Block{lines, slice}
                                 : gpu::Transfer::Block{slice, lines, 1, lines >= 32};
}

std::int64_t stage_bytes(const Factor& factor, std::int64_t lines, std::int64_t slice) {
  const gpu::Transfer::Block shape = shape_of(factor, lines, slice);
  return gpu::operand_bytes(shape.rows, shape.columns);
}

/// The fastest first. The model counts a step's multiply-adds, its copies, and its share of a barrier.
std::vector<Tiling> candidates(const Target& target, const Product& p, const Extents& extents) {
  // A gathered element passes through a register, with an address of its own.
  const bool gathers = p.lhs.is_gathered || p.rhs.is_gathered;
  std::multimap<double, Tiling> by_time;
  for (const Tiling& tiling : tilings) {
    const std::int64_t invocations = tiling.blocking().invocations();
    const std::int64_t copied = (tiling.rows + tiling.columns) * tiling.slice / invocations;
    const std::int64_t sums = tiling.rows * tiling.columns / invocations;
    const bool gathers_badly = sums + 2 * copied > 160;
    // The sums of cooperative matrices leave through shared memory, at least 16 columns at a time.
    const std::int64_t exchange =
        target.kind() == Target::Kind::vulkan ? 64 * tiling.rows + 16 * invocations : 0;
    if (invocations > target.max_invocations() || (gathers && gathers_badly) ||
        2 * (stage_bytes(p.lhs, tiling.rows, tiling.slice) +
             stage_bytes(p.rhs, tiling.columns, tiling.slice)) +
                exchange >
            target.max_shared_bytes())
      continue;
    const double work =
        static_cast<double>(sums * tiling.slice + 32 * copied + 256) / static_cast<double>(tiling.slice);
    // Warpgroups outrun their copies, unless a second workgroup fits beside them to fill the wait.
    const double idle = target.has(Target::Feature::warpgroups) && sums > 64 ? 1.3 : 1;
    by_time.emplace(invocation_steps(target, tiling.blocking(), extents) * work * idle, tiling);
  }
  std::vector<Tiling> all;
  for (const auto& [time, tiling] : by_time) all.push_back(tiling);
  for (const std::int64_t fill : {4 * busy_invocations, std::int64_t{0}})
    all.emplace_back(Tiling(all[0])).fill = fill;
  return all;
}

/// One side's way through shared memory. A gathered one passes through variables, an element to each
/// invocation in turn.
class Stages {
 public:
  Stages(Kernel& k, const Product& p, const Tiling& tiling, const Block& block, bool is_left)
      : k_(k),
        factor_(is_left ? p.lhs : p.rhs),
        matrix_(k.let("matrix", factor_.pick(block.batch))),
        first_line_(is_left ? block.top : block.left),
        end_(block.end),
        shape_(shape_of(factor_, is_left ? tiling.rows : tiling.columns, tiling.slice)),
        array_(k.shared("stages", p.stored, {2, shape_.rows, shape_.columns})) {
    if (factor_.is_gathered) transfer_.emplace(k, tiling.blocking().invocations(), p.stored, shape_);
  }

  /// What lies outside the matrix, or past the workgroup's part, is 0.
  void start_fill(const Expr& stage, const Expr& first_step) const {
    const auto element = [&](const Expr& i, const Expr& j) {
      const Expr line = first_line_ + (factor_.runs_along_depth ? i : j);
      const Expr step = first_step + (factor_.runs_along_depth ? j : i);
      return select(line < factor_.lines() && step < end_,
                    cast(array_.type(), factor_.matrices.load({matrix_, line, step})), 0);
    };
    if (transfer_) return transfer_->fetch(element);
    k_.parallel_for(shape_.rows, shape_.columns,
                    [&](const Expr& i, const Expr& j) { array_(stage, i, j) = element(i, j); });
  }

  void finish_fill(const Expr& stage) const {
    if (transfer_)
      transfer_->put([&](const Expr& i, const Expr& j, const Expr& value) { array_(stage, i, j) = value; });
  }

  /// As [lines, depth].
  TileOperand operand(const Expr& stage) const {
    const TileOperand stored(array_, {stage});
    return factor_.runs_along_depth ? stored : transpose(stored);
  }

 private:
  Kernel& k_;
  const Factor& factor_;
  Expr matrix_, first_line_, end_;
  gpu::Transfer::Block shape_;
  Array array_;
  std::optional<gpu::Transfer> transfer_;
};

}  // namespace

void multiply_on_units(const OpCall& call, const std::string& name, const Product& p) {
  const Extents extents = p.extents(call.target());
  const Tiling tiling = choose(call, p.problem(extents) + " units", candidates(call.target(), p, extents));
  add_blocks(call, name, p, tiling.blocking(), [&](Kernel& k, const Block& block) {
    const Stages lhs(k, p, tiling, block, true), rhs(k, p, tiling, block, false);
    const Array sums = k.tile("sums", f32, {tiling.rows, tiling.columns}, 0);
    const auto fill_during = [&](const Expr& step, const std::function<void()>& work) {
      const Expr stage = k.let("filling", step / tiling.slice % 2);
      lhs.start_fill(stage, step);
      rhs.start_fill(stage, step);
      work();
      lhs.finish_fill(stage);
      rhs.finish_fill(stage);
    };
    fill_during(block.first, [] {});
    k.for_("slice", block.first, block.end, tiling.slice, [&](const Expr& slice) {
      const Expr stage = k.let("stage", slice / tiling.slice % 2);
      k.barrier();
      fill_during(k.let("next", slice + tiling.slice),
                  [&] { k.tile_product(sums, lhs.operand(stage), transpose(rhs.operand(stage))); });
    });
    block.store([&](const Sink& out) {
      k.parallel_for(tiling.rows, tiling.columns, [&](const Expr& i, const Expr& j) {
        const Expr row = block.top + i, column = block.left + j;
        k.if_(row < p.rows() && column < p.columns(),
              [&] { out.store({block.batch, row, column}, sums(i, j)); });
      });
    });
  });
}

}  // namespace kiln::ops::matmul
