#include "tests/reference/naive_checker.h"

#include <algorithm>
#include <cstring>
#include <map>
#include <tuple>
#include <unordered_map>

#include <fmt/core.h>

#include "ir/runtime/staging.h"
#include "tests/reference/naive_arithmetic.h"
#include "tests/reference/naive_log.h"

namespace kiln::test {

namespace {

using ir::Expr;
using ir::Stmt;
using ir::StmtKind;
using ir::Symbol;
using ir::SymbolKind;

struct Memory {
  Tensor tensor;
  std::vector<bool> written;
  std::map<std::uint64_t, std::vector<Entry>> log = {};  // By element, for one kernel.
};

struct Frame {
  const ir::Block* block;
  std::size_t next = 0;
  const Stmt* loop = nullptr;
  std::uint64_t trips = 0;
  Scalar end = {}, step = {};
};

struct Invocation {
  std::uint32_t index;
  std::vector<Frame> stack;
  std::unordered_map<const Symbol*, Scalar> values = {};
  std::unordered_map<const Symbol*, Memory> arrays = {};
  std::uint64_t steps = 0;
  // How far it is into the present statement, in case a workgroup operation makes it wait.
  std::size_t arm = 0;
  std::map<const ir::Node*, Scalar> results = {};
  const Stmt* barrier = nullptr;
  const ir::Node* collective = nullptr;

  bool waits() const { return barrier != nullptr || collective != nullptr; }
  auto position() const {
    std::vector<std::uint64_t> trips(stack.size());
    std::ranges::transform(stack, trips.begin(), &Frame::trips);
    return std::tuple(barrier, collective, trips);
  }
};

Memory memory_for(DType type, const Shape& shape, std::optional<Scalar> fill) {
  Memory memory{Tensor(type, shape), {}};
  memory.written.assign(memory.tensor.size(), fill.has_value());
  for (std::size_t i = 0; fill && i < memory.written.size(); ++i) memory.tensor.set(i, *fill);
  return memory;
}

Shape constant_shape(const Symbol& array) {
  Shape shape;
  for (const Expr& dim : array.dims) shape.push_back(ir::as_constant(dim)->to_int());
  return shape;
}

class Checker {
 public:
  Checker(const ir::Module& module, const Arguments& arguments, std::uint64_t max_steps)
      : module_(module), binding_(ir::bind_inputs(module, arguments)), max_steps_(max_steps) {}

  NaiveVerdict run() {
    for (const ir::Decl& decl : module_.decls) {
      if (decl.kind != ir::DeclKind::buffer) continue;
      const std::optional<Tensor>& given = binding_.tensors.at(buffers_.size());
      const Shape& shape = binding_.sizes.arrays.at(decl.symbol.get()).dims;
      buffers_.emplace(decl.symbol.get(),
                       given ? Memory{given->to_host(), std::vector(given->size(), true)}
                             : memory_for(decl.symbol->type, shape,
                                          decl.value ? ir::as_constant(decl.value) : std::nullopt));
    }
    for (std::size_t i = 0; i < module_.kernels.size(); ++i) run_kernel(i);
    std::size_t number = 0;
    for (const ir::SymbolRef& buffer : module_.buffers()) {
      const Memory& memory = buffers_.at(buffer.get());
      if (buffer->access == BufferAccess::write || buffer->access == BufferAccess::read_write) {
        verdict_.outputs.set(buffer->name, ir::result_on_host(binding_, number, memory.tensor));
        if (std::ranges::count(memory.written, false) != 0) {
          verdict_.findings.insert(
              {ErrorCode::unwritten_output, buffer->where.line, buffer->where.column, ""});
        }
      }
      ++number;
    }
    return verdict_;
  }

 private:
  void report(ErrorCode code, ir::Span where, const Triple& group, std::uint32_t invocation) {
    verdict_.findings.insert({code, where.line, where.column,
                              fmt::format("in kernel {}, workgroup ({}, {}, {}), invocation {}",
                                          kernel_->name, group[0], group[1], group[2], invocation)});
  }
  void report(ErrorCode code, ir::Span where) { report(code, where, group_, self_->index); }

