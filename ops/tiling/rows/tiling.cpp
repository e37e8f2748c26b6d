#include "ops/tiling/rows/tiling.h"

#include <algorithm>
#include <bit>

#include <fmt/core.h>

#include "ops/core/shapes.h"
#include "ops/core/tuning.h"
#include "ops/tiling/gpu/support.h"
#include "ops/tiling/product.h"

namespace kiln::ops {

namespace {

using Memory = RowTiling::Memory;

/// A dimension that is a name may have any size, and each range of lengths then gets a tiling.
constexpr std::int64_t unknown = std::int64_t{1} << 32;

struct RowConfig {
  std::int64_t max_lanes;  ///< To a row.
  /// What may be kept from pass to pass: a GPU's elements in one invocation, or a CPU's words in one
  /// workgroup.
  std::int64_t held;

  std::string config() const { return fmt::format("lanes={},held={}", max_lanes, held); }
};

std::vector<RowConfig> candidates(const Target& target) {
  const std::int64_t lanes = target.vector_lanes();
  constexpr std::int64_t max_words = 128 << 10;  // Half of the limit on shared memory.
  // As many 4-byte words as the second-level cache holds.
  const std::int64_t cached = std::min<std::int64_t>(target.l2_bytes() / 4, max_words);
  std::vector<RowConfig> all;
  for (const std::int64_t held : is_simt(target) ? std::vector<std::int64_t>{16, 8, 32}
                                                 : std::vector<std::int64_t>{cached, cached / 4}) {
    for (const std::int64_t width :
         is_simt(target) ? gpu::workgroup_sizes(target) : std::vector{4 * lanes, 2 * lanes, lanes})
      all.push_back({width, held});
  }
  return all;
}

std::int64_t count(const Expr& size) { return fixed(size).value_or(unknown); }

std::uint32_t power_above(std::int64_t size, std::uint32_t most) {
  return std::bit_ceil(static_cast<std::uint32_t>(std::clamp<std::int64_t>(size, 1, most)));
}

class Tiler {
 public:
  Tiler(const RowPasses& passes, const Target& target, const RowConfig& config)
      : passes_(passes),
        problem_(passes.problem),
        target_(target),
        config_(config),
        length_(problem_.length()),
        rows_(count(product(problem_.per_row))),
        words_(problem_.type == f64 ? 2 : 1) {
    const Dims& shape = problem_.operands.shape;
    Dims run;
    for (std::size_t axis = shape.size(); axis-- > 0;) {
      if (fixed(shape[axis]) == 1) continue;
      if (!run.empty() && problem_.is_reduced[axis] != is_inner_reduced_) break;
      is_inner_reduced_ = problem_.is_reduced[axis];
      run.push_back(shape[axis]);
    }
    inner_ = count(product(run));
  }

  std::vector<RowTiling> tile() && {
    if (is_invariant(target_) && !passes_.reductions.empty()) {
      tile_invariantly();
    } else {
      is_simt(target_) ? tile_for_gpu() : tile_for_cpu();
    }
    return std::move(tilings_);
  }

 private:
  /// Gives `tiling` the rows of up to `longest` elements that no earlier one has.
  void offer(RowTiling tiling, std::int64_t longest = unknown) {
    if (const std::optional<std::int64_t> length = fixed(length_)) {
      if (*length > longest || !tilings_.empty()) return;
      longest = *length;
    } else if (longest == unknown) {
      tiling.applies = length_ > covered_;
    } else {
      tiling.applies = tilings_.empty() ? length_ <= longest : length_ > covered_ && length_ <= longest;
      covered_ = longest;
    }
    tiling.capacity = static_cast<std::uint32_t>(longest);
    if (longest == 0) tiling.memory = Memory::none;
    choose_held(tiling);
    tiling.max_groups =
        static_cast<std::uint32_t>(8 * (is_simt(target_) ? target_.cores() : enough_groups(target_)));
    tilings_.push_back(std::move(tiling));
  }

  void choose_held(RowTiling& tiling) const {
    const bool is_along = tiling.space->sums_lanes();
    if (tiling.memory == Memory::none) return;
    // A row that lies in order is still in the CPU's cache. One that strides by a power of two is not.
    tiling.held = passes_.repeated(tiling.memory == Memory::registers || !is_along);
    if (tiling.memory == Memory::registers) return;
    const std::int64_t words = std::int64_t{tiling.capacity} * words_ * (is_along ? 1 : tiling.lanes);
    tiling.held.resize(std::min(tiling.held.size(), static_cast<std::size_t>(config_.held / words)));
  }

