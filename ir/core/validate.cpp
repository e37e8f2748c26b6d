#include "ir/core/validate.h"

#include <algorithm>
#include <bit>
#include <unordered_map>

#include <fmt/core.h>

#include "ir/core/reject.h"
#include "ir/core/syntax.h"
#include "ir/core/tile_rules.h"
#include "ir/core/typing.h"
#include "ir/support/messages.h"

namespace kiln::ir {

namespace {

bool is_cooperative(const Expr& expr) { return is_atomic(expr->op) || is_collective(expr->op); }

/// The rules that depend on where something stands. Those that do not are in typing.cpp.
class Validator {
 public:
  Validator(const Module& module, Origin origin)
      : module_(module), from_user_(origin != Origin::pass), checks_locals_(origin == Origin::user) {}

  void run() {
    check_name(module_, module_.name, {});
    for (const Decl& decl : module_.decls) declaration(decl);
    std::unordered_map<std::string_view, Span> kernels;
    for (const Kernel& each : module_.kernels) {
      check_name(module_, each.name, each.where);
      const auto [first, is_new] = kernels.emplace(each.name, each.where);
      if (!is_new) reject_duplicate(module_, each.name, each.where, first->second);
      kernel(each);
    }
  }

 private:
  [[noreturn]] void fail(ErrorCode code, Span where, std::string message, std::string fix,
                         const Symbol* about = nullptr) const {
    reject(module_, {code, where.line != 0 ? where : here_, std::move(message), std::move(fix), about});
  }

  void declaration(const Decl& decl) {
    here_ = decl.where;
    if (decl.value) expression(decl.value);
    if (const SymbolRef& symbol = decl.symbol) {
      for (const Expr& dim : symbol->dims) expression(dim);
      for (const Expr& stride : symbol->strides) expression(stride);
      if (symbol->offset) expression(symbol->offset);
      if (symbol->base) use(*symbol->base, decl.where);
    }
    check_declaration(module_, decl);
    if (decl.kind == DeclKind::buffer) buffer_size(*decl.symbol);
    if (decl.symbol) declare(*decl.symbol);
  }

  /// Sizes that depend on params are checked when those are known.
  void buffer_size(const Symbol& buffer) const {
    for (const Expr& dim : buffer.dims) {
      if (dim->op != Op::constant || !is_signed(dim->type) || as_constant(dim)->to_int() >= 0) continue;
      fail(ErrorCode::invalid_size, dim->where,
           fmt::format("a dimension of {} is negative", in_quotes(buffer.name)), "give a size of 0 or more.");
    }
    if (buffer.constant_size().value_or(0) <= limits::elements) return;
    fail(ErrorCode::limit_exceeded, buffer.where,
         fmt::format("{} has more than the limit of 2^32 - 1 ({}) elements", in_quotes(buffer.name),
                     limits::elements),
         "split it into several buffers.");
  }

  void kernel(const Kernel& kernel) {
    here_ = kernel.where;
    std::uint64_t invocations = 1;
    for (const std::uint32_t size : kernel.workgroup) invocations *= std::min(size, limits::invocations + 1);
    if (invocations == 0) {
      fail(ErrorCode::invalid_program, here_, "a workgroup has no invocations", "make each size at least 1.");
    }
    if (invocations > limits::invocations) {
      fail(ErrorCode::limit_exceeded, here_,
           fmt::format("a workgroup of {} x {} x {} is past the limit of {} invocations", kernel.workgroup[0],
                       kernel.workgroup[1], kernel.workgroup[2], limits::invocations),
           "use smaller workgroups, and more of them.");
    }
    for (const Expr& count : kernel.groups) {
      if (!count) bug("a kernel has no group count");
      expression(count);
      check_integer(module_, count, "a group count");
    }
    kernel_ = &kernel;
    shared_bytes_ = private_bytes_ = tile_bytes_ = 0;
    block(kernel.body, 0, false);
    check_tiles(module_, kernel);
    kernel_ = nullptr;
    // Kernels that were copied from one another share their symbols.
    walk(kernel.body, [&](const Stmt& stmt) {
      if (stmt.declares()) visible_.erase(stmt.symbol.get());
    });
  }

