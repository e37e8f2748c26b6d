#include "backends/spirv/kernel.h"

#include <span>
#include <unordered_map>

#include "backends/spirv/arithmetic.h"
#include "backends/spirv/resources.h"
#include "ir/support/messages.h"

namespace kiln::spirv {

namespace {

using ir::Op;
using ir::StmtKind;
using ir::SymbolKind;

std::string_view atomic_instruction(Op op, DType type) {
  switch (op) {
    case Op::atomic_add: return type == f32 ? "EXT.AtomicFAdd" : "AtomicIAdd";
    case Op::atomic_min: return is_signed(type) ? "AtomicSMin" : "AtomicUMin";
    case Op::atomic_max: return is_signed(type) ? "AtomicSMax" : "AtomicUMax";
    case Op::atomic_and: return "AtomicAnd";
    case Op::atomic_or: return "AtomicOr";
    case Op::atomic_xor: return "AtomicXor";
    default: return "AtomicExchange";
  }
}

/// Whether a counter that is below `hi` can take a step without wrapping.
bool step_cannot_wrap(const ir::Expr& hi, const ir::Expr& step) {
  const std::optional<Scalar> stride = ir::as_constant(step);
  const std::optional<Scalar> end = ir::as_constant(hi);
  if (!stride) return false;
  const std::uint64_t largest =
      ~std::uint64_t{0} >> (64 - 8 * size_of(hi->type) + (is_signed(hi->type) ? 1 : 0));
  return stride->bits() == 1 || (end && end->bits() <= largest && stride->bits() <= largest - end->bits());
}

class KernelEmitter {
 public:
  KernelEmitter(Builder& builder, const ir::Plan& plan, std::size_t index)
      : b_(builder),
        plan_(plan),
        fault_offset_(plan.kernels[index].fault_offset),
        resources_(builder, plan, index),
        arithmetic_(builder) {}

  KernelInterface run(const ir::Kernel& kernel) {
    emit(kernel.body);
    return resources_.interface();
  }

 private:
  void emit(std::span<const ir::Stmt> block) {
    for (const ir::Stmt& stmt : block) emit(stmt);
  }

  void emit(const ir::Stmt& stmt) {
    b_.locate(stmt.where);
    switch (stmt.kind) {
      case StmtKind::let: bind(stmt.symbol, value(stmt.value())); break;
      case StmtKind::var:
        declare(stmt.symbol, stmt.hint == ir::Hint::status   ? has_faulted()
                             : stmt.hint == ir::Hint::opaque ? resources_.zero()
                                                             : value(stmt.value()));
        if (stmt.hint == ir::Hint::own_faults) own_faults_ = locals_.at(stmt.symbol.get());
        break;
      case StmtKind::shared: break;
      case StmtKind::assign: assign(stmt); break;
      case StmtKind::evaluate: value(stmt.exprs[0]); break;
      case StmtKind::if_: branch(stmt); break;
      case StmtKind::for_: count(stmt); break;
      case StmtKind::while_:
        b_.do_while([&] { return iterate(stmt.blocks[0], [&] { return b_.constant(true); }); });
        break;
      case StmtKind::barrier: b_.barrier(); break;
      case StmtKind::assert_: check(stmt); break;
      case StmtKind::region: emit(stmt.blocks[0]); break;
      default: ir::bug("a jump or a `print` reached SPIR-V");
    }
  }

  void bind(const ir::SymbolRef& symbol, Value value) {
    locals_[symbol.get()] = value;
    b_.name(value, symbol->name);
  }

  void declare(const ir::SymbolRef& symbol, Value initial) {
    if (!symbol->is_array()) return bind(symbol, variable(symbol->type, initial));
    const auto size = static_cast<std::uint32_t>(*symbol->constant_size());
    const Value array = b_.private_array(symbol->type, size);
    fill(array, size, initial);
    bind(symbol, array);
  }

  Value variable(DType type, Value initial) {
    const Value pointer = b_.variable(type);
    b_.store(pointer, initial);
    return pointer;
  }

