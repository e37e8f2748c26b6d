#include <algorithm>
#include <unordered_map>

#include "ir/core/relevant_names.h"
#include "ir/core/work.h"
#include "ir/math/math.h"
#include "ir/support/shape.h"
#include "reference/assembler.h"
#include "reference/code.h"
#include "reference/tiles.h"

namespace kiln::reference {

namespace {

using ir::Expr;
using ir::Op;
using ir::Stmt;
using ir::StmtKind;
using ir::SymbolKind;

/// The operator with which an atomic or a collective combines two values.
std::optional<Op> combiner_of(Op op) {
  // clang-format off
  switch (op) {
    case Op::atomic_add: case Op::workgroup_sum: case Op::workgroup_scan: return Op::add;
    case Op::atomic_min: case Op::workgroup_min: return Op::min;
    case Op::atomic_max: case Op::workgroup_max: return Op::max;
    case Op::atomic_and: return Op::bit_and;
    case Op::atomic_or: return Op::bit_or;
    case Op::atomic_xor: return Op::bit_xor;
    default: return std::nullopt;
  }
  // clang-format on
}

/// Whether `expr` is cheap and cannot fault, so that nobody can tell if it is evaluated needlessly.
bool is_trivial(const Expr& expr, int depth = 2) {
  if (expr->op == Op::load || ir::info(expr->op).form == ir::Form::math) return false;
  return std::ranges::all_of(expr->args,
                             [&](const Expr& arg) { return depth > 0 && is_trivial(arg, depth - 1); });
}

/// Whether the step is known to be positive, and to leave a counter that is below `hi` within its type.
bool cannot_wrap(std::optional<Scalar> hi, std::optional<Scalar> step) {
  if (!step || step->to_int() <= 0) return false;
  constexpr std::int64_t half_of_i32 = 1 << 30;
  const auto is_small = [](Scalar value) { return value.to_int() >= 0 && value.to_int() < half_of_i32; };
  return step->to_int() == 1 || (hi && is_small(*hi) && is_small(*step));
}

ir::Geometry constant_geometry(const ir::Symbol& array) {
  Shape dims;
  for (const Expr& dim : array.dims) dims.push_back(static_cast<std::int64_t>(dim->bits));
  return {dims, ir::dense_strides(dims), 0, *array.constant_size()};
}

class Compiler {
 public:
  Compiler(Code& code, const ir::Sizes& sizes, Extras extras)
      : code_(code), out_(code), sizes_(sizes), extras_(extras) {}

  void kernel() {
    for (std::size_t axis = 0; axis < 3; ++axis) {
      const bool varies = code_.kernel->workgroup.at(axis) > 1;
      code_.group_id.at(axis) = out_.fresh(u32, false);
      code_.local_id.at(axis) = out_.fresh(u32, varies);
    }
    code_.local_index = out_.fresh(u32, true);
    out_.pin_values();
    for (std::size_t axis = 0; axis < 3; ++axis) global_id_.at(axis) = global_id(axis);
    block((code_.defined ? *code_.defined : *code_.kernel).body);
    out_.finish();
  }

 private:
  /// An expression whose operands are being compiled.
  struct Pending {
    const ir::Node* node;
    std::vector<Operand> operands = {};
    std::optional<Assembler::Branches> branches = {};
    Operand result = {};  // Of a lazy operator, whose arms assign it.
  };

  Operand global_id(std::size_t axis) {
    const std::uint32_t size = code_.kernel->workgroup.at(axis);
    if (size == 1) return code_.group_id.at(axis);
    const Operand first = compute(Op::mul, u32, {code_.group_id.at(axis), out_.constant(size)});
    return compute(Op::add, u32, {first, code_.local_id.at(axis)});
  }

  void block(const ir::Block& body) {
    const std::size_t outer = private_top_;
    std::size_t followers = 0;
    for (const Stmt& stmt : body) {
      width_ = followers > 0 ? 0 : stmt.lanes;
      followers = followers > 0 ? followers - 1 : stmt.lanes - 1U;
      statement(stmt);
    }
    private_top_ = outer;
  }

