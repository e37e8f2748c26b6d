#include "ops/tiling/elementwise.h"

#include <algorithm>
#include <limits>

#include <fmt/core.h>

#include "ops/core/shapes.h"
#include "ops/core/tuning.h"
#include "ops/tiling/gpu/elementwise.h"
#include "ops/tiling/iteration_space.h"
#include "ops/tiling/rows/rows.h"
#include "ops/tiling/tiled_transpose.h"

namespace kiln::ops {

namespace {

// The CPU wants long contiguous runs for its prefetchers.
struct Tiling {
  std::uint32_t min_lanes;
  /// A workgroup wider than four registers is run as several strips, each of which would skip through memory.
  std::uint32_t max_lanes = 4 * min_lanes;
  std::uint32_t tile = 8192;  ///< Elements for one workgroup.

  std::string config() const { return fmt::format("lanes={},tile={}", max_lanes, tile); }
};

constexpr std::uint32_t enough_lanes =
    16;  // Shorter runs are merged with their neighbours, even into gathers.
constexpr std::uint32_t terms_across = 64;    // The fewest terms worth a `workgroup_sum`.
constexpr std::uint32_t terms_down = 64;      // The rows that a lane adds before it stores a partial sum.
constexpr std::uint32_t columns_down = 2048;  // The totals that one workgroup adds up side by side.

std::vector<Tiling> candidates(const Target& target) {
  const auto lanes = static_cast<std::uint32_t>(target.vector_lanes());
  return {{lanes}, {lanes, 2 * lanes}, {lanes, lanes}, {lanes, 4 * lanes, 2048}, {lanes, 4 * lanes, 32'768}};
}

/// A sum is cut into at most this many parts, which bounds the loops of the kernel that adds those.
constexpr std::uint32_t max_parts = 4096;

/// The rows that the CPU's prefetchers can follow side by side.
constexpr std::int64_t max_streams = 16;

/// The workgroup's size for runs of `length`. On the CPU a partly filled strip is slow, so it is kept short.
std::uint32_t lanes_for(const Expr& length, const Tiling& tiling, bool is_long = false) {
  if (is_long) return tiling.min_lanes;
  const std::optional<std::int64_t> known = fixed(length);
  if (!known) return tiling.max_lanes;
  const auto elements = static_cast<std::uint64_t>(*known);
  std::uint32_t lanes = tiling.max_lanes;
  const auto is_wasteful = [&] { return elements % lanes != 0 && elements < 16 * std::uint64_t{lanes}; };
  while (lanes > tiling.min_lanes && is_wasteful()) lanes /= 2;
  return lanes;
}

/// The positions of one loop, cut into equal pieces, one for each workgroup along an axis of the grid.
class Cut {
 public:
  /// All in one piece, even if there are none.
  Cut(std::string name, const Expr& size)
      : name_(std::move(name)), size_(size), piece_(size), pieces_(cast(u32, 1)) {}

  Cut(Builder& b, const std::string& name, const Expr& size, const Expr& piece) : Cut(name, size) {
    if (fixed(size) == 1) return;
    piece_ = named(b, name + "s_per_group", max(piece, 1));
    pieces_ = named(b, name + "_groups", ceil_div(size, piece_));
  }

  const Expr& pieces() const { return pieces_; }
  /// The length of the longest piece, but at least 1.
  Expr longest() const { return max(min(piece_, size_), 1); }

  void for_each(Kernel& k, const Expr& group, const Kernel::LoopBody& body) const {
    if (fixed(size_) == 1) return body(cast(u32, 0));
    if (fixed(piece_) == 1) return body(group);
    const auto [first, end] = range(k, group);
    k.for_(name_, first, end, body);
  }

  /// The same, spread over the workgroup's invocations.
  void for_each_lane(Kernel& k, const Expr& group, std::uint32_t lanes, const Kernel::LoopBody& body) const {
    const auto [first, end] = range(k, group);
    k.for_(name_, first + k.local_index, end, lanes, body);
  }

 private:
  static Expr named(Builder& b, const std::string& name, const Expr& value) {
    return fixed(value) ? cast(u32, value) : b.let(name, value);
  }

  std::pair<Expr, Expr> range(Kernel& k, const Expr& group) const {
    if (fixed(pieces_) == 1) return {cast(u32, 0), size_};
    const Expr first = k.let("first_" + name_, group * piece_);
    const bool is_even = fixed(size_) && fixed(piece_) && *fixed(size_) % *fixed(piece_) == 0;
    return {first, is_even ? first + piece_ : min(first + piece_, size_)};
  }

  std::string name_;
  Expr size_;
  Expr piece_;
  Expr pieces_;
};

/// A kernel that adds up the terms of an elementwise loop, in one part or several for each total.
class Summation {
 public:
  Summation(const OpCall& call, const Tiling& tiling, const ElementwiseLoop& loop, const Dims& kept,
            Reducer reducer, bool in_parts)
      : call_(call),
        reducer_(reducer),
        tiling_(tiling),
        space_(loop, kept, enough_lanes),
        lanes_(lanes_for(space_.size(Level::lanes), tiling, loop.is_long)),
        columns_(cut_columns(in_parts)),
        terms_(cut_terms(in_parts)),
        rows_(call.builder(), "row", space_.size(Level::rows),
              tiling_.tile / columns_.longest() / terms_.longest()) {}

  Expr parts() const { return product(Dims{terms_.pieces(), column_parts()}); }

  /// `partial` has `parts()` elements for each total, with the part outermost.
  void emit(const std::string& name, const Sink& partial) const {
    const Expr columns = space_.sums_lanes() ? cast(u32, 1) : space_.size(Level::lanes);
    const Sink out = partial.reshape({parts(), space_.size(Level::rows), columns});
    const Grid grid{{lanes_}, {columns_.pieces(), rows_.pieces(), terms_.pieces()}};
    call_.builder().kernel(name, grid, [&](Kernel& k) {
      rows_.for_each(k, k.group_id.y, [&](const Expr& row) {
        if (space_.sums_lanes()) return sum_across(k, row, out);
        const bool is_short = fixed(terms_.longest()).value_or(terms_down) <= max_streams;
        if (is_short) return sum_down(k, row, out);
        sum_down_in_memory_order(k, row, out);
      });
    });
  }

 private:
  Expr column_parts() const { return space_.sums_lanes() ? columns_.pieces() : cast(u32, 1); }

  Cut cut_columns(bool in_parts) const {
    const Expr& size = space_.size(Level::lanes);
    Builder& b = call_.builder();
    if (!space_.sums_lanes()) return {b, "column", size, columns_down};
    if (!in_parts) return {"column", size};
    return {b, "column", size, ceil_div(ceil_div(size, max_parts), tiling_.tile) * tiling_.tile};
  }

  Cut cut_terms(bool in_parts) const {
    const Expr& size = space_.size(Level::summed);
    if (!in_parts) return {"term", size};
    const Expr wanted =
        space_.sums_lanes() ? ceil_div(terms_across, columns_.longest()) : cast(u32, terms_down);
    return {call_.builder(), "term", size, max(wanted, ceil_div(size, max(max_parts / column_parts(), 1)))};
  }

  /// The lanes share one total.
  void sum_across(Kernel& k, const Expr& row, const Sink& out) const {
    const Var sum = k.var("sum", identity(reducer_, compute_type(out.dtype())));
    terms_.for_each(k, k.group_id.z, [&](const Expr& term) {
      columns_.for_each_lane(k, k.group_id.x, lanes_, [&](const Expr& column) {
        sum = combine(reducer_, sum, space_.visit(k, {row, term, column}));
      });
    });
    const Expr total = k.let("total", combine_workgroup(reducer_, sum));
    k.if_(k.local_index == 0,
          [&] { out.store({k.group_id.z * columns_.pieces() + k.group_id.x, row, 0}, total); });
  }

  /// Each lane has a total of its own.
  void sum_down(Kernel& k, const Expr& row, const Sink& out) const {
    columns_.for_each_lane(k, k.group_id.x, lanes_, [&](const Expr& column) {
      const Var sum = k.var("sum", identity(reducer_, compute_type(out.dtype())));
      terms_.for_each(k, k.group_id.z, [&](const Expr& term) {
        sum = combine(reducer_, sum, space_.visit(k, {row, term, column}));
      });
      out.store({k.group_id.z, row, column}, sum);
    });
  }

  /// The same additions, one whole row of terms after another, with the totals in the cache.
  void sum_down_in_memory_order(Kernel& k, const Expr& row, const Sink& out) const {
    const Array sums = k.shared("sums", compute_type(out.dtype()), {columns_down});
    const Expr first = k.let("first", k.group_id.x * columns_down);
    const auto each_column = [&](const Kernel::LoopBody& body) {
      columns_.for_each_lane(k, k.group_id.x, lanes_, body);
    };
    each_column([&](const Expr& column) { sums(column - first) = identity(reducer_, sums.type()); });
    terms_.for_each(k, k.group_id.z, [&](const Expr& term) {
      each_column([&](const Expr& column) {
        const Expr value = space_.visit(k, {row, term, column});
        sums(column - first) = combine(reducer_, sums(column - first), value);
      });
    });
    each_column([&](const Expr& column) { out.store({k.group_id.z, row, column}, sums(column - first)); });
  }

  const OpCall& call_;
  Reducer reducer_;
  Tiling tiling_;
  IterationSpace space_;
  std::uint32_t lanes_;
  Cut columns_;
  Cut terms_;
  Cut rows_;
};

/// A sum in the order of the row ops.
void sum_as_rows(const OpCall& call, const ElementwiseLoop& loop, const Dims& kept, const Sink& totals) {
  const std::size_t leading = loop.shape.size() - std::min(kept.size(), loop.shape.size());
  std::vector<std::size_t> axes;
  for (std::size_t axis = 0; axis < loop.shape.size(); ++axis) {
    if (axis < leading || fixed(kept[axis + kept.size() - loop.shape.size()]) == 1) axes.push_back(axis);
  }
  Rows rows(call, {totals.dtype(), loop.shape}, axes);
  std::vector<Line> elements;
  elements.reserve(loop.inputs.size());
  for (const View& input : loop.inputs) elements.push_back(rows.input(input));
  const Line terms = Line::map(elements, [&](const std::vector<Expr>& x) { return loop.formula(x).back(); });
  rows.output(totals.reshape(rows.per_row()), row_sum(terms));
  rows.emit();
}

}  // namespace

void require_headroom(const OpCall& call, const Dims& shape) {
  constexpr std::uint32_t most = 0xffc0'0000;
  const Expr size = product(shape);
  if (!fixed(size) && std::ranges::all_of(shape, [](const Expr& dim) { return fixed(dim).has_value(); })) {
    throw Error(ErrorCode::limit_exceeded,
                "a result of shape " + format(shape) + " has over 2^32 - 1 elements",
                "split the inputs, and run the op on each part.");
  }
  call.require(size <= most, "a tensor has more than the limit of 2^32 - 2^22 elements",
               ErrorCode::limit_exceeded, "split the inputs, and run the op on each part.");
}

std::string problem_of(const OpCall& call, std::string_view part, const ElementwiseLoop& loop,
                       const Dims& kept) {
  const DType type = loop.inputs.empty() ? f32 : loop.inputs[0].dtype();
  return describe(call, part, type, loop.shape) +
         (kept.empty() ? "" : " to " + describe(call.target(), type, kept));
}

void map(const OpCall& call, const ElementwiseLoop& loop) {
  require_headroom(call, loop.shape);
  if (is_simt(call.target())) return gpu::map(call, loop);
  const Expr wanted = map_if_transposed(call, loop);
  if (fixed(wanted) == 0) return;
  Builder& b = call.builder();
  const Tiling tiling = choose(call, problem_of(call, "map", loop), candidates(call.target()));
  const IterationSpace space(loop, loop.shape, enough_lanes);
  const std::uint32_t lanes = lanes_for(space.size(Level::lanes), tiling, loop.is_long);
  const Cut columns(b, "column", space.size(Level::lanes), cast(u32, tiling.tile));
  const Cut rows(b, "row", space.size(Level::rows), tiling.tile / columns.longest());
  b.kernel("map", {.workgroup = {lanes}, .groups = {columns.pieces(), rows.pieces(), wanted}},
           [&](Kernel& k) {
             rows.for_each(k, k.group_id.y, [&](const Expr& row) {
               columns.for_each_lane(k, k.group_id.x, lanes,
                                     [&](const Expr& column) { space.visit(k, {row, {}, column}); });
             });
           });
}

void copy(const OpCall& call, const View& from, const Sink& to) {
  map(call, {.shape = to.shape(), .inputs = {from}, .outputs = {to}, .formula = unchanged, .widens = false});
}

void for_each(const OpCall& call, const Dims& shape, const PositionBody& body) {
  map(call, {.shape = shape, .body = body});
}

void for_each_line(const OpCall& call, const Expr& outer, const Expr& inner, const PositionBody& body) {
  constexpr std::int64_t min_lanes = 8;
  const bool is_cpu = !is_simt(call.target());
  if (is_cpu && fixed(inner).value_or(min_lanes) >= min_lanes) {
    const std::uint32_t lanes = lanes_for(inner, candidates(call.target()).front());
    return call.builder().kernel("lines", {{lanes}, {ceil_div(inner, lanes), outer}}, [&](Kernel& k) {
      k.if_(k.global_id.x < inner, [&] { body(k, {k.group_id.y, k.global_id.x}); });
    });
  }
  // On the CPU, lanes that are lines apart in memory are slower than one line at a time.
  const std::uint32_t lanes = is_cpu ? 1 : 128;
  const Expr lines = product(Dims{outer, inner});
  call.builder().kernel("lines", {{lanes}, {ceil_div(lines, lanes)}}, [&](Kernel& k) {
    k.if_(k.global_id.x < lines,
          [&] { body(k, {k.let("outer", k.global_id.x / inner), k.let("inner", k.global_id.x % inner)}); });
  });
}

void sum(const OpCall& call, const ElementwiseLoop& loop, const Dims& shape, const Sink& totals) {
  reduce(call, loop, shape, totals, Reducer::sum);
}

void reduce(const OpCall& call, const ElementwiseLoop& loop, const Dims& shape, const Sink& totals,
            Reducer reducer) {
  require_headroom(call, loop.shape);
  // Only a sum of floats depends on its order, and only gradients store other outputs beside one.
  if (is_invariant(call.target()) && reducer == Reducer::sum && is_float(totals.dtype()) &&
      loop.outputs.empty())
    return sum_as_rows(call, loop, shape, totals);
  if (is_simt(call.target())) return gpu::reduce(call, loop, shape, totals, reducer);
  const Tiling tiling = choose(call, problem_of(call, "reduce", loop, shape), candidates(call.target()));
  const Summation first(call, tiling, loop, shape, reducer, true);
  const Expr parts = first.parts();
  if (fixed(parts) == 1) return first.emit("sum", totals);
  const Array partial =
      call.builder().scratch("partial", compute_type(totals.dtype()), {parts, totals.type().size()});
  first.emit("partial_sums", partial);
  const ElementwiseLoop second{partial.shape(), {partial}, {}, unchanged};
  Summation(call, tiling, second, {totals.type().size()}, reducer, false).emit("sum", totals);
}

Expr identity(Reducer reducer, DType type) {
  if (reducer == Reducer::sum) return cast(type, 0);
  // The cast to an integer type saturates.
  constexpr double infinity = std::numeric_limits<double>::infinity();
  return cast(type, reducer == Reducer::min ? infinity : -infinity);
}

Expr combine(Reducer reducer, const Expr& a, const Expr& b) {
  return reducer == Reducer::sum ? a + b : reducer == Reducer::min ? min(a, b) : max(a, b);
}

Expr combine_workgroup(Reducer reducer, const Expr& x, std::uint32_t run) {
  if (reducer == Reducer::sum) return workgroup_sum(x, run);
  return reducer == Reducer::min ? workgroup_min(x, run) : workgroup_max(x, run);
}

}  // namespace kiln::ops
