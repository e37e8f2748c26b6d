#include "ir/text/inliner.h"

#include <algorithm>
#include <iterator>
#include <map>
#include <unordered_set>
#include <utility>

#include <fmt/core.h>

#include "ir/core/reject.h"
#include "ir/core/tiles.h"

namespace kiln::ir {

namespace {

bool is_cooperative(const Expr& node) { return is_atomic(node->op) || is_collective(node->op); }

/// Whether it waits, or changes an array that it does not declare.
bool has_effects(const Block& body) {
  std::unordered_set<const Symbol*> own;
  bool found = false;
  walk(body, [&](const Stmt& stmt) {
    if (stmt.kind == StmtKind::var) own.insert(stmt.symbol.get());
    found |= is_tile(stmt.symbol) || is_parallel(stmt) || is_tile_operation(stmt);
    found |=
        stmt.kind == StmtKind::barrier || (stmt.kind == StmtKind::assign && !own.contains(stmt.symbol.get()));
    walk_exprs(stmt, [&](const Expr& node) { found |= is_cooperative(node); });
  });
  return found;
}

/// Whether nobody can tell if it runs needlessly. On floats `--trap-nan` could.
bool is_index_arithmetic(const Block& body) {
  return std::ranges::all_of(body, [](const Stmt& stmt) {
    const auto is_plain = [](const Expr& node) { return node->op != Op::load && !is_float(node->type); };
    return stmt.kind == StmtKind::let && std::ranges::all_of(post_order(stmt.value()), is_plain);
  });
}

Expr emit_let(Block& out, const Expr& value) {
  const SymbolRef symbol = make_symbol({SymbolKind::value, "", value->type, value->where});
  out.push_back({StmtKind::let, value->where, symbol, {value}});
  return ref(symbol, value->where);
}

Expr both(const Expr& guard, const Expr& condition) {
  return guard ? apply(Op::logical_and, {guard, condition}, condition->where) : condition;
}

}  // namespace

/// Takes the calls out of one statement's expressions, and writes them ahead of it.
class Inliner::Statement {
 public:
  Statement(Inliner& inliner, Block& out) : inliner_(inliner), out_(out) {}

  bool holds_calls(std::span<const Expr> roots) {
    for (const Expr& root : roots) {
      for (const Expr& node : post_order(root)) {
        const bool holds =
            std::ranges::any_of(node->args, [&](const Expr& arg) { return holding_.contains(arg.get()); });
        if (holds || call_of(node) != nullptr) holding_.insert(node.get());
      }
    }
    return !holding_.empty();
  }

  /// `conditional` says where they stand, if evaluation there is conditional.
  void rewrite(std::span<Expr> roots, std::string_view conditional = {}) {
    for (const Expr& root : roots) refuse_conditional_effects(root, conditional);
    for (const Expr& root : roots) {
      for (const Expr& node : post_order(root)) {
        if (!is_effect(node)) continue;
        const Expr value = lower(node);
        // The node is kept, so that its address is not used again.
        done_.emplace(node.get(), std::pair(node, is_cooperative(node) ? emit_let(out_, value) : value));
      }
    }
    for (Expr& root : roots) root = lower(root);
  }

 private:
  Call* call_of(const Expr& node) const {
    const auto found = inliner_.calls_.find(node->symbol.get());
    return found == inliner_.calls_.end() ? nullptr : &found->second;
  }
  bool is_effect(const Expr& node) const {
    return is_cooperative(node) || (call_of(node) != nullptr && call_of(node)->has_effects);
  }

  void refuse_conditional_effects(const Expr& root, std::string_view conditional) const {
    std::vector<std::pair<Expr, std::string_view>> pending = {{root, conditional}};
    while (!pending.empty()) {
      const auto [node, place] = std::move(pending.back());
      pending.pop_back();
      if (!place.empty() && is_effect(node)) {
        reject(inliner_.module_,
               {ErrorCode::invalid_program, node->where,
                fmt::format("`{}` has effects, and may not stand in {}, where evaluation is conditional",
                            is_cooperative(node) ? info(node->op).name : call_of(node)->expansion.function,
                            place),
                "give it a `let` of its own, inside an `if` where it should not always run."});
      }
      const std::string_view later = node->op == Op::select ? "an arm of `?:`"
                                     : is_lazy(node->op)    ? "the right side of `&&` or `||`"
                                                            : place;
      for (std::size_t i = 0; i < node->args.size(); ++i)
        pending.emplace_back(node->args[i], i == 0 ? place : later);
    }
  }