  void read_log(Memory& memory) {
    for (const auto& [element, entries] : std::exchange(memory.log, {})) {
      const Reading reading = read_entries(entries);
      verdict_.order_shows |= reading.order_shows;
      for (std::size_t i = 0; i < entries.size(); ++i) {
        const Entry& a = entries[i];
        if (!reading.races[i] && !reading.might_read_nothing[i]) continue;
        report(reading.races[i] ? ErrorCode::data_race : ErrorCode::uninitialized_read, a.where, a.group,
               a.invocation);
      }
    }
  }

  void run_kernel(std::size_t number) {
    kernel_ = &module_.kernels[number];
    groups_ = binding_.sizes.groups[number];
    for (std::uint32_t i = groups_[0] * groups_[1] * groups_[2]; i-- > 0;) {
      group_ = {i % groups_[0], i / groups_[0] % groups_[1], i / groups_[0] / groups_[1]};
      run_group();
      for (auto& [symbol, memory] : shared_) read_log(memory);
      shared_.clear();
    }
    for (auto& [symbol, memory] : buffers_) read_log(memory);
  }

  void run_group() {
    std::vector<Invocation> all;
    all.reserve(kernel_->invocations());
    for (std::uint32_t i = 0; i < kernel_->invocations(); ++i) all.push_back({i, {{&kernel_->body}}});
    for (barriers_ = 0;;) {
      for (std::size_t i = all.size(); i-- > 0;) {
        self_ = &all[i];
        while (!self_->stack.empty() && !self_->waits()) step();
      }
      if (std::ranges::none_of(all, &Invocation::waits)) return;
      if (std::ranges::any_of(all,
                              [&](const Invocation& one) { return one.position() != all[0].position(); })) {
        for (const Invocation& one : all) {
          if (!one.waits()) continue;
          const ir::Span where = one.barrier != nullptr ? one.barrier->where : one.collective->where;
          report(ErrorCode::barrier_divergence, where, group_, one.index);
        }
        return;
      }
      if (all[0].barrier != nullptr) ++barriers_;
      if (all[0].collective != nullptr) finish_collective(*all[0].collective, all);
      for (Invocation& one : all) std::tie(one.barrier, one.collective) = std::tuple(nullptr, nullptr);
    }
  }

  void finish_collective(const ir::Node& node, std::vector<Invocation>& all) {
    const std::size_t run = node.bits != 0 ? node.bits : all.size();
    for (std::size_t first = 0; first < all.size(); first += run) {
      std::vector<Scalar> values;
      std::vector<Scalar> sources;
      for (std::size_t i = 0; i < run; ++i) {
        self_ = &all[first + i];
        values.push_back(value(node.args[0]));
        if (node.args.size() > 1) sources.push_back(value(node.args[1]));
      }
      values = cooperate(node.op, values, sources);
      for (std::size_t i = 0; i < run; ++i) all[first + i].results[&node] = values[i];
    }
  }

  void step() {
    Frame& top = self_->stack.back();
    if (top.next == top.block->size()) return top.loop != nullptr ? start_trip(top) : self_->stack.pop_back();
    const Stmt& stmt = (*top.block)[top.next];
    if (stmt.kind == StmtKind::if_) {
      for (std::size_t& arm = self_->arm; arm < stmt.exprs.size(); ++arm) {
        if (!prepare(stmt.exprs[arm], stmt)) return;
        if (value(stmt.exprs[arm]).bits() != 0) break;
      }
    } else if (!std::ranges::all_of(stmt.exprs, [&](const Expr& expr) { return prepare(expr, stmt); })) {
      return;
    }
    ++top.next;
    execute(stmt);
    self_->results.clear();
    self_->arm = 0;
  }

  void start_trip(Frame& frame) {
    const Stmt& loop = *frame.loop;
    bool goes_on = true;
    if (loop.kind == StmtKind::while_) {
      goes_on = value(loop.exprs[0]).bits() != 0;
    } else {
      Scalar& counter = self_->values.at(loop.symbol.get());
      const Scalar next = frame.trips == 0 ? counter : combine(Op::add, counter, frame.step);
      goes_on = combine(Op::ge, next, counter).bits() != 0 && combine(Op::lt, next, frame.end).bits() != 0;
      counter = next;
    }
    if (!goes_on) return self_->stack.pop_back();
    frame.next = 0;
    ++frame.trips;
    if (++self_->steps <= max_steps_) return;
    report(ErrorCode::step_limit, loop.where);
    self_->stack.clear();
  }

