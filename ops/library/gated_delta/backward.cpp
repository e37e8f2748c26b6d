// The gradients of the gated delta rule. With a = exp(log_decay), G the state's gradient, and o' the output's
// times query_scale, a token's steps forward and back are:
//
//   A = a S                        G += q o'^T              grad_q = S o'
//   e = v - A^T k                  d = G^T k                grad_k = beta (G e - A d)
//   S = A + beta k e^T             G -= beta k d^T          grad_v = beta d,   grad_beta = d . e
//                                  G *= a                   grad_log_decay = <G before that, A>
//
// Two kernels own columns, as the forward does. One runs forward for e, the other back for d, and each leaves
// its matrix as a checkpoint at every chunk of tokens. Given e and d, no element of S or G depends on
// another. So the third kernel owns rows, of any one chunk, and replays a few columns at a time from the
// checkpoints: its sums need no exchange between invocations.

#include <algorithm>
#include <bit>

#include "ops/core/shapes.h"
#include "ops/library/gated_delta/gated_delta.h"
#include "ops/tiling/gpu/support.h"
#include "ops/tiling/product.h"

namespace kiln::ops::delta {

namespace {

/// Tokens between checkpoints: as few as keep the scratch within twice the operands and results.
std::uint32_t chunk_length(const Operands& op) {
  constexpr std::uint64_t shortest = 16;
  constexpr std::uint64_t longest = 128;
  const std::uint64_t dk = std::max(op.dk, 1U);
  const auto dv = static_cast<std::uint64_t>(fixed(op.dv).value_or(op.dk));
  // Floats for each token, beside e, d and o'.
  const std::uint64_t spare = size_of(op.v.dtype()) * (4 * dk + 3 * dv) / 2 - 3 * dv;
  return static_cast<std::uint32_t>(std::bit_ceil(std::clamp(2 * dk * dv / spare, shortest, longest)));
}

/// On a GPU there are too few columns to give each only one invocation.
std::uint32_t sharing_a_column(const Operands& op, const Target& target) {
  constexpr std::uint32_t rows_each = 16;
  if (!is_simt(target)) return 1;
  constexpr std::uint32_t min_columns = 8;
  return std::clamp(std::bit_ceil(op.dk) / rows_each, 1U,
                    static_cast<std::uint32_t>(gpu::usual_workgroup(target)) / min_columns);
}

class Backward {
 public:
  Backward(const OpCall& call, const Operands& op)
      : call_(call),
        op_(op),
        tiling_(op, call.target(), sharing_a_column(op, call.target())),
        chunk_(chunk_length(op)),
        slice_(std::min(256 / chunk_, fixed(op.dv).value_or(8) < 8 ? 2U : 8U)),
        chunks_(settled(call.builder(), "chunks", ceil_div(op.tokens, chunk_))),
        width_(settled(call.builder(), "width", ceil_div(op.dv, slice_) * slice_)),
        errors_(by_token("errors")),
        slopes_(by_token("slopes")),
        pulls_(by_token("pulls")),
        states_(by_chunk("states")),
        adjoints_(by_chunk("adjoints")) {}

  void run_forward() const {
    column_kernel("errors", [&](Kernel& k, const Column& at) {
      const Array s = column_of(k, at, op_.initial);
      k.for_("chunk", 0, chunks_, [&](const Expr& chunk) {
        const Span tokens = span(k, chunk);
        const Var dot = k.var("dot", f32, 0);
        const Row first_key = row(k, op_.k, tokens.first);
        dot = tiling_.sum_rows(k, 1, [&](const Expr& r) -> Products { return {{s(r), first_key(r)}}; })[0];
        save(k, at, s, states_, chunk);
        k.for_("token", tokens.first, tokens.first + tokens.count, [&](const Expr& t) {
          const Expr decay = k.let("decay", exp(op_.log_decay.load({at.head, t})));
          const Expr error = k.let("error", element(at, op_.v, t) - dot * decay);
          const Expr correction = k.let("correction", error * beta(at.head, t));
          k.if_(at.is_kept && at.leads, [&] { errors_(at.head, t, at.column) = error; });
          const Row key = row(k, op_.k, t);
          const Row next_key = row(k, op_.k, min(t + 1, op_.tokens - 1));
          dot = tiling_.sum_rows(k, 1, [&](const Expr& r) -> Products {
            const Expr updated = k.let("updated", fma(key(r), correction, s(r) * decay));
            s(r) = updated;
            return {{updated, next_key(r)}};
          })[0];
        });
      });
    });
  }