  /// A node whose operands are being rewritten.
  struct Frame {
    Expr node;
    Expr guard = {};  ///< Where it is evaluated, if not always.
    std::vector<Expr> args = {};
  };

  Expr lower(const Expr& root) {
    std::vector<Frame> stack = {{root}};
    while (true) {
      Frame& top = stack.back();
      Expr result;
      if (const auto effect = done_.find(top.node.get()); effect != done_.end()) {
        result = effect->second.second;
      } else if (top.args.size() < top.node->args.size()) {
        Frame next{top.node->args[top.args.size()], guard_of_next(top)};
        stack.push_back(std::move(next));
        continue;
      } else {
        result = call_of(top.node) != nullptr ? emit_call(top) : with_args(top.node, top.args);
      }
      stack.pop_back();
      if (stack.empty()) return result;
      stack.back().args.push_back(std::move(result));
    }
  }

  Expr guard_of_next(Frame& frame) {
    const std::size_t next = frame.args.size();
    if (next == 0 || !is_lazy(frame.node->op) || !holding_.contains(frame.node->args[next].get()))
      return frame.guard;
    Expr condition = frame.args[0] = emit_let(out_, both(frame.guard, frame.args[0]));
    if (next == 1 && frame.node->op != Op::logical_or) return condition;
    return emit_let(out_, both(frame.guard, apply(Op::logical_not, {condition}, condition->where)));
  }

  Expr emit_call(const Frame& frame) {
    Expansion expansion = std::move(call_of(frame.node)->expansion);
    inliner_.calls_.erase(frame.node->symbol.get());
    const Span where = frame.node->where;
    Block code;
    for (std::size_t i = 0; i < frame.args.size(); ++i)
      code.push_back({StmtKind::let, where, expansion.parameters[i], {frame.args[i]}});
    std::ranges::move(expansion.body, std::back_inserter(code));
    if (!frame.guard || is_index_arithmetic(code)) {
      std::ranges::move(code, std::back_inserter(out_));
      return expansion.result;
    }
    const SymbolRef result = make_symbol({SymbolKind::variable, "", frame.node->type, where});
    code.push_back({StmtKind::assign, where, result, {expansion.result}});
    out_.push_back({StmtKind::var, where, result, {constant(result->type, 0)}});
    out_.push_back(
        {.kind = StmtKind::if_, .where = where, .exprs = {frame.guard}, .blocks = {std::move(code)}});
    return ref(result, where);
  }