  void statement(const Stmt& stmt) {
    // clang-format off
    switch (stmt.kind) {
      case StmtKind::let: define(stmt); break;
      case StmtKind::var: variable(stmt); break;
      case StmtKind::shared: break;
      case StmtKind::assign: assignment(stmt); break;
      case StmtKind::evaluate: value(stmt.exprs[0]); code_.sites.back().discarded = true; break;
      case StmtKind::if_: branches(stmt); break;
      case StmtKind::for_: counted_loop(stmt); break;
      case StmtKind::while_: loop(stmt, [&] { return value(stmt.exprs[0]); }, {}); break;
      case StmtKind::break_: out_.emit({.opcode = Opcode::break_, .target = out_.block_end()}); break;
      case StmtKind::continue_: out_.emit({.opcode = Opcode::continue_, .target = out_.block_end()}); break;
      case StmtKind::return_: out_.emit({.opcode = Opcode::return_, .target = out_.block_end()}); break;
      case StmtKind::barrier: emit({Opcode::barrier}, {.where = stmt.where, .stmt = &stmt}); break;
      case StmtKind::assert_: check(value(stmt.exprs[0]), stmt, stmt.where); break;
      case StmtKind::print: emit({Opcode::print}, {.operands = values(stmt.exprs), .stmt = &stmt}); break;
      case StmtKind::region: region(stmt); break;
    }
    // clang-format on
  }

  void emit(Instruction instruction, Site site) {
    site.region = region_;
    instruction.site = static_cast<std::uint32_t>(code_.sites.size());
    code_.sites.push_back(std::move(site));
    out_.emit(instruction);
  }

  void count_access(ir::AccessKind kind, const ir::Symbol& array, std::vector<Operand> indices,
                    ir::Span where) {
    if (extras_ != Extras::count || width_ == 0 || array.kind >= SymbolKind::private_array) return;
    emit({Opcode::count}, {.where = where,
                           .operands = std::move(indices),
                           .array = array_number(array),
                           .access = kind,
                           .width = width_});
  }

  void count_arithmetic(Op op, DType type) {
    if (extras_ == Extras::count && ir::flops_of(op, type) > 0)
      emit({Opcode::count}, {.flops = ir::flops_of(op, type)});
  }

  void check(Operand condition, const Stmt& stmt, ir::Span where) {
    Site site{.where = where, .stmt = &stmt};
    if (stmt.kind == StmtKind::assert_) {
      for (const Expr& name : ir::relevant_names(stmt.exprs, lets_)) {
        if (name->symbol->name.empty()) continue;
        site.operands.push_back(value(name));
        site.names.push_back(name->symbol.get());
      }
    }
    emit({Opcode::assert_, {}, {condition}}, std::move(site));
  }

  void define(const Stmt& let) {
    names_[let.symbol.get()] = snapshot(let.value(), value(let.value()));
    lets_[let.symbol.get()] = let.value();
  }

  /// `operand`, which is the value of `expr`, where no assignment can change it.
  Operand snapshot(const Expr& expr, Operand operand) {
    return expr->op == Op::ref && !ir::is_atom(expr) ? out_.copy(operand, false) : operand;
  }

  void variable(const Stmt& stmt) {
    const Operand initial = value(stmt.value());
    if (!stmt.symbol->is_array()) {
      names_[stmt.symbol.get()] = out_.copy(initial, true);
      return;
    }
    const std::uint32_t array = array_number(*stmt.symbol);
    code_.arrays[array].private_offset = private_top_;
    private_top_ += code_.arrays[array].geometry.elements * size_of(stmt.symbol->type);
    code_.private_bytes = std::max(code_.private_bytes, private_top_);
    emit({Opcode::fill, {}, {initial}}, {.array = array});
  }

