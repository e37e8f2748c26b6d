// Neighbouring invocations take neighbouring packs of elements, so a warp's accesses are coalesced whatever
// the length of a row. A pack is one vector access, or one element on a target that has none.

#include "ops/tiling/gpu/elementwise.h"

#include <algorithm>
#include <limits>

#include <fmt/core.h>

#include "ops/core/shapes.h"
#include "ops/core/tuning.h"
#include "ops/tiling/gpu/support.h"
#include "ops/tiling/iteration_space.h"
#include "ops/tiling/tiled_transpose.h"

namespace kiln::ops::gpu {

namespace {

struct Tiling {
  std::int64_t workgroup;

  std::string config() const { return fmt::format("workgroup={}", workgroup); }
};

std::vector<Tiling> candidates(const Target& target) {
  std::vector<Tiling> all;
  for (const std::int64_t size : workgroup_sizes(target)) all.push_back({size});
  return all;
}

std::int64_t width_for(const ElementwiseLoop& loop, const IterationSpace& space, const Target& target) {
  constexpr std::size_t access_bytes = 16;
  // The accesses of a body may be anywhere, and a long formula does not wait for memory.
  if (loop.body || loop.is_long) return 1;
  std::size_t widest = 2;
  for (const View& input : loop.inputs) widest = std::max(widest, size_of(input.dtype()));
  for (const Sink& output : loop.outputs) widest = std::max(widest, size_of(output.dtype()));
  const auto most = static_cast<std::int64_t>(access_bytes / widest);
  const bool is_one_row = fixed(space.size(Level::rows)) == 1 && fixed(space.size(Level::summed)) == 1;
  return pack_width(target, is_one_row ? cast(u32, most) : space.size(Level::lanes), most);
}

/// Lines of elements, cut into packs that are numbered through all the lines. Make it outside the kernels.
class Packs {
 public:
  using Visit = std::function<void(const Expr& line, const Expr& first, std::int64_t count)>;

  Packs(Builder& b, const Expr& lines, const Expr& length, std::int64_t width)
      : lines_(lines),
        length_(length),
        width_(width),
        per_line_(settled(b, "packs_per_line", ceil_div(length, width))),
        count_(settled(b, "packs", product(Dims{lines, per_line_}))) {}

  const Expr& count() const { return count_; }
  std::int64_t width() const { return width_; }

  /// Visits a whole pack at once, and a line's last few elements one by one. A number past the end has none.
  void visit(Kernel& k, const Expr& number, const Visit& body) const {
    const bool is_one_line = fixed(lines_) == 1;
    const Expr line = is_one_line ? cast(u32, 0) : k.let("line", number / per_line_);
    const Expr pack = is_one_line ? number : k.let("pack", number % per_line_);
    // The bound changes nothing, but shows that no index wraps.
    const Expr first = k.let("first", min(pack, std::numeric_limits<std::uint32_t>::max() / width_) * width_);
    const auto whole = [&] { body(line, first, width_); };
    const auto rest = [&] {
      k.for_("column", first, length_, [&](const Expr& column) { body(line, column, 1); });
    };
    const bool has_rest = fixed(length_).value_or(1) % width_ != 0;
    k.if_(line < lines_,
          [&] { k.if_(first + (width_ - 1) < length_, whole, has_rest ? rest : Kernel::Body()); });
  }

 private:
  Expr lines_;
  Expr length_;
  std::int64_t width_;
  Expr per_line_;
  Expr count_;
};

/// A kernel that adds up the terms of an elementwise loop, in one part or several for each total. A team of
/// invocations in one workgroup takes turns through the steps of a part.
class Summation {
 public:
  Summation(const OpCall& call, const Tiling& tiling, const ElementwiseLoop& loop, const Dims& kept,
            Reducer reducer, bool in_parts)
      : builder_(call.builder()),
        reducer_(reducer),
        warp_(warp_size(call.target())),
        cores_(call.target().cores()),
        space_(loop, kept, warp_),
        packs_(builder_, space_.size(space_.sums_lanes() ? Level::summed : Level::rows),
               space_.size(Level::lanes), width_for(loop, space_, call.target())),
        jobs_(space_.sums_lanes() ? space_.size(Level::rows) : packs_.count()),
        steps_(space_.sums_lanes() ? packs_.count() : space_.size(Level::summed)),
        team_(team_size(tiling.workgroup)),
        teams_(tiling.workgroup / team_),
        part_steps_(in_parts ? settled(builder_, "part_steps", part_steps()) : steps_),
        parts_(in_parts ? settled(builder_, "parts", max(ceil_div(steps_, part_steps_), 1)) : cast(u32, 1)) {}

