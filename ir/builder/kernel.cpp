// The statements of a kernel.

#include <array>

#include "ir/builder/call.h"
#include "ir/core/names.h"
#include "ir/core/reject.h"
#include "ir/core/tiles.h"
#include "ir/core/typing.h"

namespace kiln {

using detail::Build;
using detail::Call;
using detail::Recorder;
using detail::StepId;
using ir::StmtKind;
using ir::SymbolKind;

namespace {

Expr id(const std::shared_ptr<Recorder>& recorder, ir::Op op, unsigned axis) {
  return Call(detail::Where(), recorder).wrap(ir::id(op, axis));
}

Kernel::Id ids(const std::shared_ptr<Recorder>& recorder, ir::Op op) {
  return {id(recorder, op, 0), id(recorder, op, 1), id(recorder, op, 2)};
}

ir::SymbolRef local(const Call& call, SymbolKind kind, const std::string& name, DType type,
                    std::vector<ir::Expr> dims = {}) {
  // A label may be a reserved word, since it can be given a suffix.
  if (!ir::is_identifier(name)) ir::check_name(call.recorder()->module(), name, call.span());
  return ir::make_symbol({kind, name, type, call.span(), std::move(dims)});
}

std::vector<ir::Expr> constant_dims(Call& call, const std::string& name, const Dims& shape) {
  std::vector<ir::Expr> dims;
  dims.reserve(shape.size());
  for (const Expr& dim : shape) {
    dims.push_back(ir::constant(constant_size(call, dim, "a dimension of " + ir::in_quotes(name))));
  }
  return dims;
}

/// Adds the `let` or `var` that declares `symbol`.
detail::Storage declare(Call& call, const ir::SymbolRef& symbol, const Operand& value, Dims shape = {}) {
  call.recorder()->add({.kind = symbol->kind == SymbolKind::value ? StmtKind::let : StmtKind::var,
                        .where = call.span(),
                        .symbol = symbol,
                        .exprs = {call.typed(Build::value(value), symbol->type)}});
  return {call.recorder(), symbol, call.recorder()->scope(), std::move(shape)};
}

/// Adds a statement that has one block, or more to come.
StepId add_compound(const Call& call, ir::Stmt stmt, const Kernel::Body& body) {
  stmt.where = call.span();
  stmt.blocks.resize(1);
  const StepId step = call.recorder()->add(std::move(stmt));
  call.recorder()->block(step, body);
  return step;
}

void add_loop(Call call, const std::string& name, const std::array<Expr, 3>& range, ir::Hint hint,
              const Kernel::LoopBody& body) {
  const DType type = call.common_type(range);
  ir::Stmt loop{.kind = StmtKind::for_, .symbol = local(call, SymbolKind::counter, name, type), .hint = hint};
  for (const Expr& bound : range) loop.exprs.push_back(call.typed(bound, type));
  const ir::Expr counter = ir::ref(loop.symbol, call.span());
  add_compound(call, std::move(loop), [&] {
    if (body) body(call.wrap(counter));
  });
}

void add_parallel_loop(Call call, const std::string& name, const Operand& count,
                       const Kernel::LoopBody& body) {
  const Scalar end = constant_size(call, Build::value(count), "the end of a `parallel_for`");
  add_loop(std::move(call), name, {0, end, 1}, ir::Hint::parallel, body);
}

void add_tile_operation(Call call, ir::Op op, const Array& target, const std::vector<TileOperand>& slices) {
  std::vector<ir::Expr> operands;
  for (const TileOperand& each : slices) {
    operands.push_back(ir::slice(call.take(Build::storage(each.array)), call.typed_each(each.leading),
                                 each.transposed, call.span()));
    call.recorder()->made(operands.back());
  }
  const ir::Expr node =
      ir::tile_operation(op, call.take(Build::storage(target)), std::move(operands), call.span());
  call.recorder()->made(node);
  call.recorder()->add({.kind = StmtKind::evaluate, .where = call.span(), .exprs = {node}});
}

void add_plain(const Call& call, StmtKind kind) {
  if ((kind == StmtKind::break_ || kind == StmtKind::continue_) && !call.recorder()->in_loop()) {
    call.fail(ErrorCode::invalid_program,
              std::string(kind == StmtKind::break_ ? "`break_`" : "`continue_`") + " is not inside a loop",
              "to end this invocation, use k.return_().");
  }
  call.recorder()->add({.kind = kind, .where = call.span()});
}

}  // namespace

Kernel::Kernel(std::shared_ptr<Recorder> recorder)
    : global_id(ids(recorder, ir::Op::global_id)),
      local_id(ids(recorder, ir::Op::local_id)),
      group_id(ids(recorder, ir::Op::group_id)),
      num_groups(ids(recorder, ir::Op::num_groups)),
      group_size(ids(recorder, ir::Op::group_size)),
      local_index(id(recorder, ir::Op::local_index, 0)),
      recorder_(std::move(recorder)) {}

Expr Kernel::let(const std::string& name, const Operand& value) {
  Call call(Build::where(value), recorder_);
  return let(name, call.common_type({&Build::value(value), 1}), value);
}

Expr Kernel::let(const std::string& name, DType type, const Operand& value) {
  Call call(Build::where(value), recorder_);
  return call.wrap(
      ir::ref(declare(call, local(call, SymbolKind::value, name, type), value).symbol, call.span()));
}

Var Kernel::var(const std::string& name, const Operand& initial) {
  Call call(Build::where(initial), recorder_);
  return var(name, call.common_type({&Build::value(initial), 1}), initial);
}

Var Kernel::var(const std::string& name, DType type, const Operand& initial) {
  Call call(Build::where(initial), recorder_);
  return Build::handle<Var>(declare(call, local(call, SymbolKind::variable, name, type), initial));
}

Array Kernel::array(const std::string& name, DType type, const Dims& shape, const Operand& fill) {
  Call call(Build::where(fill), recorder_);
  const ir::SymbolRef symbol =
      local(call, SymbolKind::private_array, name, type, constant_dims(call, name, shape));
  return Build::handle<Array>(declare(call, symbol, fill, shape));
}

Array Kernel::shared(const std::string& name, DType type, const Dims& shape, const Site& site) {
  Call call(Build::where(site), recorder_);
  const ir::SymbolRef symbol =
      local(call, SymbolKind::shared_array, name, type, constant_dims(call, name, shape));
  const detail::ScopeId scope =
      recorder_->add_shared({.kind = StmtKind::shared, .where = call.span(), .symbol = symbol});
  return Build::handle<Array>({recorder_, symbol, scope, shape});
}

void Kernel::if_(const Operand& condition, const Body& then, const Body& otherwise) {
  Call call(Build::where(condition), recorder_);
  const StepId step = add_compound(
      call, {.kind = StmtKind::if_, .exprs = {call.typed(Build::value(condition), boolean)}}, then);
  if (otherwise) recorder_->block(step, otherwise);
}

void Kernel::for_(const std::string& name, const Operand& lo, const Operand& hi, const LoopBody& body) {
  for_(name, lo, hi, 1, body);
}

void Kernel::for_(const std::string& name, const Operand& lo, const Operand& hi, const Operand& step,
                  const LoopBody& body) {
  add_loop(Call(Build::where(lo), recorder_), name, {Build::value(lo), Build::value(hi), Build::value(step)},
           ir::Hint::none, body);
}

void Kernel::unroll_for(const std::string& name, const Operand& lo, const Operand& hi, const LoopBody& body) {
  unroll_for(name, lo, hi, 1, body);
}

void Kernel::unroll_for(const std::string& name, const Operand& lo, const Operand& hi, const Operand& step,
                        const LoopBody& body) {
  add_loop(Call(Build::where(lo), recorder_), name, {Build::value(lo), Build::value(hi), Build::value(step)},
           ir::Hint::unroll, body);
}

// The condition may need statements of its own, so it is recorded as `while true { if !c { break } ... }`.
void Kernel::while_(const std::function<Expr()>& condition, const Body& body, const Site& site) {
  Call call(Build::where(site), recorder_);
  add_compound(call, {.kind = StmtKind::while_, .exprs = {ir::constant(true)}}, [&] {
    const Expr holds = call.wrap(call.typed(condition ? condition() : Expr(), boolean));
    ir::check_statement(recorder_->module(),
                        {.kind = StmtKind::assert_, .where = call.span(), .exprs = {call.typed(holds)}});
    if_({call.operation(ir::Op::logical_not, {&holds, 1}), Build::where(site)}, [&] { break_(site); });
    if (body) body();
  });
}

void Kernel::break_(const Site& site) { add_plain(Call(Build::where(site), recorder_), StmtKind::break_); }

void Kernel::continue_(const Site& site) {
  add_plain(Call(Build::where(site), recorder_), StmtKind::continue_);
}

void Kernel::return_(const Site& site) { add_plain(Call(Build::where(site), recorder_), StmtKind::return_); }

Array Kernel::tile(const std::string& name, DType type, const Dims& shape, const Operand& fill) {
  Call call(Build::where(fill), recorder_);
  const ir::SymbolRef symbol = local(call, SymbolKind::tile, name, type, constant_dims(call, name, shape));
  return Build::handle<Array>(declare(call, symbol, fill, shape));
}

void Kernel::parallel_for(const Operand& rows, const LoopBody& body) {
  add_parallel_loop(Call(Build::where(rows), recorder_), "i", rows, body);
}

void Kernel::parallel_for(const Operand& rows, const Operand& columns,
                          const std::function<void(Expr, Expr)>& body) {
  parallel_for(rows, [&](const Expr& row) {
    add_parallel_loop(Call(Build::where(columns), recorder_), "j", columns, [&](const Expr& column) {
      if (body) body(row, column);
    });
  });
}

void Kernel::tile_product(const Array& sums, const TileOperand& left, const TileOperand& right,
                          const Site& site) {
  add_tile_operation(Call(Build::where(site), recorder_), ir::Op::tile_product, sums, {left, right});
}

void Kernel::tile_sum(const Array& rows, const Array& tile, const Site& site) {
  add_tile_operation(Call(Build::where(site), recorder_), ir::Op::tile_sum, rows, {tile});
}

void Kernel::tile_min(const Array& rows, const Array& tile, const Site& site) {
  add_tile_operation(Call(Build::where(site), recorder_), ir::Op::tile_min, rows, {tile});
}

void Kernel::tile_max(const Array& rows, const Array& tile, const Site& site) {
  add_tile_operation(Call(Build::where(site), recorder_), ir::Op::tile_max, rows, {tile});
}

void Kernel::barrier(const Site& site) { add_plain(Call(Build::where(site), recorder_), StmtKind::barrier); }

void Kernel::assert_(const Operand& condition, const std::string& message) {
  Call call(Build::where(condition), recorder_);
  recorder_->add({.kind = StmtKind::assert_,
                  .where = call.span(),
                  .exprs = {call.typed(Build::value(condition), boolean)},
                  .text = message});
}

void Kernel::print(const std::string& label, const std::vector<Expr>& values, const Site& site) {
  Call call(Build::where(site), recorder_);
  recorder_->add(
      {.kind = StmtKind::print, .where = call.span(), .exprs = call.typed_each(values), .text = label});
}

void Kernel::region(const std::string& name, const Body& body, const Site& site) {
  add_compound(Call(Build::where(site), recorder_), {.kind = StmtKind::region, .text = name}, body);
}

}  // namespace kiln
