#include "passes/autodiff/tapes.h"

#include <algorithm>

#include <fmt/core.h>

#include "ir/core/names.h"
#include "ir/core/operators.h"
#include "passes/autodiff/trips.h"

namespace kiln::autodiff {

using namespace ir;

Expr Tapes::trips(const Stmt& loop) {
  const Expr bound = bound_trips(outline_, loop);
  return bound ? declarations_.uniform(loop.symbol->name + "_trips", bound) : declarations_.max_trips();
}

void Tapes::check_trip(Emitter& out, const Stmt& loop, const Expr& trip) {
  if (bound_trips(outline_, loop)) return;
  const Expr most = declarations_.max_trips();
  out.emit(
      {.kind = StmtKind::assert_,
       .where = loop.where,
       .exprs = {out.atom(trip < most)},
       .text = fmt::format("this loop has more trips than the gradient's tape holds: raise the param `{}`",
                           most->symbol->name)});
}

std::optional<Checkpoints> Tapes::plan_checkpoints(const Stmt& loop, const Needs& needs) {
  constexpr std::uint64_t longest_taped = 64;
  const Outline::Place& place = outline_.place(loop);
  Checkpoints plan;
  bool has_tape = false;
  std::vector<const Stmt*> first_reads;
  walk(loop.blocks[0], [&](const Stmt& stmt) {
    if (!accessed(stmt) || outline_.object(stmt).home != place.level) return;
    has_tape = has_tape || needs.tapes.contains(&stmt);
    if (needs.reads.contains({place.level, &stmt}) && !outline_.is_stable(stmt) &&
        plan.objects.insert(&accessed(stmt)->root()).second)
      first_reads.push_back(&stmt);
  });
  if (!has_tape) return std::nullopt;
  const Expr most = trips(loop);
  if (most->op == Op::constant && most->bits <= longest_taped) return std::nullopt;

  plan.changing = outline_.changing_in(loop, loop.blocks[0]);
  for (const Stmt* read : first_reads) {
    const SymbolRef object = accessed(*read);
    if (object->kind == SymbolKind::variable || object->kind == SymbolKind::private_array) {
      plan.own.push_back(object);
      continue;
    }
    // Each invocation keeps the elements that it stores to, so those must be the same in each trip, and be
    // all that change.
    if (outline_.object(*read).last_write >= place.end || (holds_barrier(loop) && !place.is_converged))
      return std::nullopt;
    for (const Stmt* access : outline_.object(*read).accesses) {
      if (!is_write(*access) || !outline_.holds(loop, *access)) continue;
      if (access->kind != StmtKind::assign ||
          !outline_.has_same_footprint(*access, loop.blocks[0], plan.changing, false))
        return std::nullopt;
      plan.stores.push_back(access);
    }
  }
  const std::string stem = loop.symbol ? loop.symbol->name : "while";
  plan.length = declarations_.uniform(stem + "_segment", 1U << ((32U - call(Op::clz, {most})) / 2U));
  plan.count = declarations_.uniform(stem + "_segments", call(Op::ceil_div, {most, plan.length}));
  return plan;
}

std::vector<unsigned> Tapes::grid_axes() const {
  std::vector<unsigned> axes;
  for (const unsigned axis : {2U, 1U, 0U}) {
    const Expr& count = outline_.kernel.groups[axis];
    if (count->op != Op::constant || count->bits != 1) axes.push_back(axis);
  }
  return axes;
}

Tape Tapes::declare(Emitter& out, const std::string& name, DType type, const std::vector<Expr>& extents) {
  constexpr std::uint64_t max_private = 256, max_private_in_all = 1024;
  Tape tape{nullptr, extents, extents.size() + grid_axes().size() + 1 > limits::rank};
  Symbol symbol{extents.empty() ? SymbolKind::variable : SymbolKind::private_array, as_identifier(name), type,
                out.where(), extents};
  if (tape.is_merged) {
    Expr all = extents[0];
    for (const Expr& extent : std::span(extents).subspan(1)) all = all * extent;
    symbol.dims = {declarations_.uniform(name + "_slots", all)};
  }
  const std::uint64_t size = symbol.constant_size().value_or(0);
  if (extents.empty() ||
      (size > 0 && size <= max_private && private_elements_ + size <= max_private_in_all)) {
    private_elements_ += extents.empty() ? 0 : size;
    out.emit(
        {.kind = StmtKind::var, .symbol = tape.storage = make_symbol(symbol), .exprs = {constant(type, 0)}});
    return tape;
  }
  // Neighbouring invocations have neighbouring elements.
  symbol.dims.push_back(constant(outline_.kernel.invocations()));
  for (std::ptrdiff_t position = 0; const unsigned axis : grid_axes())
    symbol.dims.insert(symbol.dims.begin() + position++, outline_.kernel.groups[axis]);
  tape.storage =
      declarations_.buffer_like(symbol, declarations_.fresh_name(name), type, BufferAccess::scratch);
  return tape;
}

std::vector<Expr> Tapes::indices(const Tape& tape, const std::vector<Expr>& slots) const {
  std::vector<Expr> all;
  const bool is_buffer = tape.storage->kind == SymbolKind::buffer;
  for (const unsigned axis : is_buffer ? grid_axes() : std::vector<unsigned>())
    all.push_back(id(Op::group_id, axis));
  for (std::size_t i = 0; i < tape.extents.size(); ++i) {
    if (i == 0 || !tape.is_merged) {
      all.push_back(slots[i]);
    } else {
      // A slot past its extent must fail the bounds check, and not become another's.
      all.back() =
          select(slots[i] < tape.extents[i], all.back() * tape.extents[i] + slots[i], limits::elements);
    }
  }
  if (is_buffer) all.push_back(id(Op::local_index));
  return all;
}

void Tapes::write(Emitter& out, const Tape& tape, const std::vector<Expr>& slots, const Expr& value) const {
  out.assign(tape.storage, indices(tape, slots), value);
}

Expr Tapes::read(Emitter& out, const Tape& tape, const std::vector<Expr>& slots) const {
  return tape.storage->is_array() ? out.read(tape.storage, indices(tape, slots)) : out.read(tape.storage);
}

}  // namespace kiln::autodiff