  void run_back(const View& grad_out, const View& grad_state, const Sink& grad_v,
                const Sink& grad_initial) const {
    column_kernel("slopes", [&](Kernel& k, const Column& at) {
      const Array g = column_of(k, at, grad_state);
      const auto pull = [&](const Expr& t) { return element(at, grad_out, t) * op_.query_scale; };
      k.for_("chunks", 0, chunks_, [&](const Expr& done) {
        const Expr chunk = k.let("chunk", chunks_ - 1 - done);
        const Span tokens = span(k, chunk);
        const Expr last = k.let("last", tokens.first + (tokens.count - 1));
        const Var slope = k.var("slope", f32, 0);
        // Takes in token t's output, after `before` has brought the column to that token.
        const auto arrive = [&](const Expr& t, const Expr& pulled, const Row& before) {
          const Row query = row(k, op_.q, t);
          const Row key = row(k, op_.k, t);
          slope = tiling_.sum_rows(k, 1, [&](const Expr& r) -> Products {
            const Expr updated = k.let("updated", fma(query(r), pulled, before(r)));
            g(r) = updated;
            return {{updated, key(r)}};
          })[0];
        };
        save(k, at, g, adjoints_, chunk);
        arrive(last, k.let("pull", pull(last)), [&](const Expr& r) -> Expr { return g(r); });
        k.for_("tokens", 0, tokens.count, [&](const Expr& j) {
          const Expr t = k.let("token", last - j);
          const Expr decay = k.let("decay", exp(op_.log_decay.load({at.head, t})));
          const Expr correction = k.let("correction", slope * beta(at.head, t));
          k.if_(at.is_kept && at.leads, [&] {
            slopes_(at.head, t, at.column) = slope;
            pulls_(at.head, t, at.column) = pull(t);
          });
          k.if_(at.column < op_.dv && at.leads, [&] { grad_v.store({at.head, t, at.column}, correction); });
          const Expr previous = k.let("previous", t - min(t - tokens.first, 1));
          const Expr against = k.let("against", -correction);
          const Row key = row(k, op_.k, t);
          arrive(previous, k.let("pull", select(previous < t, pull(previous), 0)),
                 [&](const Expr& r) { return fma(key(r), against, g(r)) * decay; });
        });
      });
      k.if_(at.column < op_.dv, [&] {
        tiling_.each_row(
            k, [&](const Expr& r) { grad_initial.store({at.head, tiling_.row_of(k, r), at.column}, g(r)); });
      });
    });
  }

  void replay(const Sink& grad_q, const Sink& grad_k, const Sink& grad_beta,
              const Sink& grad_log_decay) const {
    const std::int64_t lanes = simd_lanes(call_.target());
    call_.builder().kernel("replay", {{lanes}, {chunks_, op_.heads}}, [&](Kernel& k) {
      const Expr head = k.group_id.y;
      const Expr lane = k.local_id.x;
      const Span tokens = span(k, k.group_id.x);
      const auto each_token = [&](const TokenBody& visit) {
        k.for_("token", 0, tokens.count, [&](const Expr& j) { visit(j, tokens.first + j); });
      };
      const auto by_token = [&](const char* name) { return k.array(name, f32, {chunk_}, 0); };
      const Array decays = k.shared("decays", f32, {chunk_});
      const Array betas = k.shared("betas", f32, {chunk_});
      k.for_("token", lane, tokens.count, lanes, [&](const Expr& j) {
        decays(j) = exp(op_.log_decay.load({head, tokens.first + j}));
        betas(j) = beta(head, tokens.first + j);
      });
      k.barrier();

      const Array of_decay = by_token("of_decay");
      k.for_("rows", 0, op_.dk, lanes, [&](const Expr& first_row) {
        const Expr r = k.let("row", first_row + lane);
        k.if_(r < op_.dk, [&] {
          const RowOfChunk own = {r,
                                  decays,
                                  by_token("queries"),
                                  by_token("keys"),
                                  by_token("of_query"),
                                  by_token("of_key"),
                                  of_decay};
          each_token([&](const Expr& j, const Expr& t) {
            own.queries(j) = cast(f32, op_.q.load({head, t, r}));
            own.keys(j) = cast(f32, op_.k.load({head, t, r})) * betas(j);
          });
          replay_row(k, tokens, own);
          each_token([&](const Expr& j, const Expr& t) {
            grad_q.store({head, t, r}, own.of_query(j));
            grad_k.store({head, t, r}, own.of_key(j) * betas(j));
          });
        });
      });
      each_token([&](const Expr& j, const Expr& t) {
        const Var part = k.var("part", f32, 0);
        k.for_("column", lane, op_.dv, lanes,
               [&](const Expr& c) { part = fma(slopes_(head, t, c), errors_(head, t, c), part); });
        const Expr for_beta = k.let("for_beta", workgroup_sum(part));
        const Expr for_decay = k.let("for_decay", workgroup_sum(of_decay(j)));
        k.if_(lane == 0, [&] {
          grad_beta.store({head, t}, for_beta);
          grad_log_decay.store({head, t}, for_decay);
        });
      });
    });
  }

