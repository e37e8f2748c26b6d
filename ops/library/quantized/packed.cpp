// A product in which each lane has a row of weights. A run of them is unpacked once, and then meets a whole
// chunk of vectors, so that no format costs more than another when there are many.

#include <cmath>
#include <vector>

#include <fmt/core.h>

#include "ops/core/operands.h"
#include "ops/core/shapes.h"
#include "ops/core/tuning.h"
#include "ops/library/quantized/linear.h"
#include "ops/tiling/product.h"

namespace kiln::ops::quantized {

namespace {

struct Tiling {
  std::int64_t groups;       ///< Of rows, in a workgroup.
  std::int64_t vectors = 1;  ///< That are multiplied at a time.
  std::int64_t batches = 1;  ///< Of so many, in a workgroup. Beyond one, the sums wait in memory.
  std::int64_t ways = 1;     ///< Runs that a GPU's workgroup takes side by side, for one vector.

  std::int64_t chunk() const { return vectors * batches; }
  std::string config() const {
    return fmt::format("groups={},vectors={},batches={},ways={}", groups, vectors, batches, ways);
  }
};

std::vector<Tiling> candidates(const Linear& p, bool are_few) {
  const Target& target = p.call.target();
  if (is_simt(target) && !are_few) return {{2, 8}, {1, 8}, {1, 16}, {4, 4}};
  if (is_simt(target) && is_invariant(target)) return {{1}};
  if (is_simt(target)) {
    std::vector<Tiling> all;
    for (const std::int64_t ways : {16, 8, 4, 2}) {
      if (ways * packed_lanes(target) <= target.max_invocations()) all.push_back({1, 1, 1, ways});
    }
    return all;
  }
  if (are_few) return {{p.quantized ? 2 : 4}, {1}, {2}, {3}, {4}, {6}};
  const std::int64_t wide = target.vector_registers() / 16;
  if (!p.quantized) return {{2, 6, 8}, {2 * wide, 6, 8}, {2, 6, 16}, {3, 4, 12}};
  // A run's words take eight registers. Whole bytes need widening, which the groups share.
  return {{p.weight.format().bits == 8 ? 3 : std::max<std::int64_t>(wide, 1), 1, 64},
          {1, 1, 64},
          {2, 1, 64},
          {3, 1, 64},
          {4, 1, 64},
          {1, 2, 32},
          {2, 2, 32},
          {1, 4, 16},
          {2, 1, 32}};
}

/// One invocation's runs of weights, and the sums that they go to, by vector and then by group.
class Terms {
 public:
  Terms(Kernel& k, const Linear& p, const PackedWeights& packed, const Dims& groups, Expr run)
      : k_(k), p_(p), run_(std::move(run)) {
    for (const Expr& group : groups) runs_.push_back(packed.run(k, group, run_));
  }

  /// Does now what `add` would otherwise do for each batch.
  void unpack() {
    for (PackedWeights::Run& run : runs_) {
      for (Expr& word : run.words) word = k_.let("digits", word);
    }
    for (std::uint32_t i = 0; !p_.quantized && i < run_size; ++i) weights_.push_back(weights_at(i));
  }

  void add(const Dims& vectors, const std::vector<Var>& sums) const {
    if (p_.quantized) return add_bytes(*p_.quantized, vectors, sums);
    for (std::uint32_t i = 0; i < run_size; ++i) {
      const std::vector<Expr> weights = weights_.empty() ? weights_at(i) : weights_[i];
      auto sum = sums.begin();
      for (const Expr& vector : vectors) {
        const Expr x = k_.let("x", widened(p_.input.load({vector, run_, i})));
        for (const Expr& weight : weights) {
          *sum = fma(weight, x, *sum);
          ++sum;
        }
      }
    }
  }

 private:
  /// They have the bits of Pair::weight. A digit stays where it is in its word, under a smaller scale.
  std::vector<Expr> weights_at(std::uint32_t i) const {
    std::vector<Expr> weights;
    weights.reserve(runs_.size());
    for (const auto& [words, factors] : runs_) {
      const int shift = i % 4 == 3 ? 0 : static_cast<int>(i % 4 * 8);
      const Expr digit = i % 4 == 3 ? words.at(i / 4) >> 24 : words.at(i / 4) & (0xffU << shift);
      const Expr scale = factors.scale_of(i / half);
      weights.push_back(k_.let("weight", fma(cast(f32, bitcast(i32, digit)), scale * std::ldexp(1.0, -shift),
                                             factors.offset.value_or(scale * -p_.weight.format().zero()))));
    }
    return weights;
  }

