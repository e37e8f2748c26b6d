// A product in which each lane has a row of weights. A run of them is unpacked once, and then meets a whole
// chunk of vectors, so that no format costs more than another when there are many.

#include <functional>
#include <optional>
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
  if (are_few) return {{p.quantized ? 3 : 4}, {1}, {2}, {3}, {4}, {6}};
  const std::int64_t wide = std::max(target.vector_registers() / 16, 1);
  if (!p.quantized) return {{2 * wide, 6, 16}, {2, 6, 16}, {2, 6, 8}, {3, 4, 24}};
  // A run's words take eight registers. Whole bytes need widening, which the groups share.
  return {{p.weight.format().bits == 8 ? 4 : wide, 1, 64},
          {1, 1, 64},
          {2, 1, 64},
          {3, 1, 64},
          {4, 1, 64},
          {1, 2, 32},
          {2, 2, 32},
          {1, 4, 16},
          {2, 1, 32}};
}

/// One run of each of an invocation's rows. Its loops are left for the compiler to unroll, since a graph
/// copies a kernel for each layer before that.
class Runs {
 public:
  using Line = std::function<Expr(const Expr& number)>;

  Runs(Kernel& k, const Linear& p, const PackedWeights& packed, const Tiling& tiling, Line group_of, Expr run)
      : k_(k),
        p_(p),
        packed_(packed),
        format_(p.weight.format()),
        tiling_(tiling),
        group_of_(std::move(group_of)),
        run_(std::move(run)),
        factors_(k.array("factors", f32, {tiling.groups, 2}, 0)) {
    each_group([&](const Expr& group) {
      const Factors factors = packed.factors(group_of_(group), k.local_id.x, run_);
      factors_(group, 0) = factors.scale;
      factors_(group, 1) = factors.second();
    });
    if (tiling.batches == 1) return;
    if (p.quantized) {
      const Array words = unpacked_.emplace(k.array("words", u32, {run_words, tiling.groups}, 0));
      k.unroll_for("i", 0, run_words, [&](const Expr& i) {
        each_group([&](const Expr& group) { words(i, group) = word(group, i); });
      });
      return;
    }
    const Array weights =
        unpacked_.emplace(k.shared("weights", f32, {run_size, tiling.groups, packed_lanes(p.call.target())}));
    each_place([&](const Expr& which, const Expr& byte) {
      each_group([&](const Expr& group) {
        weights(4 * which + byte, group, k.local_id.x) = weight(group, which, byte);
      });
    });
  }

  /// `sums` is [vectors, groups].
  void add(const Line& vector_of, const Array& sums) const {
    p_.quantized ? add_bytes(*p_.quantized, vector_of, sums) : add_floats(vector_of, sums);
  }

 private:
  void each_group(const Kernel::LoopBody& body) const { k_.unroll_for("group", 0, tiling_.groups, body); }
  void each_vector(const Kernel::LoopBody& body) const { k_.unroll_for("vector", 0, tiling_.vectors, body); }
  void each_place(const std::function<void(const Expr& which, const Expr& byte)>& body) const {
    k_.for_("word", 0, run_words, [&](const Expr& which) {
      k_.unroll_for("byte", 0, 4, [&](const Expr& byte) { body(which, byte); });
    });
  }

  Expr word(const Expr& group, const Expr& which) const {
    return packed_.word(group_of_(group), k_.local_id.x, run_, which);
  }

  /// It has the bits of Pair::weight. A digit stays where it is in its word, under a smaller scale, unless it
  /// would be the sign.
  Expr weight(const Expr& group, const Expr& which, const Expr& byte) const {
    const Expr digits = k_.let("digits", word(group, which)), shift = byte % 3 * 8;
    const Expr digit = select(byte == 3, digits >> 24, digits & 0xff << shift);
    const Expr scale =
        select(format_.has_second_scale() && which >= run_words / 2, factors_(group, 1), factors_(group, 0));
    return fma(cast(f32, bitcast(i32, digit)), scale * (1 / cast(f32, 1 << shift)),
               format_.has_offset ? factors_(group, 1) : scale * -format_.zero());
  }

  void add_floats(const Line& vector_of, const Array& sums) const {
    each_place([&](const Expr& which, const Expr& byte) {
      const Expr i = 4 * which + byte;
      each_vector([&](const Expr& vector) {
        const Expr x = k_.let("x", widened(p_.input.load({vector_of(vector), run_, i})));
        each_group([&](const Expr& group) {
          const Expr w = unpacked_ ? (*unpacked_)(i, group, k_.local_id.x) : weight(group, which, byte);
          sums(vector, group) = fma(w, x, sums(vector, group));
        });
      });
    });
  }

