// Branches and loops within a strip.

#include <algorithm>
#include <utility>

#include "backends/cpu/exponential.h"
#include "backends/cpu/strip.h"
#include "passes/support/helpers.h"

namespace kiln::cpu {

using ir::Op;
using ir::Stmt;
using ir::StmtKind;

namespace {

Strip::Mode under(Strip::Mode mode, Value mask) {
  mode.mask = mask;
  return mode;
}

Strip::Mode cold(Strip::Mode mode) {
  mode.cold = true;
  return mode;
}

Strip::Mode copied(Strip::Mode mode) {
  ++mode.copies;
  return mode;
}

bool is_division(const Stmt& stmt) {
  return stmt.kind == StmtKind::let && (stmt.value()->op == Op::div || stmt.value()->op == Op::rem);
}

/// Whether an `if` is short, and harmless when no lane is active: running it then beats testing for that.
bool needs_no_branch(const Stmt& branch, int& budget) {
  const auto is_harmless = [&](const Stmt& stmt) {
    if (--budget < 0) return false;
    if (stmt.kind == StmtKind::if_) return needs_no_branch(stmt, budget);
    if (stmt.kind == StmtKind::let && is_exponential(stmt.value()->op)) return false;
    if (stmt.kind == StmtKind::assign) return !stmt.symbol->is_array();
    return stmt.kind == StmtKind::let && (stmt.value()->args.empty() || !stmt.value()->symbol);
  };
  return std::ranges::all_of(branch.blocks,
                             [&](const ir::Block& block) { return std::ranges::all_of(block, is_harmless); });
}

Lanes as_unsigned(LaneOps& ops, const Lanes& value) {
  return ops.compute(Op::bitcast, size_of(value.type) == 4 ? u32 : u64, {value});
}

}  // namespace

Lanes has_next_trip(LaneOps& ops, const Lanes& counter, const Lanes& hi, const Lanes& step) {
  return ops.apply(Op::gt, as_unsigned(ops, ops.apply(Op::sub, hi, counter)), as_unsigned(ops, step));
}

// Each copy can hold copies of its own, and compile time follows them, so both depth and number are limited.
bool Strip::grant_copy(const Mode& mode) {
  constexpr int deepest = 4;
  constexpr int most = 128;
  return !mode.mask && !mode.cold && mode.copies < deepest && ++frame_.copies <= most;
}

// With the quotient uniform and the remainder affine, so is much of what follows from them. Only that copy
// may fork again, so that a chain of divisions adds one copy each.
bool Strip::fork_on_quotient(std::span<const Stmt> rest, const Mode& mode) {
  constexpr int deepest = 3;
  const Stmt& first = rest.front();
  if (mode.mask || mode.cold || mode.forks == deepest) return false;
  if (!is_division(first) || defined_ahead_.contains(first.symbol.get())) return false;
  const std::vector<ir::Expr>& operands = first.value()->args;
  const Lanes dividend = value(operands[0]), divisor = value(operands[1]);
  if (!ops_.may_share_quotient(dividend, divisor)) return false;
  if (!frame_.may_copy(rest)) return false;

  b_.locate(first.where);
  const LaneOps::SharedQuotient shared = ops_.share_quotient(dividend, divisor);
  const std::unordered_set<const ir::Symbol*> ahead = defined_ahead_;
  const auto write = [&](int forks) {
    Mode inner = mode;
    inner.forks = forks;
    emit(rest, inner);
  };
  const auto fast = [&] {
    for (const Stmt& stmt : rest) {
      if (!is_division(stmt) || !std::ranges::equal(stmt.value()->args, operands, passes::same_atom))
        continue;
      define(*stmt.symbol, stmt.value()->op == Op::div ? shared.quotient : shared.remainder);
      defined_ahead_.insert(stmt.symbol.get());
    }
    write(mode.forks + 1);
  };
  const auto general = [&] {
    defined_ahead_ = ahead;
    write(deepest);
  };
  b_.if_(shared.holds, fast, general);
  return true;
}

void Strip::when(const Lanes& condition, const Mode& mode, const Body& body) {
  if (!condition.varying) return b_.if_(condition.root, [&] { body(mode); });
  const auto narrowed = [&] {
    const Value mask = ops_.narrow(mode.mask, condition);
    b_.if_(ops_.any(mask), [&] { body(under(mode, mask)); });
  };
  // A scalar test can spare the strip its mask. Hundreds of them would treble the time to compile.
  constexpr int most_skips = 32;
  const bool skips = condition.none && !mode.cold && ++frame_.skips <= most_skips;
  const auto masked = [&] { skips ? b_.if_(b_.bit_not(condition.none), narrowed) : narrowed(); };
  if (!grant_copy(mode)) return masked();
  b_.if_(
      ops_.surely_all(condition), [&] { body(copied(mode)); }, masked,
      condition.all ? Odds::likely : Odds::even);
}

void Strip::branch(const Stmt& stmt, const Mode& mode) {
  const Lanes condition = value(stmt.exprs[0]);
  const bool likely = stmt.hint == ir::Hint::likely;
  const auto first = [&](const Mode& inner) { emit(stmt.blocks[0], inner); };
  const auto second = [&](const Mode& inner) {
    if (stmt.has_else()) emit(stmt.blocks[1], likely ? cold(inner) : inner);
  };
  if (!condition.varying) {
    return b_.if_(
        condition.root, [&] { first(mode); }, [&] { second(mode); }, likely ? Odds::likely : Odds::even);
  }
  if (int budget = 16; needs_no_branch(stmt, budget)) {
    first(under(mode, ops_.narrow(mode.mask, condition)));
    return second(under(mode, ops_.narrow(mode.mask, ops_.negate(condition))));
  }
  const auto both = [&](const Mode& outer) {
    if (!stmt.blocks[0].empty()) when(condition, outer, first);
    if (stmt.has_else()) when(ops_.negate(condition), likely ? cold(outer) : outer, second);
  };
  if (!likely || mode.mask || mode.cold) return both(mode);
  b_.if_(ops_.surely_all(condition), [&] { first(mode); }, [&] { both(cold(mode)); }, Odds::likely);
}

std::optional<Lanes> Strip::trip(const Stmt& loop, const Mode& mode) {
  const ir::Block& body = loop.blocks[0];
  const ir::Expr stop = trailing_break(body);
  frame_.before_trip(loop);
  if (!stop) {
    emit(body, mode);
    return std::nullopt;
  }
  for (std::size_t i = 0; i + 1 < body.size(); ++i) emit(body[i], mode);
  return value(stop);
}

void Strip::loop(const Stmt& stmt, const Mode& mode) {
  frame_.before_loop(stmt);
  const std::vector<Lanes> range = values(stmt.exprs);
  // The analysis is cautious, but it alone can speak for a `break` that is yet to be written.
  const bool diverges = trailing_break(stmt.blocks[0]) ? frame_.analysis.in_strip.diverges(stmt)
                                                       : !std::ranges::all_of(range, &Lanes::is_uniform);
  if (lane_ || !diverges) return uniform_loop(stmt, range, mode);
  const unsigned stragglers = scalar_lanes(stmt, mode);
  if (stragglers >= ops_.width()) return lane_by_lane(stmt, range, mode);
  stmt.kind == StmtKind::for_ ? divergent_for(stmt, stragglers, mode)
                              : divergent_while(stmt, stragglers, mode);
}

void Strip::uniform_loop(const Stmt& stmt, const std::vector<Lanes>& range, const Mode& mode) {
  const auto stops = [&] {
    const std::optional<Lanes> stop = trip(stmt, mode);
    return stop ? ops_.scalar(*stop) : Value();
  };
  if (stmt.kind == StmtKind::while_) {
    return b_.repeat([&] {
      const Value stop = stops();
      return stop ? b_.bit_not(stop) : b_.constant(true);
    });
  }
  const DType type = stmt.symbol->type;
  const auto body = [&](Value counter) {
    define(*stmt.symbol, LaneOps::uniform(type, counter));
    return stops();
  };
  if (lane_ && size_of(type) == 4) return scalar_for(range, body);
  b_.for_(ops_.scalar(range[0]), ops_.scalar(range[1]), ops_.scalar(range[2]), is_signed(type), body);
}

void Strip::while_many(Value starters, unsigned stragglers, const Mode& mode,
                       const std::function<Value(const Mode&)>& trip, const Body& finish) {
  const auto are_many = [&](Value mask) {
    if (stragglers == 0) return ops_.any(mask);
    const Value bits = ops_.bits(mask);
    return b_.compare(Compare::ugt, b_.intrinsic("llvm.ctpop", bits.getType(), {bits}),
                      b_.number(bits.getType(), stragglers));
  };
  const Value running = b_.stack(starters.getType());
  b_.store(starters, running);
  b_.if_(are_many(starters), [&] {
    b_.repeat([&] {
      const Value left = trip(under(mode, b_.load(starters.getType(), running)));
      b_.store(left, running);
      return are_many(left);
    });
  });
  if (stragglers == 0) return;
  const Value left = b_.load(starters.getType(), running);
  b_.if_(ops_.any(left), [&] { finish(cold(under(mode, left))); });
}

// Until the first lane leaves, the trips need no mask.
void Strip::divergent_while(const Stmt& stmt, unsigned stragglers, const Mode& mode) {
  Value starters = ops_.narrow(mode.mask, ops_.constant(true));
  if (grant_copy(mode)) {
    b_.repeat([&] {
      const Value stop = ops_.vector(*trip(stmt, copied(mode)));
      starters = b_.bit_not(stop);
      return b_.bit_not(ops_.any(stop));
    });
  }
  while_many(
      starters, stragglers, mode,
      [&](const Mode& inner) { return ops_.narrow(inner.mask, ops_.negate(*trip(stmt, inner))); },
      [&](const Mode& inner) { lane_by_lane(stmt, {}, inner); });
}

// The least or the greatest of hi - lo over the lanes. It means something only where all of them make a trip.
Value Strip::extreme_span(const Lanes& span, bool greatest) {
  if (span.varying) {
    return b_.intrinsic(greatest ? "llvm.vector.reduce.umax" : "llvm.vector.reduce.umin", b_.type(span.type),
                        {span.root});
  }
  return b_.add(ops_.scalar(span), (span.stride > 0) == greatest ? span.stride * (ops_.width() - 1) : 0);
}

// Every lane's counter is `lo` plus the distance travelled, so with one step for all an affine `lo` gives an
// affine counter. The trips that every lane makes run first, without a mask.
void Strip::divergent_for(const Stmt& stmt, unsigned stragglers, const Mode& mode) {
  const std::vector<Lanes> range = values(stmt.exprs);
  const Lanes &lo = range[0], &hi = range[1], &step = range[2];
  const Lanes runs = ops_.apply(Op::lt, lo, hi);
  Lanes span = as_unsigned(ops_, ops_.apply(Op::sub, hi, lo));
  // It is known not to wrap across the lanes only where `runs` has a summary.
  if (!runs.all) span = LaneOps::varying(span.type, ops_.vector(span));
  const bool steps_vary = !step.is_uniform();
  const Value stride = ops_.materialize(step, steps_vary);
  const Value distance = b_.stack(stride.getType());
  b_.store(b_.zero(stride.getType()), distance);
  const auto run_trip = [&](Value travelled, const Mode& inner) {
    define(*stmt.symbol, ops_.apply(Op::add, lo, {lo.type, steps_vary, travelled}));
    const Value outer = std::exchange(range_length_, span.stride == -1 ? ops_.scalar(span) : Value());
    const std::optional<Lanes> stop = trip(stmt, inner);
    range_length_ = outer;
    return stop;
  };

  const auto common_trips = [&] {
    b_.for_(b_.zero(stride.getType()), extreme_span(span, false), stride, false, [&](Value travelled) {
      run_trip(travelled, copied(mode));
      b_.store(travelled, distance);
      return Value();
    });
    const Value last = b_.load(stride.getType(), distance);
    b_.store(b_.add(last, stride), distance);
    return b_.compare(Compare::ugt, b_.sub(extreme_span(span, true), last), stride);
  };
  const auto masked_trips = [&] {
    const Lanes unfinished =
        ops_.apply(Op::gt, span, {span.type, steps_vary, b_.load(stride.getType(), distance)});
    const auto masked_trip = [&](const Mode& inner) {
      const Value travelled = b_.load(stride.getType(), distance);
      const std::optional<Lanes> stop = run_trip(travelled, inner);
      b_.store(b_.add(travelled, stride), distance);
      const Value left = ops_.narrow(inner.mask, has_next_trip(ops_, value(*stmt.symbol), hi, step));
      return stop ? ops_.narrow(left, ops_.negate(*stop)) : left;
    };
    const auto finish = [&](const Mode& inner) {
      const Lanes travelled{lo.type, steps_vary, b_.load(stride.getType(), distance)};
      lane_by_lane(stmt, {ops_.apply(Op::add, lo, travelled), hi, step}, inner);
    };
    while_many(ops_.narrow(ops_.narrow(mode.mask, runs), unfinished), stragglers, mode, masked_trip, finish);
  };
  if (steps_vary || trailing_break(stmt.blocks[0]) || !grant_copy(mode)) return masked_trips();
  b_.if_(b_.choose(
             ops_.surely_all(runs), common_trips, [&] { return b_.constant(true); }, Odds::likely),
         masked_trips);
}

}  // namespace kiln::cpu
