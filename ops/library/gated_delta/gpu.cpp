// On a GPU a team of invocations shares a column of the state, a few rows each, since one invocation for a
// column would leave most of a card idle. The operands of a chunk of tokens wait in shared memory, and those
// of the next chunk are loaded meanwhile.

#include <algorithm>

#include <fmt/core.h>
#include <bit>
#include <optional>

#include "ops/core/shapes.h"
#include "ops/core/tuning.h"
#include "ops/library/gated_delta/gated_delta.h"
#include "ops/tiling/gpu/support.h"

namespace kiln::ops::delta {

namespace {

constexpr std::int64_t workgroup = 128;
/// The neighbouring rows that an invocation has, which one wide load serves.
constexpr std::int64_t run = 4;

struct Tiling {
  std::int64_t team;   ///< Invocations to a column.
  std::int64_t runs;   ///< Of one invocation.
  std::int64_t chunk;  ///< Tokens.
  bool is_short;       ///< Whether an invocation's rows fit its registers, and q and k fit shared memory.

  std::int64_t columns() const { return workgroup / team; }
  /// Those past dk stay 0.
  std::int64_t rows() const { return team * runs * run; }
  std::string config() const { return fmt::format("lanes={},chunk={}", team, chunk); }
};

/// `wanted_rows` are those of one invocation.
Tiling tiling_for(const Operands& op, const Target& target, std::int64_t wanted_rows) {
  constexpr std::int64_t max_short_rows = 1024;
  constexpr std::int64_t max_fetched = 4096;  // Elements in a workgroup's registers.
  const std::int64_t team = gpu::covering(ceil_div(op.dk, wanted_rows), 32);
  Tiling tiling{team, std::max<std::int64_t>(ceil_div(op.dk, team * run), 1), 16, op.dk <= max_short_rows};
  const std::int64_t staged = tiling.is_short ? 2 * tiling.rows() : 0;
  const auto shared_bytes = [&] {
    return (tiling.chunk * (staged + workgroup + tiling.columns() + 2) + workgroup) *
           std::int64_t{sizeof(float)};
  };
  while (tiling.chunk * staged > max_fetched ||
         shared_bytes() > std::min(target.max_shared_bytes(), 48 << 10))
    tiling.chunk /= 2;
  return tiling;
}

/// One operand of a chunk's tokens, as f32, on its way to shared memory.
class Staged {
 public:
  using Load = std::function<Expr(const Expr& token, const Expr& column)>;

  Staged(Kernel& k, const std::string& name, std::int64_t chunk, std::int64_t width, std::int64_t pack,
         Load load)
      : elements_(k.shared(name, f32, {chunk, width})),
        transfer_(k, workgroup, f32, {chunk, width, std::min(pack, width)}),
        load_(std::move(load)) {}

  void fetch(const Expr& first, const Expr& tokens) const {
    transfer_.fetch([&](const Expr& j, const Expr& column) {
      return select(first + j < tokens, cast(f32, load_(first + j, column)), 0);
    });
  }
  void put() const {
    transfer_.put(
        [&](const Expr& j, const Expr& column, const Expr& value) { elements_(j, column) = value; });
  }
  Expr at(const Expr& j, const Expr& column) const { return elements_(j, column); }

 private:
  Array elements_;
  gpu::Transfer transfer_;
  Load load_;
};

class Recurrence {
 public:
  Recurrence(Kernel& k, const Operands& op, const Target& target, const Tiling& tiling)
      : k_(k),
        op_(op),
        tiling_(tiling),
        head_(k.group_id.y),
        first_column_(k.let("first_column", k.group_id.x * tiling.columns())),
        state_(k.array("state", f32, {tiling.runs, run}, 0)),
        answers_(k.shared("answers", f32, {tiling.chunk, tiling.columns(), tiling.team})),
        values_(k, "values", tiling.chunk, tiling.columns(), gpu::pack_width(target, op.dv, run),
                [this](const Expr& token, const Expr& own) {
                  const Expr column = first_column_ + own;
                  return select(column < op_.dv, cast(f32, op_.v.load({head_, token, column})), 0);
                }),
        betas_(k, "betas", tiling.chunk, 1, 1,
               [this](const Expr& token, const Expr&) { return op_.beta.load({head_, token}); }),
        log_decays_(k, workgroup, f32, {tiling.chunk}),
        decays_(k.shared("decays", f32, {tiling.chunk})) {
    if (!tiling.is_short) return;
    const std::int64_t pack = gpu::pack_width(target, cast(u32, op.dk), run);
    keys_.emplace(k, "keys", tiling.chunk, tiling.rows(), pack,
                  [this](const Expr& token, const Expr& row) { return padded(op_.k, token, row); });
    queries_.emplace(k, "queries", tiling.chunk, tiling.rows(), pack,
                     [this](const Expr& token, const Expr& row) { return padded(op_.q, token, row); });
  }

  void emit(const Sink& out, const Sink& state) const {
    const Expr column = k_.let("column", first_column_ + k_.local_id.y);
    const auto each_real_row = [&](const Visit& visit) {
      each_row([&](const Expr& row, const Expr& part, std::int64_t i) {
        k_.if_(row < op_.dk && column < op_.dv, [&] { visit(row, part, i); });
      });
    };
    each_real_row([&](const Expr& row, const Expr& part, std::int64_t i) {
      state_(part, i) = op_.initial.load({head_, row, column});
    });
    fetch(k_.let("first", u32, 0));
    k_.for_("first", 0, op_.tokens, tiling_.chunk, [&](const Expr& first) {
      const Expr count = k_.let("count", min(op_.tokens - first, tiling_.chunk));
      put();
      fetch(k_.let("next", first + count));
      k_.barrier();
      k_.for_("j", 0, count, [&](const Expr& j) { advance(first, j); });
      k_.barrier();
      store_answers(first, out);
    });
    each_real_row([&](const Expr& row, const Expr& part, std::int64_t i) {
      state.store({head_, row, column}, state_(part, i));
    });
  }