  void execute(const Stmt& stmt) {
    std::vector<Frame>& stack = self_->stack;
    const Symbol* symbol = stmt.symbol.get();
    switch (stmt.kind) {
      case StmtKind::let:
      case StmtKind::var:
        if (symbol->is_array()) {
          self_->arrays.insert_or_assign(
              symbol, memory_for(symbol->type, constant_shape(*symbol), value(stmt.value())));
        } else {
          self_->values[symbol] = value(stmt.value());
        }
        break;
      case StmtKind::shared:
        if (!shared_.contains(symbol))
          shared_.emplace(symbol, memory_for(symbol->type, constant_shape(*symbol), {}));
        break;
      case StmtKind::assign: assign(stmt); break;
      case StmtKind::if_:
        if (self_->arm < stmt.blocks.size()) stack.push_back({&stmt.blocks[self_->arm]});
        break;
      case StmtKind::region: stack.push_back({&stmt.blocks.front()}); break;
      case StmtKind::while_: stack.push_back({&stmt.blocks.front(), stmt.blocks[0].size(), &stmt}); break;
      case StmtKind::for_: {
        const std::vector<Scalar> range = values(stmt.exprs);
        if (combine(Op::le, range[2], Scalar::from_bits(symbol->type, 0)).bits() != 0) {
          return report(ErrorCode::assertion, stmt.where);
        }
        self_->values[symbol] = range[0];
        stack.push_back({&stmt.blocks.front(), stmt.blocks[0].size(), &stmt, 0, range[1], range[2]});
        break;
      }
      case StmtKind::break_:
      case StmtKind::continue_:
        while (stack.back().loop == nullptr) stack.pop_back();
        stack.back().next = stack.back().block->size();
        if (stmt.kind == StmtKind::break_) stack.pop_back();
        break;
      case StmtKind::return_: stack.clear(); break;
      case StmtKind::barrier: self_->barrier = &stmt; break;
      case StmtKind::assert_:
        if (value(stmt.exprs[0]).bits() == 0) report(stmt.fault, stmt.where);
        break;
      case StmtKind::print:
      case StmtKind::evaluate: values(stmt.exprs); break;
    }
  }

  void assign(const Stmt& stmt) {
    const Symbol& target = *stmt.symbol;
    const std::vector<Scalar> indices = values(stmt.indices());
    Scalar stored = value(stmt.value());
    if (stmt.compound) {
      const Scalar old =
          target.is_array() ? access(Op::load, target, indices, stmt.where) : self_->values.at(&target);
      stored = combine(*stmt.compound, old, stored);
    }
    if (target.is_array()) {
      access(Op::ref, target, indices, stmt.where, {stored});
    } else {
      self_->values[&target] = stored;
    }
  }

  /// Runs the atomics and workgroup operations under `expr`. False if the invocation must wait for one.
  bool prepare(const Expr& expr, const Stmt& stmt) {
    if (self_->results.contains(expr.get())) return true;
    if (!std::ranges::all_of(expr->args, [&](const Expr& arg) { return prepare(arg, stmt); })) return false;
    if (ir::is_collective(expr->op)) {
      self_->collective = expr.get();
      return false;
    }
    if (!ir::is_atomic(expr->op)) return true;
    const std::vector<Scalar> indices = values(ir::indices_of(expr));
    const bool is_discarded = stmt.kind == StmtKind::evaluate && stmt.value().get() == expr.get();
    self_->results[expr.get()] = access(expr->op, *expr->symbol, indices, expr->where,
                                        values(std::span(expr->args).subspan(indices.size())), is_discarded);
    return true;
  }

  std::vector<Scalar> values(std::span<const Expr> exprs) {
    std::vector<Scalar> results(exprs.size());
    std::ranges::transform(exprs, results.begin(), [&](const Expr& expr) { return value(expr); });
    return results;
  }