  /// Stores many elements a trip, so as to spend little of a driver's loop budget.
  void fill(Value array, std::uint32_t size, Value with) {
    constexpr std::uint32_t run = 32;
    const std::uint32_t looped = size < 2 * run ? 0 : size - size % run;
    if (looped > 0) {
      const Value counter = variable(u32, b_.word(0));
      b_.do_while([&] {
        const Value first = b_.load(u32, counter);
        const auto past = [&](std::uint32_t i) {
          return arithmetic_.apply(Op::add, u32, {first, b_.word(i)});
        };
        for (std::uint32_t i = 0; i < run; ++i) b_.store(b_.element(array, past(i)), with);
        const Value next = past(run);
        b_.store(counter, next);
        return arithmetic_.apply(Op::lt, u32, {next, b_.word(looped)});
      });
    }
    for (std::uint32_t i = looped; i < size; ++i) b_.store(b_.element(array, b_.word(i)), with);
  }

  void assign(const ir::Stmt& stmt) {
    const ir::Symbol& target = *stmt.symbol;
    const Value stored = value(stmt.value());
    if (!target.is_array()) return b_.store(locals_.at(&target), stored);
    const Value pointer = element(target, stmt.indices()[0]);
    b_.store(pointer, arithmetic_.bitcast(resources_.held_type(target), target.type, stored));
  }

  void branch(const ir::Stmt& stmt) {
    Builder::Body otherwise;
    if (stmt.has_else()) otherwise = [&] { emit(stmt.blocks[1]); };
    b_.if_(value(stmt.exprs[0]), [&] { emit(stmt.blocks[0]); }, otherwise);
  }

  void check(const ir::Stmt& stmt) {
    const auto record = [&] {
      const Value status = resources_.status();
      if (stmt.hint == ir::Hint::loop_budget)
        return void(b_.atomic("AtomicExchange", status, b_.word(loop_cut_status)));
      const Value clear = b_.word(0);
      Value code = b_.word(plan_.fault_codes.at(&stmt));
      if (fault_offset_) code = b_.op("IAdd", u32, {code, resources_.uniform(*fault_offset_)});
      b_.compare_exchange(status, clear, code);
      if (own_faults_) b_.store(own_faults_, b_.constant(true));
    };
    if (ir::as_constant(stmt.exprs[0]) == Scalar(false)) return record();
    b_.if_(arithmetic_.apply(Op::logical_not, boolean, {value(stmt.exprs[0])}), record);
  }

  Value has_faulted() {
    const Value status = resources_.status();
    return arithmetic_.apply(Op::ne, u32, {b_.poll(status), b_.word(0)});
  }

  /// Emits one trip of a loop, and returns whether another follows: if `advance` says so, and it did not
  /// break.
  Value iterate(const ir::Block& body, const std::function<Value()>& advance) {
    const ir::Expr stop = ir::trailing_break(body);
    emit(std::span(body).first(body.size() - (stop ? 1 : 0)));
    const Value more = advance();
    if (!stop) return more;
    const Value go_on = arithmetic_.apply(Op::logical_not, boolean, {value(stop)});
    return arithmetic_.apply(Op::bit_and, boolean, {more, go_on});
  }

  void count(const ir::Stmt& stmt) {
    const DType type = stmt.symbol->type;
    const Value lo = value(stmt.exprs[0]);
    const Value hi = value(stmt.exprs[1]);
    const Value step = value(stmt.exprs[2]);
    const auto advance = [&](Value counter, Value i) {
      b_.locate(stmt.where);
      if (step_cannot_wrap(stmt.exprs[1], stmt.exprs[2])) {
        b_.store(counter, arithmetic_.apply(Op::add, type, {i, step}));
        return arithmetic_.apply(Op::lt, type, {b_.load(type, counter), hi});
      }
      // The distance to `hi` is exact as an unsigned number, where the next counter may have wrapped.
      const Value distance = arithmetic_.apply(Op::sub, type, {hi, i});
      const Value more = arithmetic_.apply(Op::lt, size_of(type) == 8 ? u64 : u32, {step, distance});
      b_.name(more, "more");
      b_.store(counter, arithmetic_.apply(Op::add, type, {i, step}));
      return more;
    };
    b_.if_(arithmetic_.apply(Op::lt, type, {lo, hi}), [&] {
      const Value counter = variable(type, lo);
      b_.name(counter, stmt.symbol->name);
      const auto trip = [&] {
        const Value i = locals_[stmt.symbol.get()] = b_.load(type, counter);
        return iterate(stmt.blocks[0], [&] { return advance(counter, i); });
      };
      b_.do_while(trip, stmt.hint == ir::Hint::rolled);
    });
  }