  std::shared_ptr<const IterationSpace> space(std::int64_t enough, bool sums_lanes) const {
    return std::make_shared<const IterationSpace>(problem_.operands, problem_.per_row, enough, sums_lanes);
  }

  /// One order for every machine and layout. A row is cut into parts of 8,192. In each, 32 chains take the
  /// elements in turn, and are added as by `workgroup_sum`. The parts' sums are then added in the same way.
  void tile_invariantly() {
    constexpr std::uint32_t part = 8192;
    constexpr std::int64_t too_few = 8;
    const std::int64_t length = count(length_);
    // A short row needs fewer: the others would hold 0.
    const std::uint32_t chains = power_above(length, 32);
    const bool is_along =
        length > too_few && (is_inner_reduced_ ? length >= 24 || rows_ < too_few : inner_ < too_few);
    RowTiling whole = {.space = space(is_along ? 0 : too_few, is_along), .lanes = chains, .chains = chains};
    if (!is_along) whole.lanes = static_cast<std::uint32_t>(simd_lanes(target_));
    if (!is_along && !is_inner_reduced_) whole.lanes = is_simt(target_) ? 128 : lanes_for(inner_);
    RowTiling split = whole;
    split.min_part = part;
    split.max_parts = unknown / part;
    if (is_along && is_simt(target_)) whole.rows = 128 / chains;
    if (length <= (is_along ? std::int64_t{8} * chains : too_few)) {
      whole.memory = Memory::registers;
    } else if (is_along && !is_simt(target_)) {
      whole.memory = Memory::shared;
    }
    offer(whole, part);
    offer(split);
  }

  // The innermost axis goes to the lanes, which makes accesses contiguous, unless it would leave most idle.
  void tile_for_cpu() {
    constexpr std::int64_t too_few = 8;
    // Below this, reducing one vector for each row costs more than moving elements one at a time.
    const bool is_short = inner_ < 24 && (inner_ < too_few || inner_ % vector_lanes() != 0);
    const bool is_along =
        is_inner_reduced_ ? !is_short || rows_ < too_few : inner_ < too_few && count(length_) >= 16;
    if (!is_along) return tile_across_for_cpu(space(too_few, false));
    const auto along = space(16, true);
    const bool is_one_run = fixed(along->size(Level::summed)) == 1;
    const std::int64_t columns = count(along->size(Level::lanes));
    // A short row stays in registers: a load cannot take its value from a masked store that is under way.
    if (is_one_run && columns <= std::int64_t{vector_lanes()} * target_.vector_registers() / 4)
      return offer(
          {.space = along, .lanes = power_above(columns, vector_lanes()), .memory = Memory::registers});
    // Written out, a partly filled last strip has a constant mask, and costs only the vectors that it uses.
    if (is_one_run && columns <= 8 * std::int64_t{widest()} && columns % vector_lanes() != 0)
      return offer({.space = along, .lanes = widest(), .memory = Memory::registers});
    if (is_one_run && columns == unknown && rows_ >= too_few) {
      offer({.space = space(too_few, false), .lanes = vector_lanes(), .memory = Memory::shared}, 4);
      offer({.space = along, .lanes = vector_lanes(), .memory = Memory::registers}, 16);
    }
    const std::uint32_t lanes =
        columns == unknown ? std::min(widest(), 2 * vector_lanes()) : lanes_for(columns);
    // Beyond these a row outgrows the second-level cache, or a few of them would leave cores idle.
    const std::int64_t longest = rows_ < enough_groups(target_) / 4 ? 1 << 15 : 1 << 18;
    if (is_one_run && !passes_.repeated(false).empty()) {
      offer({.space = along, .lanes = lanes, .memory = Memory::shared},
            std::min(longest, config_.held / words_));
    } else {
      offer({.space = along, .lanes = lanes}, longest);
    }
    offer({.space = along, .lanes = lanes, .max_parts = 1024, .min_part = 8192});
  }

  void tile_across_for_cpu(const std::shared_ptr<const IterationSpace>& across) {
    const std::uint32_t most = is_inner_reduced_ ? vector_lanes() : widest();
    const std::uint32_t lanes = std::min(most, lanes_for(count(across->size(Level::lanes))));
    if (count(length_) <= 8)
      return offer({.space = across, .lanes = std::min(lanes, vector_lanes()), .memory = Memory::registers});
    offer({.space = across, .lanes = lanes, .memory = Memory::shared}, 2048);
    offer({.space = across, .lanes = lanes, .max_parts = 64, .min_part = 256});
  }