  void add_bytes(const QuantizedInput& input, const Dims& vectors, const std::vector<Var>& sums) const {
    auto sum = sums.begin();
    for (const Expr& vector : vectors) {
      std::vector<Expr> x;
      for (std::uint32_t i = 0; i < run_words; ++i) x.push_back(k_.let("x", input.word(vector, run_, i)));
      const Expr step = k_.let("step", input.step(vector, run_));
      for (const auto& [words, factors] : runs_) {
        const std::uint32_t parts = factors.second_scale ? 2 : 1;
        for (std::uint32_t part = 0; part < parts; ++part) {
          Expr dot = factors.offset ? cast(i32, 0) : input.correction(vector, run_, part);
          for (std::uint32_t i = part * run_words / parts; i < (part + 1) * run_words / parts; ++i)
            dot = dot + dot4_u8_i8(words.at(i), x[i]);
          *sum = fma(factors.scale_of(part) * step, cast(f32, dot), *sum);
        }
        if (factors.offset) *sum = fma(*factors.offset, input.correction(vector, run_, 0), *sum);
        ++sum;
      }
    }
  }

  Kernel& k_;
  const Linear& p_;
  Expr run_;
  std::vector<PackedWeights::Run> runs_;
  std::vector<std::vector<Expr>> weights_;
};

Expr sum_of_ways(Kernel& k, const Expr& own, std::int64_t ways, std::int64_t lanes) {
  if (ways == 1) return own;
  const Array parts = k.shared("parts", f32, {ways, lanes});
  parts(k.local_id.y, k.local_id.x) = own;
  k.barrier();
  Expr total = parts(0, k.local_id.x);
  for (std::int64_t way = 1; way < ways; ++way) total = total + parts(way, k.local_id.x);
  return total;
}

}  // namespace

std::int64_t packed_lanes(const Target& target) { return is_simt(target) ? 32 : target.vector_lanes(); }

void multiply_packed(const Linear& p, const PackedWeights& packed, const Expr& count, bool are_few) {
  const OpCall& call = p.call;
  const std::int64_t lanes = packed_lanes(call.target());
  const Tiling tiling = choose(call, p.problem(are_few ? " packed few" : " packed"), candidates(p, are_few));
  const Streams streams(call.builder(), settled(call.builder(), "groups", ceil_div(p.weight.rows(), lanes)),
                        tiling.groups, are_few && !is_simt(call.target()));
  // Neighbouring workgroups share what is the smaller: a few vectors' weights, or a chunk of many.
  const Expr chunks = ceil_div(count, tiling.chunk());
  const Dims grid = are_few ? Dims{chunks, streams.groups} : Dims{streams.groups, chunks};
  call.builder().kernel(are_few ? "product" : "products", {{lanes, tiling.ways}, grid}, [&](Kernel& k) {
    const Expr& team = are_few ? k.group_id.y : k.group_id.x;
    const Expr first = k.let("first", (are_few ? k.group_id.x : k.group_id.y) * tiling.chunk());
    const Expr own = tiling.batches == 1 ? cast(u32, tiling.vectors)
                                         : k.let("own", min(p.vectors() - first, tiling.chunk()));
    const Dims groups = streams.lines(k, team);
    const Array totals = k.array("totals", f32, {tiling.chunk(), tiling.groups}, 0);
    k.for_("run", k.local_id.y, p.weight.runs(), tiling.ways, [&](const Expr& run) {
      Terms terms(k, p, packed, groups, run);
      if (tiling.batches > 1) terms.unpack();
      k.for_("batch", 0, min(ceil_div(own, tiling.vectors), tiling.batches), [&](const Expr& batch) {
        const auto total = [&](std::int64_t i) {
          return totals(batch * tiling.vectors + i / tiling.groups, i % tiling.groups);
        };
        std::vector<Var> sums;
        while (std::ssize(sums) < tiling.vectors * tiling.groups)
          sums.push_back(k.var("sum", total(std::ssize(sums))));
        const Expr start = first + batch * tiling.vectors;
        terms.add(tiling.vectors == 1 ? Dims{start} : lines_from(k, start, tiling.vectors, p.vectors()),
                  sums);
        for (std::int64_t i = 0; i < std::ssize(sums); ++i) total(i) = sums[static_cast<std::size_t>(i)];
      });
    });
    k.for_("vector", 0, own, [&](const Expr& vector) {
      for (std::int64_t group = 0; group < tiling.groups; ++group) {
        const Expr total = k.let("total", sum_of_ways(k, totals(vector, group), tiling.ways, lanes));
        const Expr row = k.let("row", streams.line(team, group) * lanes + k.local_id.x);
        k.if_(k.local_id.y == 0 && first + vector < p.vectors() && row < p.weight.rows(),
              [&] { p.out.store({first + vector, row}, total); });
      }
    });
  });
}

}  // namespace kiln::ops::quantized