  void add_bytes(const QuantizedInput& input, const Line& vector_of, const Array& sums) const {
    const std::uint32_t parts = format_.parts(), words = run_words / parts;
    each_vector([&](const Expr& number) {
      const Expr vector = k_.let("vector", vector_of(number));
      k_.unroll_for("part", 0, parts, [&](const Expr& part) {
        const Array dots = k_.array("dots", i32, {tiling_.groups},
                                    format_.has_offset ? cast(i32, 0) : input.correction(vector, run_, part));
        k_.unroll_for("i", part * words, (part + 1) * words, [&](const Expr& i) {
          each_group([&](const Expr& group) {
            dots(group) +=
                dot4_u8_i8(unpacked_ ? (*unpacked_)(i, group) : word(group, i), input.word(vector, run_, i));
          });
        });
        each_group([&](const Expr& group) {
          const Expr sum = fma(factors_(group, part) * input.step(vector, run_), cast(f32, dots(group)),
                               sums(number, group));
          sums(number, group) =
              format_.has_offset ? fma(factors_(group, 1), input.correction(vector, run_, part), sum) : sum;
        });
      });
    });
  }

  Kernel& k_;
  const Linear& p_;
  const PackedWeights& packed_;
  const Format& format_;
  Tiling tiling_;
  Line group_of_;
  Expr run_;
  Array factors_;                  ///< The scale, and then the offset or the second scale.
  std::optional<Array> unpacked_;  ///< For several batches of vectors: the digits, or the weights as floats.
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
  const Expr groups = settled(call.builder(), "groups", ceil_div(p.weight.rows(), lanes));
  const Streams streams(call.builder(), groups, tiling.groups, are_few && !is_simt(call.target()));
  // Neighbouring workgroups share what is the smaller: a few vectors' weights, or a chunk of many.
  const Expr chunks = ceil_div(count, tiling.chunk());
  const Dims grid = are_few ? Dims{chunks, streams.groups} : Dims{streams.groups, chunks};
  call.builder().kernel(are_few ? "product" : "products", {{lanes, tiling.ways}, grid}, [&](Kernel& k) {
    const Expr& team = are_few ? k.group_id.y : k.group_id.x;
    const Expr first = k.let("first", (are_few ? k.group_id.x : k.group_id.y) * tiling.chunk());
    k.if_(first >= p.vectors(), [&] { k.return_(); });
    const Expr own = tiling.batches == 1 ? cast(u32, tiling.vectors)
                                         : k.let("own", min(p.vectors() - first, tiling.chunk()));
    const auto group_of = [&](const Expr& number) { return min(streams.line(team, number), groups - 1); };
    const Array totals = k.array("totals", f32, {tiling.chunk(), tiling.groups}, 0);
    k.for_("run", k.local_id.y, p.weight.runs(), tiling.ways, [&](const Expr& run) {
      const Runs runs(k, p, packed, tiling, group_of, run);
      k.for_("batch", 0, min(ceil_div(own, tiling.vectors), tiling.batches), [&](const Expr& batch) {
        const Expr start = batch * tiling.vectors;
        const Array sums = k.array("sums", f32, {tiling.vectors, tiling.groups}, 0);
        const auto each_sum = [&](const std::function<void(const Expr&, const Expr&)>& visit) {
          k.unroll_for("i", 0, tiling.vectors * tiling.groups,
                       [&](const Expr& i) { visit(i / tiling.groups, i % tiling.groups); });
        };
        each_sum([&](const Expr& vector, const Expr& group) {
          sums(vector, group) = totals(start + vector, group);
        });
        runs.add(
            [&](const Expr& number) {
              return tiling.vectors == 1 ? first + start : min(first + start + number, p.vectors() - 1);
            },
            sums);
        each_sum([&](const Expr& vector, const Expr& group) {
          totals(start + vector, group) = sums(vector, group);
        });
      });
    });
    k.for_("vector", 0, own, [&](const Expr& vector) {
      k.for_("group", 0, tiling.groups, [&](const Expr& group) {
        const Expr total = k.let("total", sum_of_ways(k, totals(vector, group), tiling.ways, lanes));
        const Expr row = k.let("row", streams.line(team, group) * lanes + k.local_id.x);
        k.if_(k.local_id.y == 0 && first + vector < p.vectors() && row < p.weight.rows(),
              [&] { p.out.store({first + vector, row}, total); });
      });
    });
  });
}

}  // namespace kiln::ops::quantized
