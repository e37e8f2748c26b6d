#include "backends/ptx/entry.h"

#include <algorithm>
#include <array>
#include <unordered_map>

#include "ir/messages.h"

namespace kiln::ptx {

namespace {

using codegen::Odds;
using ir::Expr;
using ir::Op;
using ir::Stmt;
using ir::StmtKind;
using ir::Symbol;
using mlir::Value;

unsigned alignment_of(DType type) { return static_cast<unsigned>(size_of(type)); }

class EntryEmitter {
 public:
  EntryEmitter(NvvmBuilder& out, const ir::Plan& plan, std::size_t kernel_index, const Launch& launch)
      : out_(out),
        plan_(plan),
        kernel_(plan.module().kernels[kernel_index]),
        kernel_plan_(plan.kernels[kernel_index]),
        launch_(launch) {}

  void run() {
    out_.entry(kernel_plan_.entry, launch_.threads, parameters(), [&](const std::vector<Value>& arguments) {
      bind(arguments);
      if (launch_.has_dynamic_shared()) dynamic_shared_ = out_.dynamic_shared(shared_alignment);
      emit(kernel_.body);
    });
  }

 private:
  std::vector<NvvmBuilder::Parameter> parameters() {
    // `noalias` would let LLVM carry a value across a barrier at which another thread has changed it.
    const bool has_barrier = std::ranges::any_of(kernel_.body, ir::synchronizes);
    std::vector<NvvmBuilder::Parameter> result;
    for (const std::uint32_t binding : kernel_plan_.buffers) {
      const bool is_read = plan_.buffers[binding]->access == BufferAccess::read;
      result.push_back({out_.pointer(global_space), is_read || !has_barrier});
    }
    result.push_back({out_.pointer(global_space), true});
    for (const ir::UniformSlot& slot : kernel_plan_.uniforms) {
      result.push_back({out_.integer(size_of(slot.symbol->type) == 8 ? 64 : 32)});
    }
    result.insert(result.end(), num_groups_.size() + group_id_.size(), {out_.integer(32)});
    return result;
  }

  void bind(const std::vector<Value>& arguments) {
    auto next = arguments.begin();
    for (const std::uint32_t binding : kernel_plan_.buffers) values_[plan_.buffers[binding].get()] = *next++;
    status_ = *next++;
    for (const ir::UniformSlot& slot : kernel_plan_.uniforms) {
      const mlir::Type type = out_.type(slot.symbol->type);
      const bool is_narrow = size_of(slot.symbol->type) < 4;
      values_[slot.symbol.get()] = is_narrow ? out_.resize(*next++, type) : out_.bitcast(*next++, type);
    }
    for (Value& count : num_groups_) count = *next++;
    for (unsigned axis = 0; axis < 3; ++axis) group_id_[axis] = out_.add(*next++, out_.block_index(axis));
    local_index_ = out_.thread_index(launch_.threads);
  }

  // Statements.

  void emit(std::span<const Stmt> stmts) {
    for (const Stmt& stmt : stmts) emit(stmt);
  }

  void emit(const Stmt& stmt) {
    switch (stmt.kind) {
      case StmtKind::let: values_[stmt.symbol.get()] = evaluate(stmt.value()); break;
      case StmtKind::evaluate: evaluate(stmt.value()); break;
      case StmtKind::var: declare_private(*stmt.symbol, evaluate(stmt.value())); break;
      case StmtKind::shared: declare_shared(*stmt.symbol); break;
      case StmtKind::assign:
        store(*stmt.symbol, address(*stmt.symbol, stmt.indices()), evaluate(stmt.value()));
        break;
      case StmtKind::if_: branch(stmt); break;
      case StmtKind::for_: counted_loop(stmt); break;
      case StmtKind::while_: open_loop(stmt); break;
      case StmtKind::barrier: out_.barrier(); break;
      case StmtKind::assert_: check(stmt); break;
      case StmtKind::region: emit(stmt.blocks[0]); break;
      default: ir::bug("a statement that should have been lowered reached the PTX back end");
    }
  }

  void branch(const Stmt& stmt) {
    const auto otherwise = [&] {
      if (stmt.has_else()) emit(stmt.blocks[1]);
    };
    out_.if_(
        evaluate(stmt.exprs[0]), [&] { emit(stmt.blocks[0]); }, otherwise,
        stmt.hint == ir::Hint::likely ? Odds::likely : Odds::even);
  }

  void counted_loop(const Stmt& loop) {
    const Value lo = evaluate(loop.exprs[0]);
    const Value hi = evaluate(loop.exprs[1]);
    const Value step = evaluate(loop.exprs[2]);
    out_.for_(lo, hi, step, is_signed(loop.symbol->type), [&](Value counter) {
      values_[loop.symbol.get()] = counter;
      return trip(loop.blocks[0]);
    });
  }

  void open_loop(const Stmt& loop) {
    out_.repeat([&] {
      const Value stop = trip(loop.blocks[0]);
      return stop ? out_.bit_not(stop) : out_.constant(true);
    });
  }