 private:
  /// `state_(part, i)` is that row.
  using Visit = std::function<void(const Expr& row, const Expr& part, std::int64_t i)>;

  void each_row(const Visit& visit) const {
    const auto one_run = [&](const Expr& part) {
      for (std::int64_t i = 0; i < run; ++i)
        visit(k_.let("row", (part * tiling_.team + k_.local_id.x) * run + i), part, i);
    };
    if (!tiling_.is_short) return k_.for_("run", 0, tiling_.runs, one_run);
    for (std::int64_t part = 0; part < tiling_.runs; ++part) one_run(cast(u32, part));
  }

  Expr padded(const View& from, const Expr& token, const Expr& row) const {
    return select(row < op_.dk, cast(f32, from.load({head_, token, row})), 0);
  }

  void each_staged(const std::function<void(const Staged&)>& visit) const {
    visit(values_);
    visit(betas_);
    if (keys_) visit(*keys_);
    if (queries_) visit(*queries_);
  }

  void fetch(const Expr& first) const {
    each_staged([&](const Staged& staged) { staged.fetch(first, op_.tokens); });
    log_decays_.fetch([&](const Expr& j, const Expr&) {
      return select(first + j < op_.tokens, op_.log_decay.load({head_, first + j}), 0);
    });
  }

  void put() const {
    each_staged(&Staged::put);
    log_decays_.put([&](const Expr& j, const Expr&, const Expr& value) { decays_(j) = exp(value); });
  }

  /// A product of the invocation's rows, in several chains so that their latencies overlap.
  Expr dot(const std::function<Expr(const Expr& row, const Expr& part, std::int64_t i)>& updated,
           const std::function<Expr(const Expr& row)>& other) const {
    const Array chains = k_.array("chains", f32, {run}, 0);
    each_row([&](const Expr& row, const Expr& part, std::int64_t i) {
      state_(part, i) = updated(row, part, i);
      chains(i) = fma(state_(part, i), other(row), chains(i));
    });
    return k_.let("dot", (chains(0) + chains(1)) + (chains(2) + chains(3)));
  }

  void advance(const Expr& first, const Expr& j) const {
    const auto key = [&](const Expr& row) {
      return keys_ ? keys_->at(j, row) : padded(op_.k, first + j, row);
    };
    const auto query = [&](const Expr& row) {
      return queries_ ? queries_->at(j, row) : padded(op_.q, first + j, row);
    };
    // An infinite factor must not make a NaN of a row that does not exist.
    const auto kept = [&](const Expr& row, const Expr& value) {
      return tiling_.rows() == op_.dk ? value : select(row < op_.dk, value, 0);
    };
    const Expr decay = k_.let("decay", decays_(j));
    const Expr own = dot(
        [&](const Expr& row, const Expr& part, std::int64_t i) { return kept(row, state_(part, i) * decay); },
        key);
    const Expr recalled = k_.let("recalled", workgroup_sum(own, static_cast<std::uint32_t>(tiling_.team)));
    const Expr correction =
        k_.let("correction", (values_.at(j, k_.local_id.y) - recalled) * betas_.at(j, cast(u32, 0)));
    const Expr answer =
        dot([&](const Expr& row, const Expr& part,
                std::int64_t i) { return kept(row, fma(key(row), correction, state_(part, i))); },
            query);
    answers_(j, k_.local_id.y, k_.local_id.x) = answer;
  }

  /// No later token needs an answer, so the team's shares are added up once for the chunk.
  void store_answers(const Expr& first, const Sink& out) const {
    k_.for_("answer", k_.local_index, tiling_.chunk * tiling_.columns(), workgroup, [&](const Expr& number) {
      const Expr j = k_.let("j", number / tiling_.columns());
      const Expr own = k_.let("own", number % tiling_.columns());
      k_.if_(first + j < op_.tokens && first_column_ + own < op_.dv, [&] {
        // Neighbours start at different runs, which lie in different banks.
        const Expr start = k_.let("start", own * tiling_.team / 32 * run);
        const auto share = [&](std::int64_t i) -> Expr {
          return answers_(j, own, (start + i) % tiling_.team);
        };
        Expr total = share(0);
        for (std::int64_t member = 1; member < tiling_.team; ++member) total = total + share(member);
        out.store({head_, first + j, first_column_ + own}, total * op_.query_scale);
      });
    });
  }

  Kernel& k_;
  const Operands& op_;
  Tiling tiling_;
  Expr head_;
  Expr first_column_;
  Array state_;
  Array answers_;
  Staged values_;
  Staged betas_;
  gpu::Transfer log_decays_;
  Array decays_;
  std::optional<Staged> keys_;
  std::optional<Staged> queries_;
};

}  // namespace

void emit_for_gpu(const OpCall& call, const Operands& op, const Sink& out, const Sink& state) {
  const Target& target = call.target();
  const Tiling tiling =
      choose(call, op.problem(call),
             std::vector{tiling_for(op, target, 16), tiling_for(op, target, 8), tiling_for(op, target, 32)});
  const Grid grid = {{tiling.team, tiling.columns()}, {ceil_div(op.dv, tiling.columns()), op.heads}};
  call.builder().kernel("gated_delta", grid,
                        [&](Kernel& k) { Recurrence(k, op, call.target(), tiling).emit(out, state); });
}

}  // namespace kiln::ops::delta
