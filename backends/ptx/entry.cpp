#include "backends/ptx/entry.h"

#include <algorithm>
#include <array>
#include <map>
#include <tuple>
#include <unordered_map>
#include <unordered_set>

#include "backends/ptx/idioms.h"
#include "backends/ptx/warpgroups.h"
#include "ir/core/tiles.h"
#include "ir/support/messages.h"
#include "passes/analysis/congruences.h"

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
    out_.locate(kernel_.where);
    out_.entry(kernel_plan_.entry, launch_.threads, parameters(), [&](const std::vector<Value>& arguments) {
      bind(arguments);
      if (launch_.has_dynamic_shared()) dynamic_shared_ = out_.dynamic_shared(swizzled_alignment);
      ir::walk(kernel_.body, [&](const Stmt& stmt) { note_uses(stmt); });
      emit(kernel_.body);
      if (!streamed_.empty()) out_.wait_for_copies();
    });
  }

 private:
  void note_uses(const Stmt& stmt) {
    if (stmt.kind == StmtKind::shared) declare_shared(*stmt.symbol);
    if (stmt.kind == StmtKind::shared && stmt.hint == ir::Hint::streamed) streamed_.insert(stmt.symbol.get());
    if (stmt.kind == StmtKind::assign) written_.insert(&stmt.symbol->root());
    if (stmt.kind == StmtKind::let) definitions_.emplace(stmt.symbol.get(), stmt.value());
    if (stmt.kind == StmtKind::let && !streamed_.empty()) sums_.define(*stmt.symbol, stmt.value());
    if (!stmt.exprs.empty() && is_atomic(stmt.value()->op)) written_.insert(&stmt.value()->symbol->root());
    if (is_warpgroup_step(stmt)) running_sums_.insert(stmt.value()->symbol.get());
    if (!stmt.exprs.empty() && is_matrix_instruction(stmt.value()->op)) multiplies_ = true;
    const auto note_floats = [&](const ir::SymbolRef& symbol) {
      if (symbol && is_float(symbol->type)) holds_floats_.insert(&symbol->root());
    };
    note_floats(stmt.symbol);
    if (!stmt.exprs.empty()) note_floats(stmt.value()->symbol);
  }

  std::vector<NvvmBuilder::Parameter> parameters() {
    // `noalias` would let LLVM carry a value across a barrier at which another thread has changed it.
    const bool has_barrier = std::ranges::any_of(kernel_.body, ir::synchronizes);
    std::vector<NvvmBuilder::Parameter> result;
    for (const std::uint32_t binding : kernel_plan_.buffers) {
      const bool is_read = plan_.buffers[binding]->access == BufferAccess::read;
      result.push_back({out_.pointer(global_space), is_read || !has_barrier});
    }
    result.push_back({out_.pointer(global_space), !has_barrier});
    for (const ir::UniformSlot& slot : kernel_plan_.uniforms) {
      result.push_back({out_.integer(size_of(slot.symbol->type) == 8 ? 64 : 32)});
    }
    result.insert(result.end(), num_groups_.size() + group_id_.size(), {out_.integer(32)});
    return result;
  }

  void bind(const std::vector<Value>& arguments) {
    auto next = arguments.begin();
    const auto take = [&](const std::string& name) {
      out_.name(*next, name);
      return *next++;
    };
    for (const std::uint32_t binding : kernel_plan_.buffers)
      values_[plan_.buffers[binding].get()] = take(plan_.buffers[binding]->name);
    status_ = take("status");
    for (const ir::UniformSlot& slot : kernel_plan_.uniforms) {
      const mlir::Type type = out_.type(slot.symbol->type);
      const bool is_narrow = size_of(slot.symbol->type) < 4;
      const Value bits = take(slot.symbol->name);
      values_[slot.symbol.get()] = is_narrow ? out_.resize(bits, type) : out_.bitcast(bits, type);
    }
    for (Value& count : num_groups_) count = take("num_groups");
    for (unsigned axis = 0; axis < 3; ++axis)
      group_id_[axis] = out_.add(take("first_group"), out_.block_index(axis));
    local_index_ = out_.thread_index(launch_.threads);
  }

  // Statements.

  void emit(std::span<const Stmt> stmts) {
    std::optional<RunningProduct> running;
    for (std::size_t taken = 0; !stmts.empty(); stmts = stmts.subspan(taken)) {
      if (running && running->meets(stmts[0])) {
        running->wait();
        running.reset();
      }
      out_.locate(stmts[0].where);
      taken = stmts[0].lanes;
      if (is_warpgroup_step(stmts[0])) {
        running.emplace(out_, stmts, values_.at(stmts[0].value()->symbol.get()),
                        [&](const Expr& atom) { return evaluate(atom); });
        taken = running->steps();
      } else if (stmts[0].kind == StmtKind::let && is_matrix_instruction(stmts[0].value()->op)) {
        while (taken < stmts.size() && are_parts_of_one(stmts[0], stmts[taken])) ++taken;
        matrix_instruction(stmts.first(taken));
      } else if (const std::optional<Copy> copy = copy_at(stmts); copy && is_async(*copy)) {
        // LLVM removes the load, unless something else uses it.
        vector_access(copy->loads);
        copy_async(*copy);
        taken *= 2;
      } else {
        taken == 1 ? emit(stmts[0]) : vector_access(stmts.first(taken));
      }
    }
    if (running) running->wait();
  }

  void matrix_instruction(std::span<const Stmt> parts) {
    const Expr& first = parts[0].value();
    if (first->op == Op::matrix_address) {
      for (const Stmt& part : parts)
        define(*part.symbol, out_.shared_address(address(*first->symbol, first->args)));
      return;
    }
    const std::vector<Value> results =
        first->op == Op::matrix_load
            ? out_.matrix_load(address(*first->symbol, first->args), transposes(first))
            : out_.matrix_step(evaluate(first->args), left_type(first), right_type(first));
    for (const Stmt& part : parts) define(*part.symbol, results[part_of(part.value())]);
  }

  void define(const Symbol& symbol, Value value) {
    values_[&symbol] = value;
    out_.name(value, symbol.name);
  }

  void emit(const Stmt& stmt) {
    switch (stmt.kind) {
      case StmtKind::let: define(*stmt.symbol, kept_as_bits(stmt.value(), evaluate(stmt.value()))); break;
      case StmtKind::evaluate: evaluate(stmt.value()); break;
      case StmtKind::var: declare(stmt); break;
      case StmtKind::shared: break;
      case StmtKind::assign: assign(stmt); break;
      case StmtKind::if_: branch(stmt); break;
      case StmtKind::for_: counted_loop(stmt); break;
      case StmtKind::while_: open_loop(stmt); break;
      case StmtKind::barrier:
        if (!streamed_.empty()) out_.wait_for_copies();
        if (launch_.uses_warpgroups) out_.fence_for_warpgroups();
        out_.barrier();
        break;
      case StmtKind::assert_: check(stmt); break;
      case StmtKind::region: emit(stmt.blocks[0]); break;
      default: ir::bug("a statement that should have been lowered reached the PTX back end");
    }
  }

  void declare(const Stmt& var) {
    declare_private(*var.symbol,
                    var.hint == ir::Hint::status
                        ? out_.compare(codegen::Compare::ne, out_.poll(status_), out_.constant(0U))
                        : evaluate(var.value()));
    if (var.hint == ir::Hint::own_faults) own_faults_ = var.symbol.get();
  }

  /// LLVM turns logic on the bits of a float into `neg`, `abs` and `copysign`. The ISA does not say which NaN
  /// the first two give, so LLVM must not see where such bits come from.
  Value kept_as_bits(const Expr& source, Value value) {
    if (!is_integer(source->type) || size_of(source->type) < 4) return value;
    const bool was_float = source->op == Op::load
                               ? holds_floats_.contains(&source->symbol->root())
                               : source->op == Op::bitcast && is_float(source->args[0]->type);
    return was_float ? out_.opaque(value) : value;
  }

  void assign(const Stmt& stmt) {
    store(*stmt.symbol, address(*stmt.symbol, stmt.indices()), evaluate(stmt.value()));
  }

  void branch(const Stmt& stmt) {
    if (const std::optional<Copy> copy = zero_filled_copy(stmt); copy && is_async(*copy)) {
      emit(std::span(stmt.blocks[0].data(), copy->loads.data()));
      return copy_async(*copy, evaluate(stmt.exprs[0]));
    }
    const auto otherwise = [&] {
      if (stmt.has_else()) emit(stmt.blocks[1]);
    };
    out_.if_(
        stmt.hint == ir::Hint::aligned ? is_aligned(stmt) : evaluate(stmt.exprs[0]),
        [&] { emit(stmt.blocks[0]); }, otherwise, stmt.hint == ir::Hint::likely ? Odds::likely : Odds::even);
  }

  void counted_loop(const Stmt& loop) {
    const Value lo = evaluate(loop.exprs[0]);
    const Value hi = evaluate(loop.exprs[1]);
    const Value step = evaluate(loop.exprs[2]);
    out_.for_(lo, hi, step, is_signed(loop.symbol->type), [&](Value counter) {
      define(*loop.symbol, counter);
      const Value stop = trip(loop.blocks[0]);
      out_.locate(loop.where);
      return stop;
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
      Value code = out_.constant(plan_.fault_codes.at(&stmt));
      if (kernel_plan_.fault_offset) code = out_.add(code, values_.at(kernel_plan_.fault_offset.get()));
      const std::vector<Value> operands = {out_.constant(0U), code};
      out_.atomic(Op::atomic_compare_exchange, u32, status_, operands, "device");
      if (own_faults_ != nullptr) store(*own_faults_, values_.at(own_faults_), out_.constant(true));
    };
    out_.if_(evaluate(stmt.exprs[0]), {}, record, Odds::likely);
  }

  // Memory.

  void declare_private(const Symbol& symbol, Value initial) {
    const auto count = static_cast<std::uint32_t>(*symbol.constant_size());
    define(symbol, out_.stack(out_.memory_type(symbol.type), count, alignment_of(symbol.type)));
    const auto set = [&](Value index) { store(symbol, element(symbol, index), initial); };
    if (running_sums_.contains(&symbol)) {  // A loop would keep them out of registers.
      for (std::uint32_t i = 0; i < count; ++i) set(out_.constant(i));
    } else if (count > 0) {
      out_.times(count, set);
    }
  }

  void declare_shared(const Symbol& array) {
    const auto offset = static_cast<std::int64_t>(launch_.shared_offsets.at(&array));
    const std::uint64_t bytes = std::max<std::uint64_t>(shared_bytes_of(array), shared_alignment);
    values_[&array] = dynamic_shared_ ? out_.offset(dynamic_shared_, out_.integer(8), offset)
                                      : out_.static_shared(array.name, bytes, shared_alignment);
  }

  Value element(const Symbol& array, Value index) {
    return out_.offset(values_.at(&array.root()), out_.memory_type(array.type),
                       out_.resize(index, out_.integer(64)));
  }

  /// Of a variable, which has no index, or of an element.
  Value address(const Symbol& symbol, std::span<const Expr> indices) {
    if (indices.empty()) return values_.at(&symbol);
    if (!streamed_.contains(&symbol)) return element(symbol, evaluate(indices[0]));
    // A constant offset is free, but LLVM cannot take one out of an index that might wrap. These are in
    // bounds.
    const passes::Congruences::Sum index = sums_.of(indices[0]);
    auto& [base, offset] = bases_[{out_.block(), &symbol, index.terms}];
    if (base)
      return out_.offset(base, out_.memory_type(symbol.type),
                         static_cast<std::int32_t>(index.constant - offset));
    offset = index.constant;
    return base = element(symbol, evaluate(indices[0]));
  }

  /// Of one element, or of a vector of them.
  Value load_bits(const Symbol& symbol, Value at, unsigned lanes) {
    const mlir::Type type = out_.vector(out_.memory_type(symbol.type), lanes);
    const unsigned alignment = alignment_of(symbol.type) * std::max(lanes, 1U);
    return out_.load_whole(type, at, alignment, is_unchanging(symbol));
  }

  bool is_unchanging(const Symbol& symbol) const {
    return symbol.root().kind == ir::SymbolKind::buffer && !written_.contains(&symbol.root());
  }

  Value load(const Symbol& symbol, Value at) {
    return out_.from_memory(load_bits(symbol, at, 0), symbol.type);
  }

  void store(const Symbol& symbol, Value at, Value value) {
    out_.store(out_.to_memory(value, symbol.type), at, alignment_of(symbol.type));
  }

  static const Symbol& array_of(const Stmt& access) {
    return access.kind == StmtKind::assign ? *access.symbol : *access.value()->symbol;
  }

  Value is_aligned(const Stmt& branch) {
    std::map<std::uint32_t, unsigned> bytes;  // By binding.
    ir::walk(branch.blocks[0], [&](const Stmt& stmt) {
      if (stmt.lanes == 1 || array_of(stmt).root().kind != ir::SymbolKind::buffer) return;
      unsigned& widest = bytes[plan_.binding_of(array_of(stmt))];
      widest = std::max(widest, stmt.lanes * alignment_of(array_of(stmt).type));
    });
    Value all = evaluate(branch.exprs[0]);
    for (const auto& [binding, widest] : bytes)
      all = out_.bit_and(all, out_.is_aligned(values_.at(plan_.buffers[binding].get()), widest));
    return all;
  }

  /// Whether it need not be done before the next barrier.
  bool is_async(const Copy& copy) const {
    return streamed_.contains(copy.stores[0].symbol.get()) && is_unchanging(array_of(copy.loads[0]));
  }

  /// Where `condition` is false, it stores zeros and reads nothing.
  void copy_async(const Copy& copy, Value condition = {}) {
    const Symbol& array = *copy.stores[0].symbol;
    const Expr& source = copy.loads[0].value();
    out_.locate(copy.stores[0].where);
    out_.copy_async(address(array, copy.stores[0].indices()), address(*source->symbol, source->args),
                    alignment_of(array.type) * copy.stores[0].lanes, condition);
  }

  void vector_access(std::span<const Stmt> members) {
    const Symbol& array = array_of(members[0]);
    const auto lanes = static_cast<unsigned>(members.size());
    if (members[0].kind == StmtKind::assign) {
      Value all = out_.zero(out_.vector(out_.memory_type(array.type), lanes));
      for (unsigned lane = 0; lane < lanes; ++lane)
        all = out_.insert(all, out_.to_memory(evaluate(members[lane].value()), array.type),
                          out_.constant(lane));
      return out_.store(all, address(array, members[0].indices()), alignment_of(array.type) * lanes);
    }
    const Value all = load_bits(array, address(array, members[0].value()->args), lanes);
    for (unsigned lane = 0; lane < lanes; ++lane) {
      const Value value = out_.from_memory(out_.extract(all, out_.constant(lane)), array.type);
      values_[members[lane].symbol.get()] = kept_as_bits(members[lane].value(), value);
    }
  }

  // Expressions, which are one operation deep.

  Value evaluate(const Expr& expr) {
    if (expr->op == Op::constant) return out_.constant(*as_constant(expr));
    if (info(expr->op).form == ir::Form::id) {
      const Value value = id(expr->op, expr->bits);
      out_.name(value, expr->op, static_cast<unsigned>(expr->bits));
      return value;
    }
    if (is_atom(expr)) return values_.at(expr->symbol.get());
    if (expr->op == Op::ref || expr->op == Op::load)
      return load(*expr->symbol, address(*expr->symbol, expr->args));
    if (is_atomic(expr->op)) return atomic(expr);
    if (expr->op == Op::workgroup_shuffle) return exchange(expr);
    if (expr->op == Op::exp2) return out_.approximate_exp2(evaluate(expr->args[0]));
    if (expr->op == Op::cast && expr->type == bf16) return out_.round_to_bf16(evaluate(expr->args[0]));
    for (const DType half : {f16, bf16}) {
      if (const auto pair = rounded_pair(expr, half, definitions_); pair && multiplies_)
        return out_.round_pair(half, evaluate(*pair));
    }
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

  Value exchange(const Expr& shuffle) {
    constexpr std::uint32_t warp = 32;
    const std::uint32_t rest = launch_.threads % warp;
    const Value is_in_full_warp =
        out_.compare(codegen::Compare::ult, local_index_, out_.constant(launch_.threads - rest));
    const Value members = out_.select(is_in_full_warp, out_.constant(~0U), out_.constant((1U << rest) - 1));
    const auto run = static_cast<unsigned>(shuffle->bits);
    const Expr flipped = flipped_bits(shuffle->args[1], definitions_, kernel_);
    const bool flips = flipped && flipped->bits < run;
    return out_.exchange(evaluate(shuffle->args[0]), evaluate(flips ? flipped : shuffle->args[1]), run, flips,
                         members);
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
  Definitions definitions_;
  std::unordered_set<const Symbol*> written_;
  std::unordered_set<const Symbol*> holds_floats_;  ///< Under some view.
  std::unordered_set<const Symbol*> streamed_;
  std::unordered_set<const Symbol*> running_sums_;  ///< Of warpgroups' products.
  passes::Congruences sums_{passes::Multiples()};
  /// An address in a streamed array, and the constant part of its index.
  std::map<std::tuple<const mlir::Block*, const Symbol*, passes::Congruences::Coefficients>,
           std::pair<Value, std::uint64_t>>
      bases_;
  bool multiplies_ = false;  ///< On matrix units, so the card is sm_80 or later.
  const Symbol* own_faults_ = nullptr;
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
