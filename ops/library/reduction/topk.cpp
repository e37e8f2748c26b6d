// The k greatest or least elements along an axis. Each element becomes an unsigned key; a search over the
// keys' bits finds the k best of a line, and a merge sort puts those in order. Of equal keys the first comes
// first.

#include <algorithm>
#include <limits>

#include <fmt/core.h>

#include "ops/core/operands.h"
#include "ops/core/shapes.h"
#include "ops/library/family.h"
#include "ops/library/library.h"
#include "ops/library/movement/scatter.h"
#include "ops/tiling/elementwise.h"
#include "ops/tiling/tiled_transpose.h"

namespace kiln::ops {

namespace {

/// Up to this many elements are sorted by comparing every pair.
constexpr std::int64_t short_run = 64;

DType key_type(DType type) { return size_of(type) == 8 ? u64 : u32; }
std::uint64_t top_bit(DType type) { return std::uint64_t{1} << (8 * size_of(type) - 1); }

/// Greater for a better element, in as many bits as the element has. NaN is above infinity, and -0 equals 0.
Expr key_of(const Expr& x, bool largest) {
  const DType type = x.type();
  const DType word = key_type(type);
  const Expr top = Scalar::from_bits(word, top_bit(type));
  const Expr all = Scalar::from_bits(word, top_bit(type) | (top_bit(type) - 1));
  Expr key = cast(word, is_float(type) ? bitcast(size_of(type) == 2 ? u16 : word, x) : x);
  if (is_signed(type)) key = (key ^ top) & all;
  if (is_float(type)) {
    const Expr infinity =
        Scalar::from_bits(word, Scalar(std::numeric_limits<double>::infinity()).cast(type).bits());
    const Expr magnitude = key & (top - 1);
    key = select(magnitude > infinity, all, select(key >= top, top - magnitude, top + magnitude));
  }
  return largest ? key : all - key;
}

struct Entry {
  Expr key, position;

  Expr is_before(const Entry& other) const {
    return (key > other.key) | ((key == other.key) & (position < other.position));
  }
};

/// Entries, as [lines, count].
struct Table {
  View keys;
  View positions;