  Scalar value(const Expr& expr) {
    const Triple& size = kernel_->workgroup;
    const auto local = [&] {
      const std::uint32_t i = self_->index;
      return Triple{i % size[0], i / size[0] % size[1], i / size[0] / size[1]}.at(expr->bits);
    };
    switch (expr->op) {
      case Op::constant: return Scalar::from_bits(expr->type, expr->bits);
      case Op::ref:
        return (expr->symbol->kind == SymbolKind::uniform ? binding_.sizes.uniforms : self_->values)
            .at(expr->symbol.get());
      case Op::load: return access(Op::load, *expr->symbol, values(expr->args), expr->where);
      case Op::local_index: return self_->index;
      case Op::local_id: return local();
      case Op::group_id: return group_.at(expr->bits);
      case Op::global_id: return group_.at(expr->bits) * size.at(expr->bits) + local();
      case Op::group_size: return size.at(expr->bits);
      case Op::num_groups: return groups_.at(expr->bits);
      case Op::select: return value(expr->args[value(expr->args[0]).bits() != 0 ? 1 : 2]);
      case Op::logical_and: return value(expr->args[0]).bits() != 0 && value(expr->args[1]).bits() != 0;
      case Op::logical_or: return value(expr->args[0]).bits() != 0 || value(expr->args[1]).bits() != 0;
      default: break;
    }
    if (ir::is_atomic(expr->op) || ir::is_collective(expr->op)) return self_->results.at(expr.get());
    return ir::compute(expr->op, expr->type, values(expr->args));
  }

  std::optional<std::uint64_t> element_of(const Symbol& array, const std::vector<Scalar>& indices) const {
    const bool is_view = array.kind == SymbolKind::view;
    const auto known = binding_.sizes.arrays.find(&array);
    const Shape dims = known != binding_.sizes.arrays.end() ? known->second.dims : constant_shape(array);
    std::int64_t element = is_view ? known->second.offset : 0;
    for (std::size_t axis = 0; axis < dims.size(); ++axis) {
      const std::int64_t index = indices[axis].to_int();
      if (index < 0 || index >= dims[axis]) return std::nullopt;
      element = is_view ? element + index * known->second.strides[axis] : element * dims[axis] + index;
    }
    return element;
  }

  /// Returns what the element held.
  Scalar access(Op op, const Symbol& array, const std::vector<Scalar>& indices, ir::Span where,
                const std::vector<Scalar>& operands = {}, bool is_discarded = false) {
    const std::optional<std::uint64_t> element = element_of(array, indices);
    if (!element) {
      report(ErrorCode::out_of_bounds, where);
      return Scalar::from_bits(array.type, 0);
    }
    const bool is_private = array.kind == SymbolKind::private_array;
    Memory& memory = (is_private                               ? self_->arrays
                      : array.kind == SymbolKind::shared_array ? shared_
                                                               : buffers_)
                         .at(&array.root());
    std::byte* const bytes = &memory.tensor.bytes()[*element * size_of(array.type)];
    std::uint64_t bits = 0;
    std::memcpy(&bits, bytes, size_of(array.type));
    const Scalar old = Scalar::from_bits(array.type, bits);

    const bool exchanges = op == Op::atomic_exchange || op == Op::atomic_compare_exchange;
    const bool needs_value = op != Op::ref && !(op == Op::atomic_exchange && is_discarded);
    const bool is_written = array.access == BufferAccess::read || memory.written[*element];
    memory.log[*element].push_back({op, group_, self_->index, barriers_, where, needs_value && !is_written,
                                    is_discarded && !exchanges && is_integer(array.type)});
    if (op == Op::load) return old;
    bits = updated(op, old, operands).bits();
    std::memcpy(bytes, &bits, size_of(array.type));
    memory.written[*element] = true;
    return old;
  }

  const ir::Module& module_;
  ir::Binding binding_;
  std::uint64_t max_steps_;
  NaiveVerdict verdict_;
  std::unordered_map<const Symbol*, Memory> buffers_;
  std::unordered_map<const Symbol*, Memory> shared_;
  const ir::Kernel* kernel_ = nullptr;
  Triple groups_ = {};
  Triple group_ = {};
  std::uint64_t barriers_ = 0;
  Invocation* self_ = nullptr;
};

}  // namespace

bool NaiveVerdict::has(ErrorCode code) const {
  return std::ranges::any_of(findings, [&](const Finding& finding) { return finding.code == code; });
}

NaiveVerdict check_naively(const Program& program, const Arguments& arguments, std::uint64_t max_steps) {
  return Checker(ir::module_of(program), arguments, max_steps).run();
}

}  // namespace kiln::test