  void block(const Block& body, int depth, bool in_loop) {
    if (from_user_ && depth > limits::nesting) reject_nesting(module_, "blocks", here_);
    const std::size_t mark = scope_.size();
    for (const Stmt& stmt : body) statement(stmt, depth, in_loop);
    leave(mark);
  }

  void statement(const Stmt& stmt, int depth, bool in_loop) {
    here_ = stmt.where;
    for (const Expr& expr : stmt.exprs) {
      if (expr) expression(expr, stmt.kind == StmtKind::while_);
    }
    check_statement(module_, stmt);
    if (stmt.kind == StmtKind::assign) use(*stmt.symbol, stmt.where);
    if (stmt.kind == StmtKind::shared && depth > 0) {
      fail(ErrorCode::invalid_program, here_, "a shared array is declared inside a block",
           "move the declaration to the kernel's top level.");
    }
    if ((stmt.kind == StmtKind::break_ || stmt.kind == StmtKind::continue_) && !in_loop) {
      fail(ErrorCode::invalid_program, here_,
           fmt::format("`{}` is not inside a loop", stmt.kind == StmtKind::break_ ? "break" : "continue"),
           "to end this invocation, use `return`.");
    }
    const std::size_t mark = scope_.size();
    if (stmt.declares()) {
      if (stmt.symbol->is_array()) local_array(*stmt.symbol);
      declare(*stmt.symbol);
    }
    for (const Block& nested : stmt.blocks) block(nested, depth + 1, in_loop || stmt.is_loop());
    if (stmt.kind == StmtKind::for_) leave(mark);
  }

  void local_array(const Symbol& array) {
    for (const Expr& dim : array.dims) {
      if (dim->op == Op::constant && dim->type == u32 && dim->bits > 0) continue;
      fail(ErrorCode::invalid_program, dim->where,
           fmt::format("each dimension of {} must be a constant, and at least 1", in_quotes(array.name)),
           "give a fixed size; memory whose size depends on params must be a buffer.");
    }
    const bool is_shared = array.kind == SymbolKind::shared_array;
    const bool is_tile = array.kind == SymbolKind::tile;
    std::uint64_t& used = is_shared ? shared_bytes_ : is_tile ? tile_bytes_ : private_bytes_;
    const std::uint64_t limit = is_shared ? limits::shared_bytes
                                : is_tile ? limits::tile_bytes
                                          : limits::private_bytes;
    used += std::min(*array.constant_size(), limit + 1) * size_of(array.type);
    if (!from_user_ || used <= limit) return;
    fail(ErrorCode::limit_exceeded, array.where,
         fmt::format("{} takes the kernel past the limit of {} ({} bytes)", in_quotes(array.name),
                     is_shared ? "1 MiB of shared memory"
                     : is_tile ? "1 MiB of tiles"
                               : "64 KiB of private arrays",
                     limit),
         "use smaller tiles, or a `scratch` buffer.");
  }

  void expression(const Expr& root, bool is_loop_condition = false) {
    const std::vector<Expr> nodes = post_order(root);
    for (const Expr& expr : nodes) {
      check_node(module_, expr);
      if (expr->symbol) use(*expr->symbol, expr->where);
      if (kernel_ == nullptr) outside_kernels(expr);
      if (is_loop_condition && is_cooperative(expr)) reject_conditional(*expr, "a `while` condition");
      if (info(expr->op).form == Form::collective && expr->bits != 0 &&
          (!std::has_single_bit(expr->bits) || kernel_->invocations() % expr->bits != 0)) {
        reject_run(module_, std::to_string(expr->bits), expr->where.line != 0 ? expr->where : here_);
      }
    }
    if (std::ranges::any_of(nodes, is_cooperative)) cooperation_is_unconditional(nodes);
    // A node adds at most two levels.
    if (from_user_ && 2 * nodes.size() > limits::nesting) nesting(nodes);
  }

  void outside_kernels(const Expr& expr) const {
    if (info(expr->op).form != Form::id && !touches_state(expr) && !only_steers_gradient(expr->op)) return;
    const std::string what = expr->op == Op::load ? "an element of " + in_quotes(expr->symbol->name)
                                                  : in_quotes(info(expr->op).name);
    fail(ErrorCode::invalid_program, expr->where, what + " can be used only inside a kernel's body",
         "this is worked out before any kernel runs, so use only params, constants and outer `let`s.");
  }

