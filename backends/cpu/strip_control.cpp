// Branches and loops within a strip.

#include <algorithm>

#include "backends/cpu/strip.h"
#include "passes/ranges/ranges.h"

namespace kiln::cpu {

using ir::Op;
using ir::Stmt;
using ir::StmtKind;

namespace {

Strip::Mode under(const Strip::Mode& mode, Value mask) { return {{mask, mode.cold}, mode.copies}; }

Strip::Mode cold(const Strip::Mode& mode) { return {{mode.mask, true}, mode.copies}; }

Strip::Mode copied(const Strip::Mode& mode) { return {{mode.mask, mode.cold}, mode.copies + 1}; }

/// Whether to write a body twice. Each copy can hold copies of its own, so nesting is limited.
bool wants_copy(const Strip::Mode& mode) { return !mode.mask && !mode.cold && mode.copies < 4; }

/// Whether `block` is short, and harmless when no lane is active: running it then beats testing for that.
bool needs_no_branch(const ir::Block& block) {
  constexpr std::size_t longest = 8;
  return block.size() <= longest && std::ranges::all_of(block, [](const Stmt& stmt) {
           if (stmt.kind == StmtKind::assign) return !stmt.symbol->is_array();
           return stmt.kind == StmtKind::let && (stmt.value()->args.empty() || !stmt.value()->symbol);
         });
}

Lanes as_unsigned(LaneOps& ops, const Lanes& value) {
  return ops.compute(Op::bitcast, size_of(value.type) == 4 ? u32 : u64, {value});
}

}  // namespace

Lanes has_next_trip(LaneOps& ops, const Lanes& counter, const Lanes& hi, const Lanes& step) {
  return ops.apply(Op::gt, as_unsigned(ops, ops.apply(Op::sub, hi, counter)), as_unsigned(ops, step));
}

void Strip::when(const Lanes& condition, const Mode& mode, const Body& body) {
  if (!condition.varying) return b_.if_(condition.root, [&] { body(mode); });
  const auto masked = [&] {
    const Value mask = ops_.narrow(mode.mask, condition);
    b_.if_(ops_.any(mask), [&] { body(under(mode, mask)); });
  };
  if (!wants_copy(mode)) return masked();
  b_.if_(
      ops_.surely_all(condition), [&] { body(copied(mode)); }, masked,
      condition.all ? Odds::likely : Odds::even);
}

void Strip::branch(const Stmt& stmt, const Mode& mode) {
  const Lanes condition = value(stmt.exprs[0]);
  const bool likely = stmt.hint == ir::Hint::likely;
  if (passes::is_bounds_check(stmt)) frame_.facts.checks.push_back({stmt.blocks[1][0].where, mode.cold});
  const auto first = [&](const Mode& inner) { emit(stmt.blocks[0], inner); };
  const auto second = [&](const Mode& inner) {
    if (stmt.has_else()) emit(stmt.blocks[1], likely ? cold(inner) : inner);
  };
  if (!condition.varying) {
    return b_.if_(
        condition.root, [&] { first(mode); }, [&] { second(mode); }, likely ? Odds::likely : Odds::even);
  }
  if (std::ranges::all_of(stmt.blocks, needs_no_branch)) {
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
  for (std::size_t i = 0; i + (stop ? 1 : 0) < body.size(); ++i) emit(body[i], mode);
  return stop ? std::optional(value(stop)) : std::nullopt;
}

void Strip::loop(const Stmt& stmt, const Mode& mode) {
  const bool uniform_bounds = std::ranges::all_of(values(stmt.exprs), &Lanes::is_uniform);
  // The analysis is cautious, but it alone can speak for a `break` that is yet to be written.
  if (trailing_break(stmt.blocks[0]) ? !frame_.analysis.in_strip.diverges(stmt) : uniform_bounds) {
    uniform_loop(stmt, mode);
  } else if (stmt.kind == StmtKind::for_) {
    divergent_for(stmt, mode);
  } else {
    divergent_while(stmt, mode);
  }
}

void Strip::uniform_loop(const Stmt& stmt, const Mode& mode) {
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
  const std::vector<Lanes> range = values(stmt.exprs);
  const DType type = stmt.symbol->type;
  b_.for_(ops_.scalar(range[0]), ops_.scalar(range[1]), ops_.scalar(range[2]), is_signed(type),
          [&](Value counter) {
            define(*stmt.symbol, LaneOps::uniform(type, counter));
            return stops();
          });
}

void Strip::while_any(Value running, const Mode& mode, const std::function<Value(const Mode&)>& trip) {
  const Type type = b_.vector(b_.integer(1), ops_.width());
  b_.if_(ops_.any(b_.load(type, running)), [&] {
    b_.repeat([&] {
      const Value left = trip(under(mode, b_.load(type, running)));
      b_.store(left, running);
      return ops_.any(left);
    });
  });
}

void Strip::divergent_while(const Stmt& stmt, const Mode& mode) {
  const Value everyone = ops_.narrow(mode.mask, ops_.constant(true));
  const Value running = b_.stack(everyone.getType());
  b_.store(everyone, running);
  while_any(running, mode,
            [&](const Mode& inner) { return ops_.narrow(inner.mask, ops_.negate(*trip(stmt, inner))); });
}

// The least of hi - lo over the lanes, or 0 if some lane makes no trip.
Value Strip::shortest_span(const Lanes& lo, const Lanes& hi, const Lanes& runs) {
  const Lanes span = ops_.apply(Op::sub, hi, lo);
  const Type type = b_.type(span.type);
  const Value shortest =
      runs.all ? b_.add(ops_.scalar(span), std::min<std::int64_t>(span.stride, 0) * (ops_.width() - 1))
               : b_.intrinsic("llvm.vector.reduce.umin", type, {ops_.vector(span)});
  return b_.select(ops_.surely_all(runs), shortest, b_.zero(type));
}

// Every lane's counter is `lo` plus the distance travelled, so with one step for all an affine `lo` gives an
// affine counter. The trips that every lane makes run first, without a mask.
void Strip::divergent_for(const Stmt& stmt, const Mode& mode) {
  const std::vector<Lanes> range = values(stmt.exprs);
  const Lanes &lo = range[0], &hi = range[1], &step = range[2];
  const Lanes runs = ops_.apply(Op::lt, lo, hi);
  const bool steps_vary = !step.is_uniform();
  const Value stride = ops_.materialize(step, steps_vary);
  const Value distance = b_.stack(stride.getType());
  b_.store(b_.zero(stride.getType()), distance);
  const auto counter_at = [&](Value travelled) {
    return ops_.apply(Op::add, lo, {lo.type, steps_vary, travelled});
  };

  const Value starters = ops_.narrow(mode.mask, runs);
  const Value running = b_.stack(starters.getType());
  b_.store(starters, running);
  if (wants_copy(mode) && !steps_vary && !trailing_break(stmt.blocks[0])) {
    const Value common = shortest_span(lo, hi, runs);
    const Value none = b_.zero(common.getType());
    b_.if_(
        b_.compare(Compare::ne, common, none),
        [&] {
          b_.for_(none, common, stride, false, [&](Value travelled) {
            define(*stmt.symbol, counter_at(travelled));
            trip(stmt, copied(mode));
            b_.store(travelled, distance);
            return Value();
          });
          const Value last = b_.load(stride.getType(), distance);
          b_.store(ops_.vector(has_next_trip(ops_, counter_at(last), hi, step)), running);
          b_.store(b_.add(last, stride), distance);
        },
        {}, Odds::likely);
  }
  while_any(running, mode, [&](const Mode& inner) {
    const Value travelled = b_.load(stride.getType(), distance);
    const Lanes counter = counter_at(travelled);
    define(*stmt.symbol, counter);
    const std::optional<Lanes> stop = trip(stmt, inner);
    b_.store(b_.add(travelled, stride), distance);
    const Value left = ops_.narrow(inner.mask, has_next_trip(ops_, counter, hi, step));
    return stop ? ops_.narrow(left, ops_.negate(*stop)) : left;
  });
}

}  // namespace kiln::cpu