  void assignment(const Stmt& stmt) {
    const ir::Symbol& target = *stmt.symbol;
    std::vector<Operand> indices = values(stmt.exprs);
    Operand stored = indices.back();
    indices.pop_back();
    if (stmt.compound) {
      const Operand old = target.is_array() ? load(target, indices, stmt.where) : names_.at(&target);
      stored = compute(*stmt.compound, target.type, {old, stored}, stmt.where);
    }
    if (target.is_array()) {
      count_access(ir::AccessKind::store, target, indices, stmt.where);
      emit({Opcode::store, {}, {stored}},
           {.where = stmt.where, .operands = indices, .array = array_number(target)});
    } else {
      out_.move(names_.at(&target), stored);
    }
  }

  void branches(const Stmt& stmt) {
    Assembler::Branches arms = out_.begin_branches();
    for (std::size_t i = 0; i < stmt.exprs.size(); ++i) {
      out_.begin_arm(arms, value(stmt.exprs[i]));
      block(stmt.blocks[i]);
      if (i + 1 < stmt.blocks.size()) {
        out_.end_arm(arms);
      } else {
        out_.end_last_arm(arms);
      }
    }
    if (stmt.has_else()) block(stmt.blocks.back());
    out_.end_branches(arms);
  }

  void loop(const Stmt& stmt, const std::function<Operand()>& condition,
            const std::function<void()>& advance) {
    const Assembler::Label again = out_.new_label();
    const Assembler::Label test = out_.new_label();
    const Assembler::Label body_end = out_.new_label();
    const Assembler::Label done = out_.new_label();
    const Assembler::Label outer_end = out_.block_end();
    out_.open();
    if (advance) out_.emit({.opcode = Opcode::jump, .target = test});
    out_.place(again);
    if (advance) advance();
    out_.place(test);
    emit({.opcode = Opcode::iterate, .in = {condition()}, .target = done},
         {.where = stmt.where, .stmt = &stmt});
    out_.set_block_end(body_end);
    block(stmt.blocks[0]);
    out_.set_block_end(outer_end);
    out_.place(body_end);
    out_.emit({.opcode = Opcode::repeat, .target = again});
    out_.place(done);
    out_.close(Opcode::close_loop);
  }

  void counted_loop(const Stmt& stmt) {
    const DType type = stmt.symbol->type;
    const std::vector<Operand> range = values(stmt.exprs);
    const Operand hi = snapshot(stmt.exprs[1], range[1]);
    const Operand step = snapshot(stmt.exprs[2], range[2]);
    const bool may_wrap = !cannot_wrap(out_.as_constant(hi), out_.as_constant(step));
    if (may_wrap) {
      const Operand zero = out_.constant(Scalar::from_bits(type, 0));
      check(compute(Op::gt, boolean, {step, zero}), stmt, stmt.where);
    }
    const Operand counter = out_.copy(range[0], may_wrap && !(hi.uniform() && step.uniform()));
    names_[stmt.symbol.get()] = counter;
    const auto advance = [&] {
      // The last step is cut short at `hi`, so that it cannot wrap.
      const DType distance = size_of(type) == 4 ? u32 : u64;
      Operand stride = step;
      if (may_wrap) {
        Operand left = compute(Op::sub, type, {hi, counter});
        stride.type = left.type = distance;
        stride = compute(Op::min, distance, {stride, left});
      }
      out_.apply_into(counter, Op::add, std::array{counter, stride});
    };
    loop(stmt, [&] { return compute(Op::lt, boolean, {counter, hi}); }, advance);
  }

  void region(const Stmt& stmt) {
    if (stmt.hint == ir::Hint::parallel) {
      emit({Opcode::enter}, {.where = stmt.where, .stmt = &stmt});
      block(stmt.blocks[0]);
      return out_.emit({Opcode::leave});
    }
    const std::uint32_t outer = region_;
    region_ = static_cast<std::uint32_t>(code_.regions.size());
    code_.regions.push_back({stmt.text, outer});
    block(stmt.blocks[0]);
    region_ = outer;
  }

  Operand value(const Expr& expr) { return values({&expr, 1})[0]; }