 private:
  using Products = std::vector<ColumnTiling::Product>;
  using Row = std::function<Expr(const Expr& r)>;
  using TokenBody = std::function<void(const Expr& in_chunk, const Expr& token)>;

  struct Span {
    Expr first, count;
  };

  /// The scratch has some columns past dv, which hold zeros.
  struct Column {
    Expr head, column, is_kept;
    Expr leads;  ///< Among the invocations that share the column.
  };

  /// Each array is by token. `keys` have been multiplied by beta, and `of_key` is yet to be.
  struct RowOfChunk {
    Expr row;
    Array decays, queries, keys, of_query, of_key, of_decay;
  };

  Array by_token(const char* name) const {
    return call_.builder().scratch(name, f32, {op_.heads, op_.tokens, width_});
  }
  Array by_chunk(const char* name) const {
    return call_.builder().scratch(name, f32, {op_.heads, chunks_, op_.dk, width_});
  }

  Span span(Kernel& k, const Expr& chunk) const {
    const Expr first = k.let("first", chunk * chunk_);
    return {first, k.let("count", min(op_.tokens - first, chunk_))};
  }

  Expr beta(const Expr& head, const Expr& t) const { return cast(f32, op_.beta.load({head, t})); }

  Expr element(const Column& at, const View& view, const Expr& line) const {
    return select(at.column < op_.dv, cast(f32, view.load({at.head, line, at.column})), 0);
  }

  void column_kernel(const char* name, const std::function<void(Kernel&, const Column&)>& body) const {
    const Grid grid = {{tiling_.parts, tiling_.columns}, {1, ceil_div(width_, tiling_.columns), op_.heads}};
    call_.builder().kernel(name, grid, [&](Kernel& k) {
      body(k, {k.group_id.z, k.global_id.y, k.let("is_kept", k.global_id.y < width_), k.local_id.x == 0});
    });
  }

  Array column_of(Kernel& k, const Column& at, const View& matrix) const {
    const Array column = k.array("column", f32, {std::max(tiling_.slots, 1U)}, 0);
    k.if_(at.column < op_.dv, [&] {
      tiling_.each_row(
          k, [&](const Expr& r) { column(r) = matrix.load({at.head, tiling_.row_of(k, r), at.column}); });
    });
    return column;
  }

  void save(Kernel& k, const Column& at, const Array& column, const Array& checkpoints,
            const Expr& chunk) const {
    k.if_(at.is_kept, [&] {
      tiling_.each_row(k, [&](const Expr& r) {
        checkpoints(at.head, chunk, tiling_.row_of(k, r), at.column) = column(r);
      });
    });
  }

  /// A token's query or key, by slot. A CPU converts whole vectors of it, since one element would take as
  /// long.
  Row row(Kernel& k, const View& view, const Expr& t) const {
    Row direct = [this, &k, &view, t = k.let("token", t)](const Expr& r) {
      return cast(f32, view.load({k.group_id.z, t, tiling_.row_of(k, r)}));
    };
    if (is_simt(call_.target()) || (view.dtype() == f32 && view.is_dense())) return direct;
    const Array copy = k.shared("row", f32, {std::max(op_.dk, 1U)});
    k.barrier();
    k.for_("row", k.local_index, op_.dk, tiling_.columns, [&](const Expr& r) { copy(r) = direct(r); });
    k.barrier();
    return [copy](const Expr& r) -> Expr { return copy(r); };
  }