  [[noreturn]] void reject_conditional(const Node& node, std::string_view place) const {
    fail(ErrorCode::invalid_program, node.where,
         fmt::format("`{}` may not stand in {}, where evaluation is conditional", info(node.op).name, place),
         "give it a `let` of its own, inside an `if` where it should not always run.");
  }

  void cooperation_is_unconditional(const std::vector<Expr>& nodes) const {
    std::unordered_map<const Node*, const Node*> holds;  // An atomic or collective under each node, if any.
    for (const Expr& expr : nodes) {
      if (is_cooperative(expr)) holds.emplace(expr.get(), expr.get());
      for (std::size_t i = 0; i < expr->args.size(); ++i) {
        const auto found = holds.find(expr->args[i].get());
        if (found == holds.end()) continue;
        const Node* inner = found->second;
        if (i > 0 && is_lazy(expr->op)) {
          reject_conditional(*inner, expr->op == Op::select
                                         ? "an arm of `?:`"
                                         : fmt::format("the right side of `{}`", info(expr->op).name));
        }
        holds.emplace(expr.get(), inner);
      }
    }
  }

  /// Counts as the parser does, so that what is valid can be printed and read back.
  void nesting(const std::vector<Expr>& nodes) const {
    std::unordered_map<const Node*, int> depths;
    for (const Expr& expr : nodes) {
      int depth = 0;
      for (std::size_t i = 0; i < expr->args.size(); ++i) {
        depth = std::max(depth, depths.at(expr->args[i].get()) + levels_to(expr, i));
      }
      if (depth > limits::nesting) reject_nesting(module_, "expressions", here_);
      depths.emplace(expr.get(), depth);
    }
  }

  void use(const Symbol& symbol, Span where) const {
    const auto found = visible_.find(&symbol);
    if (found != visible_.end() && found->second) return;
    fail(ErrorCode::unknown_name, where, in_quotes(symbol.name) + " is used outside its scope",
         "declare it earlier in this program, in a block that encloses this use.", &symbol);
  }

  void declare(const Symbol& symbol) {
    const Span where = symbol.where.line != 0 ? symbol.where : here_;
    if (!visible_.emplace(&symbol, true).second) reject_duplicate(module_, symbol.name, here_, where);
    scope_.push_back(&symbol);
    if (symbol.dims.size() > limits::rank) {
      fail(ErrorCode::limit_exceeded, where,
           fmt::format("{} has rank {}, past the limit of {}", in_quotes(symbol.name), symbol.dims.size(),
                       limits::rank),
           "merge neighbouring dimensions.");
    }
    // Callers know params and buffers by name, so those keep to the rules even after a pass.
    if (kernel_ != nullptr ? !checks_locals_ : !from_user_ && symbol.kind == SymbolKind::view) return;
    (kernel_ == nullptr && symbol.is_array() ? check_buffer_name : check_name)(module_, symbol.name, where);
    auto& names = kernel_ != nullptr ? local_names_ : outer_names_;
    const auto [first, is_new] = names.emplace(symbol.name, &symbol);
    if (!is_new) reject_duplicate(module_, symbol.name, where, first->second->where);
    const auto outer = outer_names_.find(symbol.name);
    if (kernel_ != nullptr && outer != outer_names_.end()) {
      reject_duplicate(module_, symbol.name, where, outer->second->where);
    }
  }

  void leave(std::size_t mark) {
    for (; scope_.size() > mark; scope_.pop_back()) {
      visible_[scope_.back()] = false;
      local_names_.erase(scope_.back()->name);
    }
  }

  const Module& module_;
  bool from_user_;
  bool checks_locals_;
  const Kernel* kernel_ = nullptr;  // Null outside a kernel's body.
  Span here_;
  std::uint64_t shared_bytes_ = 0;
  std::uint64_t private_bytes_ = 0;
  std::uint64_t tile_bytes_ = 0;
  std::unordered_map<const Symbol*, bool> visible_;  // Everything declared so far.
  std::vector<const Symbol*> scope_;
  std::unordered_map<std::string_view, const Symbol*> outer_names_;
  std::unordered_map<std::string_view, const Symbol*> local_names_;
};

}  // namespace

void validate(const Module& module, Origin origin) { Validator(module, origin).run(); }

}  // namespace kiln::ir
