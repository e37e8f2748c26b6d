#include "backends/spirv/kernel.h"

#include <span>
#include <unordered_map>

#include "backends/spirv/arithmetic.h"
#include "backends/spirv/resources.h"
#include "ir/core/tiles.h"
#include "ir/support/messages.h"
#include "passes/legalize/tiles/cooperative.h"
#include "passes/support/helpers.h"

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
        kernel_(plan.module().kernels[index]),
        fault_offset_(plan.kernels[index].fault_offset),
        resources_(builder, plan, index),
        arithmetic_(builder) {}

  KernelInterface run() {
    emit(kernel_.body);
    return resources_.interface();
  }

 private:
  void emit(std::span<const ir::Stmt> block) {
    for (; !block.empty(); block = block.subspan(block[0].lanes))
      block[0].lanes == 1 ? emit(block[0]) : vector_access(block.first(block[0].lanes));
  }

  void emit(const ir::Stmt& stmt) {
    b_.locate(stmt.where);
    switch (stmt.kind) {
      case StmtKind::let:
        bind(stmt.symbol, value(stmt.value()));
        if (const ir::Expr bits = passes::flipped_bits(stmt.value(), kernel_))
          flips_[stmt.symbol.get()] = static_cast<std::uint32_t>(bits->bits);
        break;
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
    if (!symbol->is_array()) return bind(symbol, variable(initial));
    const auto size = static_cast<std::uint32_t>(*symbol->constant_size());
    const Value array = b_.private_array(symbol->type, size);
    fill(array, size, initial);
    bind(symbol, array);
  }

  Value variable(Value initial) {
    const Value pointer = b_.variable_for(initial);
    b_.store(pointer, initial);
    return pointer;
  }

  /// Stores many elements a trip, so as to spend little of a driver's loop budget.
  void fill(Value array, std::uint32_t size, Value with) {
    constexpr std::uint32_t run = 32;
    const std::uint32_t looped = size < 2 * run ? 0 : size - size % run;
    if (looped > 0) {
      const Value counter = variable(b_.word(0));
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
    if (Builder::is_matrix(stored)) {
      const auto [pointer, stride] = resources_.corner(target, value(stmt.indices()[0]), ir::tile_unit);
      return b_.store_matrix(pointer, stored, stride);
    }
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
      const Value counter = variable(lo);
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
    if (expr->op == Op::workgroup_shuffle) return shuffle(expr);
    if (ir::is_matrix_instruction(expr->op)) return matrix(expr);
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
    if (array.kind == SymbolKind::private_array) return b_.element(locals_.at(&array), value(index));
    return resources_.element(array, value(index));
  }

  Value load(const ir::Symbol& array, const ir::Expr& index) {
    const DType held = resources_.held_type(array);
    return arithmetic_.bitcast(array.type, held, b_.load(held, element(array, index)));
  }

  void vector_access(std::span<const ir::Stmt> members) {
    const bool stores = members[0].kind == StmtKind::assign;
    const ir::Symbol& array = stores ? *members[0].symbol : *members[0].value()->symbol;
    const auto vectors = resources_.vectors(array, static_cast<unsigned>(members.size()));
    if (!vectors) {
      for (const ir::Stmt& member : members) emit(member);
      return;
    }
    const unsigned count = vectors->element.width * vectors->packed;
    for (; !members.empty(); members = members.subspan(count)) {
      b_.locate(members[0].where);
      const Value first = value(stores ? members[0].indices()[0] : members[0].value()->args[0]);
      const Value pointer = b_.element(vectors->array, b_.op("UDiv", u32, {first, b_.word(count)}));
      stores ? store_vector(members.first(count), *vectors, pointer)
             : load_vector(members.first(count), *vectors, pointer);
    }
  }

  void load_vector(std::span<const ir::Stmt> members, const Resources::Vectors& vectors, Value pointer) {
    const std::vector<Value> components = b_.load_all(vectors.element.type, pointer);
    const unsigned bits = 32 / vectors.packed;
    for (unsigned i = 0; i < members.size(); ++i) {
      Value held = components[i / vectors.packed];
      if (vectors.packed > 1)
        held = b_.op("BitFieldUExtract", u32, {held, b_.word(i % vectors.packed * bits), b_.word(bits)});
      bind(members[i].symbol, retyped(members[i].symbol->type, vectors.element.type, held));
    }
  }

  void store_vector(std::span<const ir::Stmt> members, const Resources::Vectors& vectors, Value pointer) {
    std::vector<Value> components;
    for (unsigned i = 0; i < members.size(); ++i) {
      const ir::Expr& stored = members[i].value();
      const Value held = retyped(vectors.element.type, stored->type, value(stored));
      if (const unsigned shift = i % vectors.packed * 32 / vectors.packed; shift == 0) {
        components.push_back(held);
      } else {
        const Value shifted = b_.op("ShiftLeftLogical", u32, {held, b_.word(shift)});
        components.back() = b_.op("BitwiseOr", u32, {components.back(), shifted});
      }
    }
    b_.store_all(pointer, components);
  }

  Value retyped(DType to, DType from, Value value) {
    return to == from ? value : arithmetic_.bitcast(to, from, value);
  }

  /// Its run is no longer than a subgroup.
  Value shuffle(const ir::Expr& expr) {
    const auto last = static_cast<std::uint32_t>(expr->bits - 1);
    const Value own = value(expr->args[0]);
    if (const auto flip = flips_.find(expr->args[1]->symbol.get()); flip != flips_.end())
      return b_.shuffle(own, b_.word(flip->second & last), true);
    const Value first = b_.op("BitwiseAnd", u32, {b_.built_in(BuiltIn::lane), b_.word(~last)});
    const Value within = b_.op("BitwiseAnd", u32, {value(expr->args[1]), b_.word(last)});
    return b_.shuffle(own, b_.op("BitwiseOr", u32, {first, within}), false);
  }

  Value matrix(const ir::Expr& expr) {
    using namespace passes::tiles;
    const passes::MatrixShape& shape = b_.profile().matrices.at(shape_of(expr));
    const Value first = value(expr->args[0]);
    if (expr->op == Op::matrix_load) {
      const auto [pointer, stride] = resources_.corner(*expr->symbol, first, stride_of(expr));
      return b_.load_matrix(shape, loads_left(expr), pointer, stride, ir::transposes(expr));
    }
    if (expr->args.size() == 1) return b_.fill_matrix(shape, first);
    const Value right = value(expr->args[1]);
    return b_.multiply_add(shape, first, right, value(expr->args[2]));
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
        variable(type == f64 ? b_.op("UConvert", u64, {resources_.zero()}) : resources_.zero());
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
  const ir::Kernel& kernel_;
  ir::SymbolRef fault_offset_;
  Resources resources_;
  Arithmetic arithmetic_;
  /// The value of each `let` and counter, and the address of each variable and private array.
  std::unordered_map<const ir::Symbol*, Value> locals_;
  std::unordered_map<const ir::Symbol*, std::uint32_t> flips_;
  Value own_faults_;
};

}  // namespace

KernelInterface emit_kernel(Builder& builder, const ir::Plan& plan, std::size_t index) {
  const ir::Kernel& kernel = plan.module().kernels[index];
  KernelInterface interface;
  builder.locate(kernel.where);
  // Full subgroups need whole ones along x.
  const std::array<std::uint32_t, 3> workgroup =
      uses_subgroups(kernel) ? std::array{kernel.invocations(), 1U, 1U} : kernel.workgroup;
  const int nesting = builder.entry_point(plan.kernels[index].entry, workgroup,
                                          [&] { interface = KernelEmitter(builder, plan, index).run(); });
  interface.nesting = nesting;
  return interface;
}

}  // namespace kiln::spirv
