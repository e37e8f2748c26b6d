#include "backends/cpu/strip.h"

#include "backends/cpu/exponential.h"
#include "ir/support/messages.h"

namespace kiln::cpu {

using ir::Expr;
using ir::Op;
using ir::Stmt;
using ir::StmtKind;
using ir::Symbol;
using ir::SymbolKind;

Strip::Strip(Frame& frame, Value number)
    : frame_(frame), b_(frame.b), ops_(frame.ops), memory_(frame.memory), number_(number) {
  define_ids();
}

void Strip::define_ids() {
  const Layout& layout = frame_.layout();
  const auto by = [&](Op op, const Lanes& a, std::uint32_t b) { return ops_.apply(op, a, ops_.constant(b)); };
  const Lanes zero = ops_.constant(0U);
  const Lanes strip = LaneOps::uniform(u32, number_);
  const unsigned per_row = layout.strips_per_row();
  const Lanes row = layout.rows == 1 ? zero : by(Op::div, strip, per_row);
  const Lanes strip_in_row = per_row == 1 ? zero : layout.rows == 1 ? strip : by(Op::rem, strip, per_row);
  const Lanes in_row = ops_.apply(Op::add, by(Op::mul, strip_in_row, layout.width), ops_.lane_numbers());
  exists_ = layout.has_partial_strips() ? by(Op::lt, in_row, layout.row_length) : ops_.constant(true);

  const auto set = [&](Op op, unsigned axis, Lanes value) {
    value.ascends = value.is_affine();
    ids_[{op, axis}] = value;
    if (op == Op::global_id) b_.name(value.root, op, axis);
  };
  set(Op::local_index, 0, ops_.apply(Op::add, by(Op::mul, row, layout.row_length), in_row));
  Lanes rest = layout.flat ? in_row : row;
  for (unsigned axis = 0; axis < 3; ++axis) {
    const std::uint32_t size = frame_.kernel.workgroup.at(axis);
    Lanes local = size == 1 ? zero : in_row;
    if (size > 1 && (layout.flat || axis != layout.axis)) {
      local = by(Op::rem, rest, size);
      rest = by(Op::div, rest, size);
    }
    const Lanes group = LaneOps::uniform(u32, frame_.group_id.at(axis));
    set(Op::local_id, axis, local);
    set(Op::group_id, axis, group);
    set(Op::global_id, axis, ops_.apply(Op::add, by(Op::mul, group, size), local));
    set(Op::num_groups, axis, LaneOps::uniform(u32, frame_.num_groups.at(axis)));
  }
}

Lanes Strip::value(const Expr& atom) {
  if (atom->op == Op::constant) return ops_.constant(*as_constant(atom));
  return atom->op == Op::ref ? value(*atom->symbol) : id(atom->op, atom->bits);
}

Lanes Strip::value(const Symbol& symbol) {
  if (symbol.kind != SymbolKind::variable) {
    const auto found = values_.find(&symbol);
    return found != values_.end() ? found->second : frame_.common.at(&symbol);
  }
  const bool varying = varies(symbol);
  const Type type = b_.vector(b_.type(symbol.type), varying ? ops_.width() : 0);
  return {symbol.type, varying, b_.load(type, variables_.at(&symbol).address)};
}

std::vector<Lanes> Strip::values(std::span<const Expr> atoms) {
  std::vector<Lanes> result;
  result.reserve(atoms.size());
  for (const Expr& atom : atoms) result.push_back(value(atom));
  return result;
}

void Strip::define(const Symbol& symbol, const Lanes& value, Value mask) {
  if (symbol.kind != SymbolKind::variable) {
    values_[&symbol] = value;
    b_.name(value.root, symbol.name);
    return;
  }
  const Value initial = ops_.materialize(value, varies(symbol));
  const Value address = b_.stack(initial.getType());
  b_.store(initial, address);
  b_.name(address, symbol.name);
  variables_[&symbol] = {address, mask};
}

void Strip::emit(std::span<const Stmt> block, const Mode& mode) {
  for (; !block.empty() && !fork_on_quotient(block, mode); block = block.subspan(1))
    emit(block.front(), mode);
}

void Strip::emit(const Stmt& stmt, const Mode& mode) {
  b_.locate(stmt.where);
  switch (stmt.kind) {
    case StmtKind::let: return let(stmt, mode);
    case StmtKind::evaluate: return update(stmt.value(), mode);
    case StmtKind::var:
      if (stmt.symbol->is_array()) return fill(*stmt.symbol, value(stmt.value()));
      return define(*stmt.symbol, value(stmt.value()), mode.mask);
    case StmtKind::shared: return;
    case StmtKind::assign: return assign(stmt, mode);
    case StmtKind::if_: return branch(stmt, mode);
    case StmtKind::for_:
    case StmtKind::while_: return loop(stmt, mode);
    case StmtKind::assert_: return report(stmt, mode);
    case StmtKind::region: return emit(stmt.blocks[0], mode);
    default: ir::bug("a statement that should have been lowered reached the CPU back end");
  }
}

void Strip::let(const Stmt& stmt, const Mode& mode) {
  if (defined_ahead_.erase(stmt.symbol.get()) != 0) return;
  const Expr& expr = stmt.value();
  const auto found = frame_.runs.find(stmt.symbol.get());
  if (found == frame_.runs.end()) return define(*stmt.symbol, evaluate(expr, mode));
  const Lanes index = value(expr->args[0]);
  const Array array = memory_of(*expr->symbol);
  if (!memory_.transposes(array, index, mode)) return define(*stmt.symbol, evaluate(expr, mode));
  const Run& run = found->second;
  const Lanes first = ops_.apply(Op::sub, index, ops_.constant(static_cast<std::uint32_t>(run.first)));
  const std::vector<Lanes> loaded = memory_.load_run(array, first, run.lets.size(), mode);
  for (std::size_t i = 0; i < loaded.size(); ++i) {
    define(*run.lets[i], loaded[i]);
    if (i != run.first) defined_ahead_.insert(run.lets[i]);
  }
  frame_.facts.accesses.push_back(
      {expr->where, expr->symbol->root().name, ir::AccessKind::load, Pattern::transposed});
}

Lanes Strip::evaluate(const Expr& expr, const Mode& mode) {
  if (expr->args.empty()) return value(expr);
  if (is_exponential(expr->op)) return exponential(ops_, expr->op, value(expr->args[0]));
  if (!expr->symbol) return ops_.compute(expr->op, expr->type, values(expr->args));
  const Lanes index = value(expr->args[0]);
  const Array array = access(*expr->symbol, index, expr->where,
                             expr->op == Op::load ? ir::AccessKind::load : ir::AccessKind::atomic, mode);
  if (range_length_ && frame_.rereads.contains(expr.get()))
    memory_.prefetch_after(array, index, range_length_, mode);
  if (expr->op == Op::load) return memory_.load(array, index, mode);
  return memory_.atomic(expr->op, array, index, values(std::span(expr->args).subspan(1)), mode);
}

void Strip::update(const Expr& atomic, const Mode& mode) {
  const Lanes index = value(atomic->args[0]);
  memory_.update(atomic->op, access(*atomic->symbol, index, atomic->where, ir::AccessKind::atomic, mode),
                 index, values(std::span(atomic->args).subspan(1)), mode);
}

void Strip::assign(const Stmt& stmt, const Mode& mode) {
  const Symbol& target = *stmt.symbol;
  const Lanes assigned = value(stmt.value());
  if (target.is_array()) {
    const Lanes index = value(stmt.exprs[0]);
    return memory_.store(access(target, index, stmt.where, ir::AccessKind::store, mode), index, assigned,
                         mode);
  }
  const Variable& variable = variables_.at(&target);
  const bool varying = varies(target);
  Value stored = ops_.materialize(assigned, varying);
  if (varying && mode.mask && mode.mask != variable.declared_under)
    stored = b_.select(mode.mask, stored, value(target).root);
  b_.store(stored, variable.address);
}

void Strip::fill(const Symbol& array, const Lanes& value) {
  const auto count = static_cast<std::uint32_t>(*array.constant_size());
  if (count == 0) return;
  const Array memory = memory_of(array);
  b_.times(count, [&](Value index) { memory_.store(memory, LaneOps::uniform(u32, index), value, {}); });
}

Array Strip::memory_of(const Symbol& symbol) {
  Array array{frame_.address(frame_.arrays.at(&symbol), number_), symbol.type};
  if (symbol.kind == SymbolKind::private_array) {
    array.kind = Array::Kind::per_lane;
    array.lanes = frame_.layout().width;
    array.elements = *symbol.constant_size() * array.lanes;
    if (lane_) array.base = b_.offset(array.base, b_.memory_type(symbol.type), lane_);
  } else if (symbol.kind == SymbolKind::shared_array) {
    array.kind = Array::Kind::shared;
    array.elements = symbol.constant_size();
  } else if (const auto known = frame_.known_sizes.find(&symbol); known != frame_.known_sizes.end()) {
    array.elements = known->second;
  }
  array.is_writable = symbol.access != BufferAccess::read;
  if (frame_.only_stored.contains(&symbol.root())) array.streams = frame_.streams;
  return array;
}

Array Strip::access(const Symbol& symbol, const Lanes& index, ir::Span where, ir::AccessKind kind,
                    const Mode& mode) {
  const Array array = memory_of(symbol);
  if (!mode.cold)
    frame_.facts.accesses.push_back(
        {where, symbol.root().name, kind, lane_ ? Pattern::scalar : memory_.pattern(array, index)});
  return array;
}

void Strip::report(const Stmt& assertion, const Mode& mode) {
  const Lanes fails = ops_.negate(value(assertion.exprs[0]));
  const Value failed = fails.varying ? ops_.any(ops_.narrow(mode.mask, fails)) : fails.root;
  const auto record = [&] {
    Value code = b_.constant(frame_.plan.fault_codes.at(&assertion));
    if (frame_.fault_offset) code = b_.add(code, frame_.fault_offset);
    b_.atomic(Op::atomic_compare_exchange, u32, frame_.status, {b_.constant(0U), code});
    // With no way back from a failed check, a scalar load can be an operand of the next instruction.
    if (lane_) b_.return_if(b_.constant(true));
  };
  b_.if_(failed, record, {}, Odds::unlikely);
}

}  // namespace kiln::cpu