  /// Returns whether to stop after it, or null if the body has no `break`.
  Value trip(const ir::Block& body) {
    const Expr stop = ir::trailing_break(body);
    emit(std::span(body).first(body.size() - (stop ? 1 : 0)));
    return stop ? evaluate(stop) : Value();
  }

  void check(const Stmt& stmt) {
    const auto record = [&] {
      const std::vector<Value> operands = {out_.constant(0U), out_.constant(plan_.fault_codes.at(&stmt))};
      out_.atomic(Op::atomic_compare_exchange, u32, status_, operands, "device");
    };
    out_.if_(evaluate(stmt.exprs[0]), {}, record, Odds::likely);
  }

  // Memory.

  void declare_private(const Symbol& symbol, Value initial) {
    const auto count = static_cast<std::uint32_t>(*symbol.constant_size());
    values_[&symbol] = out_.stack(out_.memory_type(symbol.type), count, alignment_of(symbol.type));
    if (count > 0) out_.times(count, [&](Value index) { store(symbol, element(symbol, index), initial); });
  }

  void declare_shared(const Symbol& array) {
    const auto offset = static_cast<std::int64_t>(launch_.shared_offsets.at(&array));
    const std::uint64_t bytes = std::max<std::uint64_t>(*array.constant_size() * size_of(array.type), 1);
    values_[&array] = dynamic_shared_ ? out_.offset(dynamic_shared_, out_.integer(8), offset)
                                      : out_.static_shared(bytes, shared_alignment);
  }

  Value element(const Symbol& array, Value index) {
    return out_.offset(values_.at(&array.root()), out_.memory_type(array.type),
                       out_.resize(index, out_.integer(64)));
  }

  /// Of a variable, which has no index, or of an element.
  Value address(const Symbol& symbol, std::span<const Expr> indices) {
    return indices.empty() ? values_.at(&symbol) : element(symbol, evaluate(indices[0]));
  }

  Value load(const Symbol& symbol, Value at) {
    return out_.from_memory(out_.load(out_.memory_type(symbol.type), at, alignment_of(symbol.type)),
                            symbol.type);
  }

  void store(const Symbol& symbol, Value at, Value value) {
    out_.store(out_.to_memory(value, symbol.type), at, alignment_of(symbol.type));
  }

  // Expressions, which are one operation deep.

  Value evaluate(const Expr& expr) {
    if (expr->op == Op::constant) return out_.constant(*as_constant(expr));
    if (info(expr->op).form == ir::Form::id) return id(expr->op, expr->bits);
    if (is_atom(expr)) return values_.at(expr->symbol.get());
    if (expr->op == Op::ref || expr->op == Op::load)
      return load(*expr->symbol, address(*expr->symbol, expr->args));
    if (is_atomic(expr->op)) return atomic(expr);
    return out_.compute(expr->op, expr->type, expr->args.back()->type, evaluate(expr->args));
  }

  std::vector<Value> evaluate(std::span<const Expr> atoms) {
    std::vector<Value> result;
    result.reserve(atoms.size());
    for (const Expr& atom : atoms) result.push_back(evaluate(atom));
    return result;
  }

  Value atomic(const Expr& expr) {
    const Value at = address(*expr->symbol, indices_of(expr));
    const char* scope = expr->symbol->kind == ir::SymbolKind::shared_array ? "block" : "device";
    return out_.atomic(expr->op, expr->type, at, evaluate(std::span(expr->args).subspan(1)), scope);
  }

  Value id(Op op, std::size_t axis) {
    switch (op) {
      case Op::local_index: return local_index_;
      case Op::local_id: return local_id(axis);
      case Op::group_id: return group_id_[axis];
      case Op::num_groups: return num_groups_[axis];
      case Op::global_id: {
        const Value first = out_.mul(group_id_[axis], kernel_.workgroup[axis]);
        return out_.add(first, local_id(axis));
      }
      default: ir::bug("`group_size` reached the PTX back end");
    }
  }

  Value local_id(std::size_t axis) {
    std::uint32_t stride = 1;
    for (std::size_t inner = 0; inner < axis; ++inner) stride *= kernel_.workgroup[inner];
    const Value position = out_.udiv(local_index_, out_.constant(stride));
    return out_.urem(position, out_.constant(kernel_.workgroup[axis]));
  }

  NvvmBuilder& out_;
  const ir::Plan& plan_;
  const ir::Kernel& kernel_;
  const ir::KernelPlan& kernel_plan_;
  const Launch& launch_;

  /// The value of each immutable name, and the address of each variable and array.
  std::unordered_map<const Symbol*, Value> values_;
  Value status_;
  Value dynamic_shared_;
  Value local_index_;
  std::array<Value, 3> num_groups_;
  std::array<Value, 3> group_id_;
};

}  // namespace

void emit_entry(NvvmBuilder& out, const ir::Plan& plan, std::size_t kernel_index, const Launch& launch) {
  EntryEmitter(out, plan, kernel_index, launch).run();
}

}  // namespace kiln::ptx