  const Expr& parts() const { return parts_; }

  /// `partial` has `parts()` elements for each total, with the part outermost.
  void emit(const std::string& name, const Sink& partial) const {
    const Expr groups = ceil_div(jobs_, teams_);
    if (space_.sums_lanes()) {
      const Sink out = partial.reshape({parts_, jobs_});
      builder_.kernel(name, {{team_, teams_}, {parts_, groups}}, [&](Kernel& k) { sum_across(k, out); });
    } else {
      const Sink out = partial.reshape({parts_, space_.size(Level::rows), space_.size(Level::lanes)});
      builder_.kernel(name, {{teams_, team_}, {groups, parts_}}, [&](Kernel& k) { sum_down(k, out); });
    }
  }

 private:
  static constexpr std::int64_t min_steps = 4;  // For one invocation, to be worth combining with others.

  std::int64_t team_size(std::int64_t workgroup) const {
    const std::optional<std::int64_t> jobs = fixed(jobs_);
    const std::optional<std::int64_t> steps = fixed(steps_);
    std::int64_t most = workgroup;
    if (!space_.sums_lanes()) {
      most /= covering(jobs.value_or(warp_), warp_);
    } else if (!steps && jobs != 1) {
      most = warp_;  // The rows may be short. If they are long, they get several parts.
    }
    // Across a short row, coalescing matters more than the cost of combining.
    const std::int64_t least = space_.sums_lanes() ? covering(steps.value_or(warp_), warp_) : 1;
    return std::max(least, covering(steps ? ceil_div(*steps, min_steps) : most, most));
  }

  /// Enough parts to fill a card and to keep each invocation's chain of roundings short, and few enough that
  /// the kernel which adds them up has short loops.
  Expr part_steps() const {
    constexpr std::int64_t longest_chain = 256;
    constexpr std::int64_t max_parts = 4096;
    constexpr std::int64_t brief = 16;   // So few turns take less time than another kernel.
    constexpr std::int64_t busy = 1024;  // Invocations for each multiprocessor, to keep the memory busy.
    const Expr filling = max(cores_ * busy / team_ / max(jobs_, 1), 1);
    const Expr turns = ceil_div(steps_, team_);
    const Expr wanted = min(max(ceil_div(turns, filling), min_steps), longest_chain);
    const Expr unsplit = min(brief / max(turns, 1), 1) * brief;
    return max(max(wanted, unsplit), ceil_div(turns, max_parts)) * team_;
  }

  void each_step(Kernel& k, const Expr& part, const Expr& member, const Kernel::LoopBody& body) const {
    if (fixed(parts_) == 1) return k.for_("step", member, steps_, team_, body);
    const Expr first = k.let("first_step", part * part_steps_);
    k.for_("step", first + member, min(first + part_steps_, steps_), team_, body);
  }

  void add(const Array& sums, std::int64_t i, const Expr& term) const {
    sums(i) = combine(reducer_, sums(i), term);
  }

  /// A job is one total, and a step is a pack of its terms.
  void sum_across(Kernel& k, const Sink& out) const {
    const Expr row = k.global_id.y;
    const Var sum = k.var("sum", identity(reducer_, compute_type(out.dtype())));
    k.if_(row < jobs_, [&] {
      each_step(k, k.group_id.x, k.local_id.x, [&](const Expr& step) {
        packs_.visit(k, step, [&](const Expr& term, const Expr& first, std::int64_t count) {
          Expr terms = space_.visit(k, {row, term, first});
          for (std::int64_t i = 1; i < count; ++i) {
            const Expr next = space_.visit(k, {row, term, first + i});
            terms = combine(reducer_, terms, next);
          }
          sum = combine(reducer_, sum, terms);
        });
      });
    });
    const Expr total = k.let("total", combine_workgroup(reducer_, sum, static_cast<std::uint32_t>(team_)));
    k.if_(k.local_id.x == 0 && row < jobs_, [&] { out.store({k.group_id.x, row}, total); });
  }