  Inliner& inliner_;
  Block& out_;
  std::unordered_set<const Node*> holding_;
  std::unordered_map<const Node*, std::pair<Expr, Expr>> done_;
};

Expr Inliner::call(Expansion expansion, std::vector<Expr> arguments, Span where) {
  Node node = *ref(make_symbol({SymbolKind::value, std::string(expansion.function),
                                expansion.result ? expansion.result->type : u32}),
                   where);
  node.args = std::move(arguments);
  const bool effects = has_effects(expansion.body);
  calls_.insert_or_assign(node.symbol.get(), Call{std::move(expansion), effects, node.symbol});
  return Expr(std::move(node));
}

Block Inliner::inline_calls(Block block) {
  if (calls_.empty()) return block;
  Block out;
  for (Stmt& stmt : block) {
    for (Block& nested : stmt.blocks) nested = inline_calls(std::move(nested));
    if (stmt.kind == StmtKind::if_) {
      inline_branches(std::move(stmt), out);
      continue;
    }
    Block test;
    Statement statement(*this, stmt.kind == StmtKind::while_ ? test : out);
    if (statement.holds_calls(stmt.exprs)) {
      const bool on_tiles = is_tile_operation(stmt);
      statement.rewrite(stmt.exprs, stmt.kind == StmtKind::while_ ? "a `while` condition" : "");
      if (stmt.kind == StmtKind::evaluate && !on_tiles) continue;
      if (stmt.kind == StmtKind::while_) {
        const Expr ends = apply(Op::logical_not, {std::exchange(stmt.exprs[0], constant(true))}, stmt.where);
        test.push_back({.kind = StmtKind::if_,
                        .where = stmt.where,
                        .exprs = {ends},
                        .blocks = {{{StmtKind::break_, stmt.where}}}});
        stmt.blocks[0].insert(stmt.blocks[0].begin(), std::make_move_iterator(test.begin()),
                              std::make_move_iterator(test.end()));
      }
    }
    out.push_back(std::move(stmt));
  }
  return out;
}

/// An `else if` whose condition has a call becomes an `else` that holds the call, and then an `if`.
void Inliner::inline_branches(Stmt stmt, Block& out) {
  int levels = 0;
  for (std::size_t i = stmt.exprs.size(); i-- > 0;) {
    Block rest;
    Statement statement(*this, i == 0 ? out : rest);
    const std::span condition(&stmt.exprs[i], 1);
    if (!statement.holds_calls(condition)) continue;
    statement.rewrite(condition);
    if (i == 0) break;
    if (++levels > limits::nesting) reject_nesting(module_, "the `else if`s that call functions", stmt.where);
    const auto from = static_cast<std::ptrdiff_t>(i);
    rest.push_back({.kind = StmtKind::if_,
                    .where = stmt.where,
                    .exprs = {stmt.exprs.begin() + from, stmt.exprs.end()},
                    .blocks = {std::make_move_iterator(stmt.blocks.begin() + from),
                               std::make_move_iterator(stmt.blocks.end())}});
    stmt.exprs.resize(i);
    stmt.blocks.resize(i);
    stmt.blocks.push_back(std::move(rest));
  }
  out.push_back(std::move(stmt));
}

Expr Inliner::as_expression(const Expansion& expansion, const std::vector<Expr>& arguments,
                            Span where) const {
  constexpr std::size_t max_nodes = 4096;
  using Values = std::map<const Symbol*, Expr>;
  const auto refuse = [&](const char* problem) {
    reject(module_,
           {ErrorCode::invalid_program, where,
            fmt::format("`{}` {}, so it cannot give a size or a constant", expansion.function, problem),
            "call it in a kernel, or give it only a few `let`s, `if`s and `return`s."});
  };
  const auto filled = [](const Expr& expr, const Values& values) {
    return rewrite_expr(expr, [&](const Expr& node) {
      if (only_steers_gradient(node->op)) return node->args[0];
      return node->op == Op::ref && values.contains(node->symbol.get()) ? values.at(node->symbol.get())
                                                                        : node;
    });
  };
  const std::function<void(const Stmt&, std::size_t, Values&)> run = [&](const Stmt& stmt, std::size_t arm,
                                                                         Values& values) {
    if (stmt.kind != StmtKind::if_) {
      if (!stmt.symbol || stmt.symbol->is_array() || stmt.is_loop())
        refuse("has a loop, an array or an effect");
      const Expr value = filled(stmt.value(), values);
      Expr& held = values[stmt.symbol.get()];
      held = stmt.compound ? apply(*stmt.compound, {held, value}, stmt.where) : value;
      return;
    }
    if (stmt.blocks.size() > limits::nesting) refuse("is too long");
    if (arm == stmt.blocks.size()) return;
    Values taken = values;
    for (const Stmt& inner : stmt.blocks[arm]) run(inner, 0, arm < stmt.exprs.size() ? taken : values);
    if (arm == stmt.exprs.size()) return;
    const Expr condition = filled(stmt.exprs[arm], values);
    run(stmt, arm + 1, values);
    for (auto& [symbol, value] : values) {
      const auto other = taken.find(symbol);
      if (other != taken.end() && other->second.get() != value.get())
        value = apply(Op::select, {condition, other->second, value}, stmt.where);
    }
  };
  if (count_statements(expansion.body) > limits::nesting) refuse("is too long");
  Values values;
  for (std::size_t i = 0; i < arguments.size(); ++i)
    values.emplace(expansion.parameters[i].get(), arguments[i]);
  for (const Stmt& stmt : expansion.body) run(stmt, 0, values);
  const Expr result = filled(expansion.result, values);
  // Each use of a name repeats its value.
  std::unordered_map<const Node*, std::size_t> sizes;
  for (const Expr& node : post_order(result)) {
    std::size_t& size = sizes[node.get()] = 1;
    for (const Expr& arg : node->args) size += sizes.at(arg.get());
    if (size > max_nodes) refuse("is too long");
  }
  return result;
}

}  // namespace kiln::ir