  void replay_row(Kernel& k, const Span& tokens, const RowOfChunk& own) const {
    const Expr head = k.group_id.y;
    const Array decayed = k.array("decayed", f32, {chunk_, slice_}, 0);
    k.for_("columns", 0, width_, slice_, [&](const Expr& first) {
      const auto checkpoint = [&](const Array& matrices) {
        const Array elements = k.array("elements", f32, {slice_}, 0);
        for (std::uint32_t c = 0; c < slice_; ++c)
          elements(c) = matrices(head, k.group_id.x, own.row, first + c);
        return elements;
      };
      const auto at = [&](const Array& array, const Expr& j, std::uint32_t c) -> Expr {
        return array(head, tokens.first + j, first + c);
      };
      const Array s = checkpoint(states_);
      k.for_("token", 0, tokens.count, [&](const Expr& j) {
        const Expr decay = k.let("decay", own.decays(j));
        const Expr key = k.let("key", own.keys(j));
        Expr of_query = cast(f32, 0);
        Expr of_key = cast(f32, 0);
        for (std::uint32_t c = 0; c < slice_; ++c) {
          const Expr a = k.let("a", s(c) * decay);
          decayed(j, c) = a;
          s(c) = fma(key, at(errors_, j, c), a);
          of_query = k.let("of_query", fma(s(c), at(pulls_, j, c), of_query));
          of_key = k.let("of_key", fma(a, at(slopes_, j, c), of_key));
        }
        own.of_query(j) += of_query;
        own.of_key(j) -= of_key;
      });
      const Array g = checkpoint(adjoints_);
      k.for_("tokens", 0, tokens.count, [&](const Expr& done) {
        const Expr j = k.let("token", tokens.count - 1 - done);
        const Expr decay = k.let("decay", own.decays(j));
        const Expr query = k.let("query", own.queries(j));
        const Expr against = k.let("against", -own.keys(j));
        Expr of_key = cast(f32, 0);
        Expr of_decay = cast(f32, 0);
        for (std::uint32_t c = 0; c < slice_; ++c) {
          const Expr after = k.let("after", fma(query, at(pulls_, j, c), g(c)));
          const Expr before = k.let("before", fma(against, at(slopes_, j, c), after));
          of_key = k.let("of_key", fma(after, at(errors_, j, c), of_key));
          of_decay = k.let("of_decay", fma(before, decayed(j, c), of_decay));
          g(c) = before * decay;
        }
        own.of_key(j) += of_key;
        own.of_decay(j) += of_decay;
      });
    });
  }

  const OpCall& call_;
  const Operands& op_;
  ColumnTiling tiling_;
  std::uint32_t chunk_;
  std::uint32_t slice_;  // Columns that are replayed together.
  Expr chunks_;
  Expr width_;                     // dv, in whole slices.
  Array errors_, slopes_, pulls_;  // e, d and o'.
  Array states_;                   // S before each chunk.
  Array adjoints_;                 // G after each chunk, from the later ones.
};

}  // namespace

void emit_backward(OpCall& call) {
  const Operands op = checked_operands(call);
  const auto gradient_of = [&](const char* name, const char* input, const View& merged) {
    call.expect_same_dtype(name, input);
    call.expect_shape(name, call.type(input).shape, std::string("the shape of `") + input + "`");
    return call.input(name).reshape(merged.shape());
  };
  const View grad_out = gradient_of("grad_out", "v", op.v);
  const View grad_state = call.has("grad_state")
                              ? gradient_of("grad_state", "initial", op.initial)
                              : View(op.initial.type(), [](const Dims&) { return Expr(0); });
  const auto result = [&](const std::string& input, const View& merged) {
    return call.output("grad_" + input, call.type(input)).reshape(merged.shape());
  };
  const Sink grad_q = result("q", op.q);
  const Sink grad_k = result("k", op.k);
  const Sink grad_v = result("v", op.v);
  const Sink grad_beta = result("beta", op.beta);
  const Sink grad_log_decay = result("log_decay", op.log_decay);
  const Sink grad_initial = result("initial", op.initial);

  const Backward backward(call, op);
  backward.run_forward();
  backward.run_back(grad_out, grad_state, grad_v, grad_initial);
  backward.replay(grad_q, grad_k, grad_beta, grad_log_decay);
}

}  // namespace kiln::ops::delta