  /// A job is a pack of totals, and a step adds a term to each.
  void sum_down(Kernel& k, const Sink& out) const {
    const DType type = compute_type(out.dtype());
    const Expr part = k.group_id.y;
    const Array shares = k.shared("shares", type, {team_, packs_.width(), teams_});
    const auto share = [&](const Expr& member, const Expr& column) {
      return shares(member, column % packs_.width(), k.local_id.x);
    };
    packs_.visit(k, k.global_id.x, [&](const Expr& row, const Expr& first, std::int64_t count) {
      const Array sums = k.array("sums", type, {count}, identity(reducer_, type));
      each_step(k, part, k.local_id.y, [&](const Expr& term) {
        for (std::int64_t i = 0; i < count; ++i) add(sums, i, space_.visit(k, {row, term, first + i}));
      });
      for (std::int64_t i = 0; i < count; ++i) {
        if (team_ == 1) {
          out.store({part, row, first + i}, sums(i));
        } else {
          share(k.local_id.y, first + i) = sums(i);
        }
      }
    });
    if (team_ == 1) return;
    k.barrier();
    k.if_(k.local_id.y == 0, [&] {
      packs_.visit(k, k.global_id.x, [&](const Expr& row, const Expr& first, std::int64_t count) {
        const Array totals = k.array("totals", type, {count}, identity(reducer_, type));
        k.for_("member", 0, team_, [&](const Expr& member) {
          for (std::int64_t i = 0; i < count; ++i) add(totals, i, share(member, first + i));
        });
        for (std::int64_t i = 0; i < count; ++i) out.store({part, row, first + i}, totals(i));
      });
    });
  }

  Builder& builder_;
  Reducer reducer_;
  std::int64_t warp_, cores_;
  IterationSpace space_;
  Packs packs_;
  Expr jobs_;
  Expr steps_;
  std::int64_t team_;
  std::int64_t teams_;  // In a workgroup.
  Expr part_steps_;
  Expr parts_;
};

}  // namespace

void map(const OpCall& call, const ElementwiseLoop& loop) {
  const Expr wanted = map_if_transposed(call, loop);
  if (fixed(wanted) == 0) return;
  // Axes are merged wherever their sizes are numbers, so that a dense operand is one run.
  const IterationSpace space(loop, loop.shape, std::numeric_limits<std::int64_t>::max());
  const Packs packs(call.builder(), space.size(Level::rows), space.size(Level::lanes),
                    width_for(loop, space, call.target()));
  const std::int64_t size = choose(call, problem_of(call, "map", loop), candidates(call.target())).workgroup;
  const std::int64_t turns = packs.width() == 1 ? 4 : 1;
  call.builder().kernel("map", {{size}, {ceil_div(packs.count(), size * turns), wanted}}, [&](Kernel& k) {
    k.for_("turn", 0, turns, [&](const Expr& turn) {
      const Expr number = k.let("number", (k.group_id.x * turns + turn) * size + k.local_id.x);
      packs.visit(k, number, [&](const Expr& row, const Expr& first, std::int64_t count) {
        for (std::int64_t i = 0; i < count; ++i) space.visit(k, {row, {}, first + i});
      });
    });
  });
}

void reduce(const OpCall& call, const ElementwiseLoop& loop, const Dims& shape, const Sink& totals,
            Reducer reducer) {
  const Tiling tiling = choose(call, problem_of(call, "reduce", loop, shape), candidates(call.target()));
  const Summation first(call, tiling, loop, shape, reducer, true);
  if (fixed(first.parts()) == 1) return first.emit("sum", totals);
  const Array partial =
      call.builder().scratch("partial", compute_type(totals.dtype()), {first.parts(), totals.type().size()});
  first.emit("partial_sums", partial);
  const ElementwiseLoop second{partial.shape(), {partial}, {}, unchanged};
  Summation(call, tiling, second, {totals.type().size()}, reducer, false).emit("sum", totals);
}

}  // namespace kiln::ops::gpu
