#include "passes/autodiff/replay.h"

#include <algorithm>

#include <fmt/core.h>

#include "ir/core/operators.h"
#include "ir/eval/arithmetic.h"
#include "ir/support/messages.h"
#include "passes/autodiff/activity.h"

namespace kiln::autodiff {

using namespace ir;

Replayer::Replayer(const Outline& outline, Declarations& declarations, const Needs* needs)
    : outline_(outline), storage_(outline, declarations), needs_(needs) {
  set_where(outline.kernel.where);
}

Needs Replayer::finish(const Module& module, Block& body, const Symbols& observed) {
  if (!zeroing_.empty())
    zeroing_.push_back({.kind = StmtKind::barrier, .where = outline_.kernel.where, .symbol = any_shared_});
  body.insert(body.begin(), zeroing_.begin(), zeroing_.end());
  const Symbols used = prune(body, observed, barrier_needs_);
  for (const auto& [stand_in, atomic] : atomics_) {
    if (!used.contains(stand_in.get())) continue;
    refuse(module, atomic->where,
           fmt::format("it depends on the order in which this `{}` ran", info(atomic->value()->op).name),
           "compute what the order decides in a program of its own, and give it to this one as an input.");
  }
  Needs found;
  for (const auto& [read, tape] : tapes_) {
    if (used.contains(tape.storage.get())) found.tapes.insert(read);
  }
  for (const auto& [value, level, read] : reads_) {
    if (used.contains(value.get())) found.reads.emplace(level, read);
  }
  if (needs_ != nullptr && !std::ranges::includes(needs_->tapes, found.tapes))
    bug("a gradient reads a tape that its draft did not");

  // The copies of a tile were apart only so that each could be pruned.
  Renamer merger;
  for (const auto& [copy, tile] : tiles_) merger.rename(copy, tile);
  body = merger.run({{}, {}, {}, {{.name = {}, .body = std::move(body)}}}).kernels[0].body;
  body.insert(body.begin(), declared_.begin(), declared_.end());
  return found;
}

void Replayer::shared_barrier() { emit({.kind = StmtKind::barrier, .symbol = any_shared_}); }

void Replayer::declare_shared(const SymbolRef& array, bool is_zeroed) {
  if (std::ranges::count(declared_, array, &Stmt::symbol) == 0)
    declared_.push_back({StmtKind::shared, array->where, array});
  shares(array);
  if (!is_zeroed) return;
  const Block code = block([&] {
    each_element(*array, true,
                 [&](const std::vector<Expr>& at) { assign(array, at, constant(array->type, 0)); });
  });
  zeroing_.insert(zeroing_.end(), code.begin(), code.end());
}

void Replayer::each_element(const Symbol& array, bool is_shared_out,
                            const std::function<void(const std::vector<Expr>&)>& body) {
  std::vector<Expr> at;
  if (!is_shared_out) {
    const Body nest = [&] {
      if (at.size() == array.dims.size()) return body(at);
      for_(constant(0U), array.dims[at.size()], constant(1U), [&](const Expr& i) {
        at.push_back(i);
        nest();
      });
    };
    return nest();
  }
  const auto size = static_cast<std::uint32_t>(*array.constant_size());
  const std::uint32_t lanes = outline_.kernel.invocations();
  for_(constant(0U), constant(size), constant(lanes), [&](const Expr& first) {
    Expr rest = atom(first + id(Op::local_index));
    if_(size % lanes == 0 ? constant(true) : rest < size, [&] {
      for (std::size_t axis = array.dims.size(); axis-- > 0; rest = rest / array.dims[axis])
        at.insert(at.begin(), axis == 0 ? rest : rest % array.dims[axis]);
      body(at);
    });
  });
}

std::vector<Expr> Replayer::rewritten(std::span<const Expr> atoms) {
  std::vector<Expr> result;
  for (const Expr& each : atoms) result.push_back(rewrite(each));
  return result;
}

Replayer::Run Replayer::begin_run(int level) {
  return {level, barrier_symbols_.emplace_back(make_symbol({}))};
}

void Replayer::replay(const Block& block) {
  const std::span<const Stmt> stmts = before_break(block);
  if (stmts.empty()) return;
  const Run how = begin_run(outline_.place(stmts[0]).level);
  const std::size_t tiles = tiles_.size();
  renew_tiles(block);
  // An earlier replay may still be reading them.
  if (tiles_.size() > tiles) shared_barrier();
  for (const Stmt& stmt : stmts.first(stmts.size() - (tail_of(block) != nullptr ? 1 : 0))) {
    set_where(stmt.where);
    declare_tapes(stmt);
    run({&stmt, 1}, how);
  }
}

void Replayer::renew_tiles(const Block& block) {
  if (std::ranges::count(block, StmtKind::barrier, &Stmt::kind) == 0) return;
  Symbols seen;
  walk(block, [&](const Stmt& stmt) {
    const SymbolRef array = accessed(stmt);
    if (!array || outline_.object(stmt).refilled_by != &block || !seen.insert(array.get()).second) return;
    rename(array, tiles_.emplace_back(make_symbol(*array), array).first);
    shares(renamed(array));
  });
}

void Replayer::declare_tapes(const Stmt& stmt) {
  if (stmt.is_loop() && needs_ != nullptr) {
    if (std::optional<Checkpoints> plan = storage_.plan_checkpoints(stmt, *needs_))
      declare_checkpoints(stmt, checkpoints_[&stmt] = {*plan});
  }
  const int level = outline_.place(stmt).level;
  for (const Block& nested : stmt.blocks) {
    walk(nested, [&](const Stmt& read) {
      if (!accessed(read) || is_write(read) || outline_.object(read).home != level ||
          outline_.is_stable(read))
        return;
      std::vector<Expr> extents;
      for (const Stmt* loop : needs_ != nullptr && needs_->tapes.contains(&read)
                                  ? outline_.loops_around(read, level)
                                  : std::vector<const Stmt*>())
        extents.push_back(loop == &stmt && has_checkpoints(stmt) ? checkpoints_.at(loop).plan.length
                                                                 : storage_.trips(*loop));
      tapes_[&read] = storage_.declare(*this, accessed(read)->name + "_tape", read.symbol->type, extents);
    });
  }
}

void Replayer::declare_checkpoints(const Stmt& loop, Kept& kept) {
  for (const SymbolRef& own : kept.plan.own) {
    std::vector<Expr> extents = {kept.plan.count};
    extents.insert(extents.end(), own->dims.begin(), own->dims.end());
    kept.tapes[own.get()] = storage_.declare(*this, own->name + "_checkpoints", own->type, extents);
  }
  for (const Stmt* store : kept.plan.stores) {
    std::vector<Expr> extents = {kept.plan.count};
    for (const Stmt* inner : outline_.loops_around(*store, outline_.place(loop).level + 1))
      extents.push_back(storage_.trips(*inner));
    kept.tapes[store] =
        storage_.declare(*this, store->symbol->name + "_checkpoints", store->symbol->type, extents);
    // The first checkpoint reads what may not have been written.
    if (store->symbol->kind == SymbolKind::shared_array) declare_shared(renamed(store->symbol), true);
  }
}

void Replayer::run(std::span<const Stmt> stmts, const Run& how) {
  for (const Stmt& stmt : stmts) {
    set_where(stmt.where);
    if (accessed(stmt)) {
      run_access(stmt, how);
    } else if (stmt.is_loop()) {
      run_loop(stmt, how);
    } else if (stmt.kind == StmtKind::if_) {
      const auto arm = [&](std::size_t i) {
        renew_tiles(stmt.blocks[i]);
        run(stmt.blocks[i], how);
      };
      if_(rewrite(stmt.exprs[0]), [&] { arm(0); }, stmt.has_else() ? Body([&] { arm(1); }) : Body());
    } else if (stmt.kind == StmtKind::barrier) {
      emit({.kind = StmtKind::barrier, .symbol = how.barriers});
    } else if (stmt.kind == StmtKind::shared) {
      declare_shared(stmt.symbol, false);
    } else {
      copy(stmt);
    }
  }
}

std::vector<Expr> Replayer::slots_of(const Stmt& read) const {
  const int home = outline_.object(read).home;
  std::vector<Expr> slots;
  for (const Stmt* loop : outline_.loops_around(read, home))
    slots.push_back(
        (has_checkpoints(*loop) && outline_.place(*loop).level == home ? slots_ : trips_).at(loop));
  return slots;
}

void Replayer::run_access(const Stmt& stmt, const Run& how) {
  const int home = outline_.object(stmt).home;
  const SymbolRef object = accessed(stmt);
  if (!is_write(stmt)) {
    const auto tape = tapes_.find(&stmt);
    if (home < how.level && tape != tapes_.end())
      return substitute(stmt.symbol, storage_.read(*this, tape->second, slots_of(stmt)));
    copy(stmt);
    reads_.emplace_back(renamed(stmt.symbol), how.level, &stmt);
    if (home != how.level || tape == tapes_.end() || !how.fills_tapes) return;
    for (const Stmt* loop :
         tape->second.extents.empty() ? std::vector<const Stmt*>() : outline_.loops_around(stmt, home))
      storage_.check_trip(*this, *loop, trips_.at(loop));
    return storage_.write(*this, tape->second, slots_of(stmt), ref(renamed(stmt.symbol)));
  }

  const bool is_made =
      home > how.level || (home == how.level && (how.only == nullptr || how.only->contains(&object->root())));
  if (object->is_array() && object->kind != SymbolKind::private_array && is_made) {
    barrier_needs_.emplace(&renamed(object)->root(), how.barriers.get());
    shares(renamed(object));
  }
  const Expr atomic = atomic_in(stmt);
  if (!atomic) return is_made ? copy(stmt) : void();
  const Expr by_order =
      ref(atomics_.emplace_back(make_symbol({SymbolKind::value, "", atomic->type}), &stmt).first);
  if (stmt.symbol) substitute(stmt.symbol, by_order);
  std::vector<Expr> operands = rewritten(atomic->args);
  if (atomic->op == Op::atomic_exchange || atomic->op == Op::atomic_compare_exchange)
    operands.back() = by_order;
  if (is_made) emit({.kind = StmtKind::evaluate, .exprs = {with_args(rewrite(atomic), operands)}});
}

void Replayer::counted_loop(const Stmt& loop, const Body& body) {
  Stmt result{.kind = StmtKind::for_,
              .where = loop.where,
              .symbol = redeclare(loop.symbol),
              .exprs = rewritten(loop.exprs),
              .hint = loop.hint};
  result.blocks.push_back(block([&] {
    const DType word = word_for(loop.symbol->type);
    trips_[&loop] =
        atom(cast(u32, cast(word, ref(result.symbol) - result.exprs[0]) / cast(word, result.exprs[2])));
    body();
  }));
  emit(std::move(result));
}

void Replayer::run_loop(const Stmt& loop, Run how) {
  const auto kept = checkpoints_.find(&loop);
  const bool saves = kept != checkpoints_.end() && outline_.place(loop).level == how.level;
  if (saves) how.fills_tapes = false;
  const SymbolRef count = is_open_ended(loop) ? var("trips", constant(0U)) : nullptr;
  const Body trip = [&] {
    if (count) assign(count, (trips_[&loop] = read(count)) + 1);
    if (saves) {
      const Expr &now = trips_.at(&loop), &length = kept->second.plan.length;
      storage_.check_trip(*this, loop, now);
      if_(eq(now & (length - 1), 0), [&] { transfer(loop, atom(now / length), true); });
    }
    renew_tiles(loop.blocks[0]);
    run(loop.blocks[0], how);
  };
  if (loop.kind == StmtKind::for_) {
    counted_loop(loop, trip);
  } else {
    emit({.kind = StmtKind::while_, .where = loop.where, .exprs = loop.exprs, .blocks = {block(trip)}});
  }
  if (count) counts_[&loop] = read(count);
}

Expr Replayer::count_trips(const Stmt& loop) {
  if (is_open_ended(loop)) return counts_.at(&loop);
  const std::vector<Expr> range = rewritten(loop.exprs);
  if (as_constant(range[0]) == Scalar(0U) && as_constant(range[2]) == Scalar(1U)) return range[1];
  const DType word = word_for(loop.symbol->type);
  return atom(select(range[0] < range[1],
                     cast(u32, call(Op::ceil_div, {cast(word, range[1] - range[0]), cast(word, range[2])})),
                     0));
}

void Replayer::enter_trip(const Stmt& loop, const Expr& trip) {
  trips_[&loop] = atom(trip);
  if (loop.symbol)
    substitute(loop.symbol, atom(rewrite(loop.exprs[0]) +
                                 cast(loop.symbol->type, trips_[&loop]) * rewrite(loop.exprs[2])));
}

void Replayer::each_trip_in_order(const Stmt& loop, const Body& body) { counted_loop(loop, body); }

void Replayer::each_trip_reversed(const Stmt& loop, const Body& body) {
  const Expr zero = constant(0U), one = constant(1U);
  const auto downwards = [&](const Expr& count, const std::function<void(const Expr&)>& each) {
    for_(
        zero, count, one, [&](const Expr& back) { each(atom(count - 1 - back)); }, "back",
        has_checkpoints(loop) ? Hint::none : loop.hint);
  };
  const Expr count = count_trips(loop);
  if (!has_checkpoints(loop)) {
    return downwards(count, [&](const Expr& trip) {
      enter_trip(loop, trip);
      body();
    });
  }
  const Checkpoints& plan = checkpoints_.at(&loop).plan;
  downwards(atom(call(Op::ceil_div, {count, plan.length})), [&](const Expr& segment) {
    Run how = begin_run(outline_.place(loop).level);
    how.only = &plan.objects;
    transfer(loop, segment, false);
    const Expr first = atom(segment * plan.length, "first");
    const Expr length = atom(min(count - first, plan.length), "length");
    const auto enter = [&](const Expr& slot) { enter_trip(loop, first + (slots_[&loop] = slot)); };
    for_(
        zero, length, one,
        [&](const Expr& slot) {
          enter(slot);
          renew_tiles(loop.blocks[0]);
          run(before_break(loop.blocks[0]), how);
        },
        "slot");
    downwards(length, [&](const Expr& slot) {
      enter(slot);
      body();
    });
  });
}

void Replayer::transfer(const Stmt& loop, const Expr& segment, bool saves) {
  const Kept& kept = checkpoints_.at(&loop);
  for (const SymbolRef& own : kept.plan.own) {
    each_element(*own, false, [&](const std::vector<Expr>& at) {
      std::vector<Expr> slots = {segment};
      slots.insert(slots.end(), at.begin(), at.end());
      const Tape& tape = kept.tapes.at(own.get());
      if (!saves) return assign(renamed(own), at, storage_.read(*this, tape, slots));
      storage_.write(*this, tape, slots, own->is_array() ? read(renamed(own), at) : read(renamed(own)));
    });
  }
  const bool waits = holds_barrier(loop) && outline_.place(loop).is_converged;
  if (waits) shared_barrier();
  if (kept.plan.stores.empty()) return;
  transfer_elements(loop, loop.blocks[0], segment, saves);
  if (waits) shared_barrier();
}

/// Goes through the stores of one trip, with only what leads to their addresses.
void Replayer::transfer_elements(const Stmt& loop, const Block& block, const Expr& segment, bool saves) {
  const Kept& kept = checkpoints_.at(&loop);
  for (const Stmt& stmt : block) {
    const auto inside = [&](std::size_t i) { transfer_elements(loop, stmt.blocks[i], segment, saves); };
    if (const auto tape = kept.tapes.find(&stmt); tape != kept.tapes.end()) {
      std::vector<Expr> slots = {segment};
      for (const Stmt* inner : outline_.loops_around(stmt, outline_.place(loop).level + 1))
        slots.push_back(trips_.at(inner));
      const std::vector<Expr> at = rewritten(stmt.indices());
      saves ? storage_.write(*this, tape->second, slots, read(renamed(stmt.symbol), at))
            : assign(renamed(stmt.symbol), at, storage_.read(*this, tape->second, slots));
    } else if (stmt.kind == StmtKind::let) {
      if (!kept.plan.changing.contains(stmt.symbol.get())) copy(stmt);
    } else if (std::ranges::none_of(kept.plan.stores,
                                    [&](const Stmt* store) { return outline_.holds(stmt, *store); })) {
      if (holds_barrier(stmt) && outline_.place(stmt).is_converged) shared_barrier();
    } else if (stmt.kind == StmtKind::if_) {
      if_(rewrite(stmt.exprs[0]), [&] { inside(0); }, stmt.has_else() ? Body([&] { inside(1); }) : Body());
    } else {
      counted_loop(stmt, [&] { inside(0); });
    }
  }
}

}  // namespace kiln::autodiff