  /// The expressions of one statement, whose atomics and collectives run first.
  std::vector<Operand> values(std::span<const Expr> exprs) {
    std::unordered_map<const ir::Node*, Operand> done;
    for (const Expr& root : exprs) {
      for (const Expr& expr : ir::post_order(root)) {
        if (ir::is_atomic(expr->op) || ir::is_collective(expr->op))
          done.emplace(expr.get(), tree(*expr, done));
      }
    }
    std::vector<Operand> results;
    for (const Expr& root : exprs) results.push_back(tree(*root, done));
    return results;
  }

  Operand tree(const ir::Node& root, const std::unordered_map<const ir::Node*, Operand>& done) {
    std::vector<Pending> stack = {{&root}};
    while (true) {
      Pending& top = stack.back();
      const auto known = done.find(top.node);
      if (known == done.end() && top.operands.size() < top.node->args.size()) {
        const ir::Node* next = top.node->args[top.operands.size()].get();
        stack.push_back({next});
        continue;
      }
      const Operand result = known != done.end() ? known->second
                             : top.branches      ? top.result
                                                 : operation(*top.node, top.operands);
      stack.pop_back();
      if (stack.empty()) return result;
      stack.back().operands.push_back(result);
      if (ir::is_lazy(stack.back().node->op)) steer(stack.back());
    }
  }

  /// Follows each operand of a lazy operator, and settles who evaluates the next.
  void steer(Pending& lazy) {
    const ir::Node& node = *lazy.node;
    const Operand latest = lazy.operands.back();
    if (!lazy.branches) {
      const auto trivial = [](const Expr& arm) { return is_trivial(arm); };
      if (extras_ == Extras::none && std::ranges::all_of(std::span(node.args).subspan(1), trivial)) return;
      lazy.result = node.op == Op::select ? out_.fresh(node.type, true) : out_.copy(latest, true);
      lazy.branches = out_.begin_branches();
    }
    Assembler::Branches& arms = *lazy.branches;
    if (lazy.operands.size() == 1) {
      out_.begin_arm(arms, node.op == Op::logical_or ? compute(Op::logical_not, boolean, {latest}) : latest);
      return;
    }
    out_.move(lazy.result, latest);
    if (lazy.operands.size() == node.args.size()) {
      if (node.op != Op::select) out_.end_last_arm(arms);
      out_.end_branches(arms);
      return;
    }
    out_.end_arm(arms);
    // A chain of `?:` is one list of arms, so that it needs no more masks and registers than one does.
    if (node.args[2]->op == Op::select) {
      lazy.node = node.args[2].get();
      lazy.operands.clear();
    }
  }

  Operand operation(const ir::Node& node, const std::vector<Operand>& operands) {
    // clang-format off
    switch (node.op) {
      case Op::constant: return out_.constant(Scalar::from_bits(node.type, node.bits));
      case Op::ref:
        if (node.symbol->kind == SymbolKind::uniform) return out_.constant(sizes_.uniforms.at(node.symbol.get()));
        return names_.at(node.symbol.get());
      case Op::load: return load(*node.symbol, operands, node.where);
      case Op::global_id: return global_id_.at(node.bits);
      case Op::local_id: return code_.local_id.at(node.bits);
      case Op::group_id: return code_.group_id.at(node.bits);
      case Op::num_groups: return out_.constant(code_.groups.at(node.bits));
      case Op::group_size: return out_.constant(code_.kernel->workgroup.at(node.bits));
      case Op::local_index: return code_.local_index;
      default: break;
    }
    // clang-format on
    if (ir::is_atomic(node.op) || ir::is_collective(node.op)) return cooperate(node, operands);
    return compute(node.op, node.type, operands, node.where);
  }

  Operand compute(Op op, DType type, const std::vector<Operand>& operands, ir::Span where = {}) {
    count_arithmetic(op, type);
    const bool is_math = ir::info(op).form == ir::Form::math;
    const Operand result = is_math ? math(op, type, operands) : out_.apply(op, type, operands);
    if (extras_ == Extras::check_finite && is_float(type) && op != Op::bitcast) {
      emit({Opcode::check_finite, {}, {result}}, {.where = where, .op = op, .operands = operands});
    }
    return result;
  }