  Entry load(Kernel& k, const Expr& line, const Expr& i) const {
    Expr key = k.let("key", keys.load({line, i}));
    return {std::move(key), k.let("position", positions.load({line, i}))};
  }
};

using Place = std::function<void(Kernel& k, const Expr& line, const Expr& rank, const Entry& entry)>;

/// Scratch memory, which `fill` places `count` entries of each line in.
Table filled(const OpCall& call, const View& like, std::int64_t count,
             const std::function<void(const Place&)>& fill) {
  const Array keys = call.builder().scratch("keys", like.dtype(), {like.shape()[0], count});
  const Array positions = call.builder().scratch("positions", u32, keys.shape());
  fill([&](Kernel&, const Expr& line, const Expr& rank, const Entry& entry) {
    keys(line, rank) = entry.key;
    positions(line, rank) = entry.position;
  });
  return {keys, positions};
}

/// Places the `wanted` best entries of each line, in no order.
void choose(const OpCall& call, const View& keys, std::uint64_t top, std::int64_t wanted,
            const Place& place) {
  const std::uint32_t lanes = is_simt(call.target()) ? 128 : 64;
  const Expr& length = keys.shape()[1];
  call.builder().kernel("choose", {{lanes}, {keys.shape()[0]}}, [&](Kernel& k) {
    const auto each = [&](const std::function<void(const Entry&)>& body) {
      k.for_("i", k.local_index, length, lanes,
             [&](const Expr& i) { body({k.let("key", keys.load({k.group_id.x, i})), i}); });
    };
    const auto own_count = [&](const std::function<Expr(const Entry&)>& holds) {
      const Var own = k.var("own", u32, 0);
      each([&](const Entry& entry) { own += cast(u32, holds(entry)); });
      return k.let("count", own);
    };
    // The greatest threshold that enough keys reach. The search ends early if just enough do.
    const Var threshold = k.var("threshold", keys.dtype(), 0);
    const Var reaching = k.var("reaching", length);
    const Var bit = k.var("bit", Expr(Scalar::from_bits(keys.dtype(), top)));
    k.while_([&] { return bit != 0 && reaching > wanted; },
             [&] {
               const Expr trial = k.let("trial", threshold | bit);
               const Expr count = k.let(
                   "count", workgroup_sum(own_count([&](const Entry& entry) { return entry.key >= trial; })));
               threshold = select(count >= wanted, trial, threshold);
               reaching = select(count >= wanted, count, reaching);
               bit >>= 1;
             });
    // If too many tie at the threshold, those before a limit are taken.
    const Var limit = k.var("limit", select(reaching > wanted, 0, length));
    const Var step = k.var("step", select(reaching > wanted, 0x8000'0000U >> clz(length), 0));
    k.while_([&] { return step != 0; },
             [&] {
               const Entry trial = {k.let("key", threshold), k.let("trial", limit | step)};
               const Expr count = k.let(
                   "count",
                   workgroup_sum(own_count([&](const Entry& entry) { return entry.is_before(trial); })));
               limit = select(count <= wanted, trial.position, limit);
               step >>= 1;
             });
    const Entry bound = {k.let("key", threshold), k.let("limit", limit)};
    const Expr own = own_count([&](const Entry& entry) { return entry.is_before(bound); });
    const Var slot = k.var("slot", workgroup_scan(own) - own);
    each([&](const Entry& entry) {
      k.if_(entry.is_before(bound), [&] {
        place(k, k.group_id.x, slot, entry);
        slot += 1;
      });
    });
  });
}

/// Sorts each `short_run` entries, by counting for each how many come before it.
void sort_runs(const OpCall& call, const Table& table, std::int64_t count, const Place& place) {
  const Dims shape = {table.keys.shape()[0], ceil_div(count, short_run), std::min(count, short_run)};
  for_each(call, shape, [&](Kernel& k, const Dims& at) {
    const Expr first = k.let("first", at[1] * short_run);
    k.if_(first + at[2] < count, [&] {
      const Entry entry = table.load(k, at[0], first + at[2]);
      const Var rank = k.var("rank", first);
      k.for_("other", first, min(first + short_run, count),
             [&](const Expr& other) { rank += cast(u32, table.load(k, at[0], other).is_before(entry)); });
      place(k, at[0], rank, entry);
    });
  });
}

/// Merges pairs of sorted runs: each entry searches the other run for its place.
void merge_runs(const OpCall& call, const Table& table, std::int64_t count, std::int64_t run,
                const Place& place) {
  for_each(call, table.keys.shape(), [&](Kernel& k, const Dims& at) {
    const Entry entry = table.load(k, at[0], at[1]);
    const Expr other = k.let("other", min((at[1] / run ^ 1) * run, count));
    const Var lo = k.var("lo", other);
    const Var hi = k.var("hi", min(other + run, count));
    k.while_([&] { return lo < hi; },
             [&] {
               const Expr middle = k.let("middle", (lo + hi) / 2);
               const Expr is_before = k.let("is_before", table.load(k, at[0], middle).is_before(entry));
               lo = select(is_before, middle + 1, lo);
               hi = select(is_before, hi, middle);
             });
    place(k, at[0], at[1] / (2 * run) * (2 * run) + at[1] % run + (lo - other), entry);
  });
}

struct Problem {
  std::int64_t wanted;
  Dims lines;   ///< The input, as [outer, length, inner].
  Dims chosen;  ///< The result, likewise.
  TensorType result;

  explicit Problem(const OpCall& call) : wanted(call.attributes().integer("k")), result(call.type("input")) {
    expect_number(call, "input");
    const std::size_t axis = axis_of(call, "input", call.attributes().integer("axis"));
    expect_attribute(call, "k", wanted >= 0 && wanted <= 1 << 30, "from 0 to 2^30");
    expect_attribute(call, "k", !result.shape.empty() || wanted == 1, "1 for an input of rank 0");
    lines = around(result.shape, axis);
    call.require(lines[1] >= wanted,
                 fmt::format("`k` is {}, but `input` is {}, with fewer along axis {}", wanted,
                             format(result.shape), axis),
                 ErrorCode::invalid_argument, "give a smaller `k`.");
    chosen = replaced(lines, 1, wanted);
    result.shape = replaced(result.shape, axis, wanted);
  }

  /// Calls `found` with each position of the result, and the position along the axis that it comes from.
  void find(const OpCall& call, const View& input,
            const std::function<void(const Dims&, const Expr&)>& found) const {
    const Expr &length = lines[1], &inner = lines[2];
    const Array keys =
        call.builder().scratch("keys", key_type(input.dtype()), {product(Dims{lines[0], inner}), length});
    const View transposed({input.dtype(), {lines[0], inner, length}},
                          [&](const Dims& at) { return input.load({at[0], at[2], at[1]}); });
    const bool largest = call.attributes().flag("largest");
    map_transposed(call,
                   {.shape = transposed.shape(),
                    .inputs = {transposed},
                    .outputs = {Sink(keys).reshape(transposed.shape())},
                    .formula = [&](const std::vector<Expr>& x) { return std::vector{key_of(x[0], largest)}; },
                    .widens = false});

    Table table{keys, {{u32, keys.shape()}, [](const Dims& at) { return at[1]; }}};
    std::int64_t count = fixed(length).value_or(short_run + wanted + 1);
    if (count > std::max(short_run, wanted)) {
      count = wanted;
      table = filled(call, keys, count,
                     [&](const Place& place) { choose(call, keys, top_bit(input.dtype()), wanted, place); });
    }
    std::function<void(const Place&)> pass = [&](const Place& place) {
      sort_runs(call, table, count, place);
    };
    for (std::int64_t run = short_run; run < count; run *= 2) {
      table = filled(call, keys, count, pass);
      pass = [&, run](const Place& place) { merge_runs(call, table, count, run, place); };
    }
    pass([&](Kernel& k, const Expr& line, const Expr& rank, const Entry& entry) {
      k.if_(rank < wanted, [&] { found({line / inner, rank, line % inner}, entry.position); });
    });
  }
};

void forward(const OpCall& call) {
  const Problem problem(call);
  const View input = call.input("input").reshape(problem.lines);
  const Sink out = call.output("out", problem.result).reshape(problem.chosen);
  const Sink indices = call.output("indices", {i64, problem.result.shape}).reshape(problem.chosen);
  problem.find(call, input, [&](const Dims& at, const Expr& position) {
    out.store(at, input.load(replaced(at, 1, position)));
    indices.store(at, position);
  });
}

View saved_indices(const OpCall& call, const Problem& problem) {
  if (call.has("indices")) {
    expect_index(call, "indices");
    call.expect_shape("indices", problem.result.shape, "the shape of the forward's result");
    return call.input("indices").reshape(problem.chosen);
  }
  const Array indices = call.builder().scratch("found", u32, problem.chosen);
  problem.find(call, call.input("input").reshape(problem.lines),
               [&](const Dims& at, const Expr& position) { indices.at(at) = position; });
  return indices;
}

void backward(const OpCall& call) {
  const Problem problem(call);
  const View gradient = grad_out(call, problem.result).reshape(problem.chosen);
  const Indices index{saved_indices(call, problem), "topk_backward: an element of `indices`"};
  scatter_elements(
      call, {{}, index, gradient, call.output("grad_input", call.type("input")).reshape(problem.lines)}, 1);
}

}  // namespace

void add_topk(Registry& registry) {
  registry.add(with_backward(
      {.id = "topk",
       .category = "reductions",
       .summary = "The k greatest elements, best first, and their i64 positions. NaN is greatest; ties keep "
                  "their order.",
       .inputs = {{"input"}},
       .outputs = {"out", "indices"},
       .attributes = {{"k", Attribute::Kind::integer, {}, "How many to give."},
                      {"axis", Attribute::Kind::integer, -1, "The axis to go along."},
                      {"largest", Attribute::Kind::flag, true, "Otherwise the least."},
                      {"sorted", Attribute::Kind::flag, true, "Whether the order is promised."}},
       .fixtures = {{{{"input", floats({3, -1, 7, 3, -2, -0.0, 0, -5}, {2, 4})},
                      {"grad_out", floats({1, 2, 3, 4}, {2, 2})}},
                     {{"k", 2}},
                     {{"out", floats({7, 3, -0.0, 0}, {2, 2})},
                      {"indices", floats({2, 0, 1, 2}, {2, 2}).cast(i64)},
                      {"grad_input", floats({2, 0, 1, 0, 0, 3, 4, 0}, {2, 4})}}}},
       .emit = forward},
      {"input"}, backward, {{.name = "indices", .optional = true, .list_type = i64}}));
}

}  // namespace kiln::ops