  std::uint32_t vector_lanes() const { return static_cast<std::uint32_t>(target_.vector_lanes()); }

  /// The most lanes whose sums the registers hold. A wider workgroup would go over a row in several strips.
  std::uint32_t widest() const {
    std::size_t sums = 1;
    for (const RowPasses::Nodes& pass : passes_.reductions) sums = std::max(sums, pass.size());
    const std::size_t vectors = static_cast<std::size_t>(target_.vector_registers()) / ((sums + 2) * words_);
    return vector_lanes() * std::bit_floor(static_cast<std::uint32_t>(std::clamp<std::size_t>(
                                vectors, 1, static_cast<std::size_t>(config_.max_lanes) / vector_lanes())));
  }

  /// A strip that is partly filled costs as much as a full one.
  std::uint32_t lanes_for(std::int64_t columns) const {
    std::uint32_t lanes = widest();
    while (lanes > vector_lanes() && columns % lanes != 0 && columns < 8 * std::int64_t{lanes}) lanes /= 2;
    return power_above(columns, lanes);
  }

  void tile_for_gpu() {
    const auto warp = static_cast<std::uint32_t>(gpu::warp_size(target_));
    const auto group = static_cast<std::uint32_t>(config_.max_lanes);
    const bool is_long = count(length_) >= warp && (inner_ < 8 || count(length_) > 64 * rows_);
    if (!is_inner_reduced_ && !is_long) {
      const auto across = space(group, false);
      const std::uint32_t lanes = std::max(warp, power_above(count(across->size(Level::lanes)), 128));
      if (count(length_) <= max_held())
        return offer({.space = across, .lanes = lanes, .memory = Memory::registers});
      offer({.space = across, .lanes = lanes}, rows_ >= 1 << 16 ? 2048 : 256);
      return offer({.space = across, .lanes = lanes, .max_parts = 64, .min_part = 128});
    }
    const auto along = space(group, true);
    const std::int64_t columns = count(along->size(Level::lanes));
    // Four neighbours are one 128-bit access.
    const std::uint32_t run = columns != unknown && columns % 4 == 0 ? 4 : 1;
    const auto in_teams = [&](std::uint32_t lanes, Memory memory) {
      return RowTiling{
          .space = along, .lanes = lanes, .rows = std::max(128 / lanes, 1U), .run = run, .memory = memory};
    };
    if (fixed(along->size(Level::summed)) == 1 && columns <= group * max_held()) {
      // A warp reduces without a barrier, so it takes the row if it can hold it.
      const std::int64_t each = std::min<std::int64_t>(max_held(), config_.held);
      const std::uint32_t lanes =
          std::max(power_above(columns / run, warp), power_above((columns + each - 1) / each, group));
      return offer(in_teams(lanes, Memory::registers));
    }
    const std::uint32_t lanes = power_above(columns / run, group);
    if (!fixed(length_)) offer(in_teams(std::min(lanes, warp), Memory::none), 1024);
    offer(in_teams(lanes, Memory::none), rows_ < target_.cores() ? 1 << 14 : 1 << 17);
    offer({.space = along, .lanes = lanes, .run = run, .max_parts = 1024, .min_part = 4096});
  }

  /// The longest part of a row that one invocation of a GPU has registers for.
  std::int64_t max_held() const {
    const std::size_t values =
        std::max<std::size_t>(passes_.repeated(true).size() + problem_.totals.size(), 2);
    return static_cast<std::int64_t>(std::bit_floor(std::max<std::size_t>(80 / (values * words_), 4)));
  }

  const RowPasses& passes_;
  const RowProblem& problem_;
  Target target_;
  RowConfig config_;
  Expr length_;
  std::int64_t rows_;
  std::uint32_t words_;     ///< Of 32 bits, in a value.
  std::int64_t inner_ = 1;  ///< The elements in the innermost axes that are all reduced, or all not.
  bool is_inner_reduced_ = false;
  std::int64_t covered_ = 0;  ///< The longest row that has a tiling so far.
  std::vector<RowTiling> tilings_;
};

}  // namespace

std::vector<RowTiling> tile_rows(const OpCall& call, const RowPasses& passes) {
  const RowProblem& rows = passes.problem;
  const std::string problem = problem_of(call, "rows", rows.operands, rows.per_row);
  return Tiler(passes, call.target(), choose(call, problem, candidates(call.target()))).tile();
}

}  // namespace kiln::ops