  Operand math(Op op, DType type, const std::vector<Operand>& operands) {
    std::vector<Expr> parameters;
    for (const Operand operand : operands) {
      parameters.push_back(ir::ref(ir::make_symbol({SymbolKind::value, "", type})));
      names_[parameters.back()->symbol.get()] = operand;
    }
    ir::Emitter emitter;
    Expr result;
    const ir::Block definition = emitter.block([&] { result = ir::emit_math(emitter, op, parameters); });
    // An infinity on the way to a finite result is not the program's doing.
    const Extras extras = std::exchange(extras_, Extras::none);
    block(definition);
    extras_ = extras;
    return value(result);
  }

  Operand load(const ir::Symbol& array, const std::vector<Operand>& indices, ir::Span where) {
    count_access(ir::AccessKind::load, array, indices, where);
    const bool varies =
        array.kind == SymbolKind::private_array || !std::ranges::all_of(indices, &Operand::uniform);
    const Operand result = out_.fresh(array.type, varies);
    emit({Opcode::load, result}, {.where = where, .operands = indices, .array = array_number(array)});
    return result;
  }

  /// An atomic or a collective.
  Operand cooperate(const ir::Node& node, const std::vector<Operand>& operands) {
    const bool atomic = ir::is_atomic(node.op);
    const auto first_value = operands.end() - ir::info(node.op).arity;
    if (atomic)
      count_access(ir::AccessKind::atomic, *node.symbol, {operands.begin(), first_value}, node.where);
    count_arithmetic(node.op, node.type);
    Instruction instruction{atomic ? Opcode::atomic : Opcode::collective, out_.fresh(node.type, true)};
    std::transform(first_value, operands.end(), instruction.in.begin(),
                   [&](Operand operand) { return out_.spread(operand); });
    if (const auto op = combiner_of(node.op))
      instruction.function = ir::lane_function(*op, node.type, node.type);
    emit(instruction,
         {.where = node.where,
          .op = node.op,
          .operands = {operands.begin(), first_value},
          .array = atomic ? array_number(*node.symbol) : 0,
          .run = node.bits != 0 ? static_cast<std::uint32_t>(node.bits) : code_.kernel->invocations()});
    return instruction.out;
  }

  std::uint32_t array_number(const ir::Symbol& array) {
    const auto [entry, is_new] = arrays_.emplace(&array, static_cast<std::uint32_t>(code_.arrays.size()));
    if (is_new) {
      const bool is_buffer = array.root().kind == SymbolKind::buffer;
      code_.arrays.push_back({&array, is_buffer ? sizes_.arrays.at(&array) : constant_geometry(array)});
    }
    return entry->second;
  }

  Code& code_;
  Assembler out_;
  const ir::Sizes& sizes_;
  Extras extras_;
  std::uint32_t width_ = 1;  // Of the statement's access: 0 where it is a later member of a vector.
  std::array<Operand, 3> global_id_;
  // A math function's symbols die with its definition; one that reuses an address overwrites the entry.
  std::unordered_map<const ir::Symbol*, Operand> names_;
  std::unordered_map<const ir::Symbol*, Expr> lets_;
  std::unordered_map<const ir::Symbol*, std::uint32_t> arrays_;
  std::size_t private_top_ = 0;
  std::uint32_t region_ = 0;
};

}  // namespace

Code compile(const ir::Module& module, std::size_t kernel, const ir::Sizes& sizes, Extras extras) {
  Code code;
  code.module = &module;
  code.kernel = &module.kernels.at(kernel);
  code.defined = define_tiles(*code.kernel);
  code.groups = sizes.groups.at(kernel);
  Compiler(code, sizes, extras).kernel();
  plan_accesses(code);
  return code;
}

}  // namespace kiln::reference