  Value value(const ir::Expr& expr) {
    if (expr->op == Op::constant) return b_.constant(*ir::as_constant(expr));
    if (expr->op == Op::ref) return read(*expr->symbol);
    if (expr->op == Op::load) return load(*expr->symbol, expr->args[0]);
    if (ir::is_atomic(expr->op)) return atomic(expr);
    if (ir::info(expr->op).form == ir::Form::id)
      return resources_.id(expr->op, static_cast<unsigned>(expr->bits));
    std::vector<Value> args;
    for (const ir::Expr& atom : expr->args) args.push_back(value(atom));
    return arithmetic_.apply(expr, args);
  }

  Value read(const ir::Symbol& symbol) {
    if (symbol.kind == SymbolKind::uniform) return resources_.uniform(symbol);
    const Value local = locals_.at(&symbol);
    return symbol.kind == SymbolKind::variable ? b_.load(symbol.type, local) : local;
  }

  Value element(const ir::Symbol& array, const ir::Expr& index) {
    const Value base = array.kind == SymbolKind::private_array ? locals_.at(&array) : resources_.array(array);
    return b_.element(base, value(index));
  }

  Value load(const ir::Symbol& array, const ir::Expr& index) {
    const DType held = resources_.held_type(array);
    return arithmetic_.bitcast(array.type, held, b_.load(held, element(array, index)));
  }

  Value atomic(const ir::Expr& expr) {
    const Value pointer = element(*expr->symbol, expr->args[0]);
    const Value operand = value(expr->args.back());
    if (expr->op == Op::atomic_compare_exchange)
      return b_.compare_exchange(pointer, value(expr->args[1]), operand);
    if (resources_.held_type(*expr->symbol) != expr->type)
      return add_by_exchange(expr->type, pointer, operand);
    return b_.atomic(atomic_instruction(expr->op, expr->type), pointer, operand);
  }

  /// Adds to the float whose bits are at `pointer`. The first guess is 0, since a plain load would race.
  Value add_by_exchange(DType type, Value pointer, Value addend) {
    const DType word = type == f64 ? u64 : u32;
    const Value guess =
        variable(word, type == f64 ? b_.op("UConvert", u64, {resources_.zero()}) : resources_.zero());
    b_.do_while([&] {
      const Value expected = b_.load(word, guess);
      const Value sum = arithmetic_.apply(Op::add, type, {arithmetic_.bitcast(type, word, expected), addend});
      const Value seen = b_.compare_exchange(pointer, expected, arithmetic_.bitcast(word, type, sum));
      b_.store(guess, seen);
      return arithmetic_.apply(Op::ne, word, {seen, expected});
    });
    return arithmetic_.bitcast(type, word, b_.load(word, guess));
  }

  Builder& b_;
  const ir::Plan& plan_;
  ir::SymbolRef fault_offset_;
  Resources resources_;
  Arithmetic arithmetic_;
  /// The value of each `let` and counter, and the address of each variable and private array.
  std::unordered_map<const ir::Symbol*, Value> locals_;
  Value own_faults_;
};

}  // namespace

KernelInterface emit_kernel(Builder& builder, const ir::Plan& plan, std::size_t index) {
  const ir::KernelPlan& kernel = plan.kernels[index];
  KernelInterface interface;
  builder.locate(plan.module().kernels[index].where);
  const int nesting = builder.entry_point(kernel.entry, kernel.workgroup, [&] {
    interface = KernelEmitter(builder, plan, index).run(plan.module().kernels[index]);
  });
  interface.nesting = nesting;
  return interface;
}

}  // namespace kiln::spirv
