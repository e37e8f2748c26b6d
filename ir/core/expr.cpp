#include "ir/core/expr.h"

#include <algorithm>
#include <limits>
#include <unordered_map>
#include <unordered_set>

#include "ir/core/tiles.h"

namespace kiln::ir {

namespace {

Expr make(Op op, DType type, Span where, std::vector<Expr> args, SymbolRef symbol = {},
          std::uint64_t bits = 0) {
  Node node;
  node.op = op;
  node.type = type;
  node.where = where;
  node.bits = bits;
  node.symbol = std::move(symbol);
  node.args = std::move(args);
  return Expr(std::move(node));
}

bool is_leaf(const Expr& expr) { return expr->args.empty(); }

}  // namespace

Expr::Expr(Node node) : node_(std::make_shared<Node>(std::move(node))) {}

Node::~Node() {
  if (std::ranges::all_of(args, [](const Expr& arg) { return !arg || is_leaf(arg); })) return;
  // The outermost destructor on this thread drains the list; those that it causes only add to it.
  thread_local std::vector<Expr>* doomed = nullptr;
  if (doomed != nullptr) {
    for (Expr& arg : args) doomed->push_back(std::move(arg));
    return;
  }
  doomed = &args;
  while (!args.empty()) {
    const Expr last = std::move(args.back());
    args.pop_back();
  }
  doomed = nullptr;
}

std::optional<std::uint64_t> Symbol::constant_size() const {
  std::uint64_t size = 1;
  for (const Expr& dim : dims) {
    if (dim->op != Op::constant) return std::nullopt;
    if (__builtin_mul_overflow(size, dim->bits, &size)) size = std::numeric_limits<std::uint64_t>::max();
  }
  return size;
}

SymbolRef make_symbol(Symbol symbol) { return std::make_shared<Symbol>(std::move(symbol)); }

Expr constant(Scalar value, Span where) {
  return make(Op::constant, value.type(), where, {}, {}, value.bits());
}

Expr ref(SymbolRef symbol, Span where) {
  const DType type = symbol->type;
  return make(Op::ref, type, where, {}, std::move(symbol));
}

Expr id(Op op, unsigned axis, Span where) { return make(op, u32, where, {}, {}, axis); }

Expr load(SymbolRef array, std::vector<Expr> indices, Span where) {
  const DType type = array->type;
  return make(Op::load, type, where, std::move(indices), std::move(array));
}

Expr apply(Op op, std::vector<Expr> args, Span where) {
  const DType type = info(op).result(args.back()->type);
  return make(op, type, where, std::move(args));
}

Expr convert(Op op, DType type, Expr value, Span where) { return make(op, type, where, {std::move(value)}); }

Expr atomic(Op op, SymbolRef array, std::vector<Expr> indices, const std::vector<Expr>& values, Span where) {
  const DType type = array->type;
  indices.insert(indices.end(), values.begin(), values.end());
  return make(op, type, where, std::move(indices), std::move(array));
}

Expr collective(Op op, std::vector<Expr> args, std::uint32_t run, Span where) {
  const DType type = args.front()->type;
  return make(op, type, where, std::move(args), {}, run);
}

Expr slice(SymbolRef array, std::vector<Expr> leading, bool transposed, Span where) {
  const DType type = array->type;
  return make(Op::slice, type, where, std::move(leading), std::move(array), transposed ? 1 : 0);
}

Expr tile_operation(Op op, SymbolRef target, std::vector<Expr> slices, Span where) {
  const DType type = target->type;
  return make(op, type, where, std::move(slices), std::move(target));
}

Expr matrix_load(SymbolRef array, std::vector<Expr> indices, unsigned part, bool transposed) {
  return make(Op::matrix_load, u32, {}, std::move(indices), std::move(array), part | (transposed ? 4U : 0U));
}

Expr matrix_step(std::vector<Expr> operands, unsigned part, DType left, DType right) {
  const DType type = operands.back()->type;
  const std::uint64_t bits = part | static_cast<unsigned>(left) << 8 | static_cast<unsigned>(right) << 16;
  return make(Op::matrix_step, type, {}, std::move(operands), {}, bits);
}

Expr matrix_address(SymbolRef array, std::vector<Expr> indices) {
  return make(Op::matrix_address, u32, {}, std::move(indices), std::move(array));
}

Expr warpgroup_step(SymbolRef sums, std::vector<Expr> operands, const WarpgroupStep& step) {
  const std::uint64_t bits = (step.transposes_left ? 4U : 0U) | (step.transposes_right ? 8U : 0U) |
                             static_cast<unsigned>(step.type) << 8 | step.columns << 16;
  return make(Op::warpgroup_step, f32, {}, std::move(operands), std::move(sums), bits);
}

Expr with_args(const Expr& expr, std::vector<Expr> args) {
  if (std::ranges::equal(args, expr->args, {}, &Expr::get, &Expr::get)) return expr;
  return make(expr->op, expr->type, expr->where, std::move(args), expr->symbol, expr->bits);
}

Expr without_short_circuit(const Expr& expr) {
  if (expr->op != Op::logical_and && expr->op != Op::logical_or) return expr;
  return apply(expr->op == Op::logical_and ? Op::bit_and : Op::bit_or, expr->args, expr->where);
}

std::optional<Scalar> as_constant(const Expr& expr) {
  if (expr->op != Op::constant) return std::nullopt;
  return Scalar::from_bits(expr->type, expr->bits);
}

std::span<const Expr> indices_of(const Expr& access) {
  return {access->args.data(), access->args.size() - static_cast<std::size_t>(info(access->op).arity)};
}

bool is_atom(const Expr& expr) {
  if (expr->op == Op::ref) return expr->symbol->kind != SymbolKind::variable;
  return expr->op == Op::constant || info(expr->op).form == Form::id;
}

bool touches_state(const Expr& expr) {
  if (expr->op == Op::ref) return expr->symbol->kind == SymbolKind::variable;
  return expr->op == Op::load || is_atomic(expr->op) || is_collective(expr->op);
}

std::vector<Expr> post_order(const Expr& root, const std::function<bool(const Expr&)>& skip) {
  std::vector<Expr> order;
  if (skip && skip(root)) return order;
  if (std::ranges::all_of(root->args, is_leaf)) {  // Nearly every expression, once it is lowered.
    for (const Expr& arg : root->args) {
      if (std::ranges::find(order, arg.get(), &Expr::get) == order.end() && !(skip && skip(arg))) {
        order.push_back(arg);
      }
    }
    order.push_back(root);
    return order;
  }
  std::unordered_set<const Node*> seen;
  std::vector<std::pair<const Expr*, std::size_t>> stack = {{&root, 0}};
  while (!stack.empty()) {
    auto& [expr, next] = stack.back();
    if (next == (*expr)->args.size()) {
      order.push_back(*expr);
      stack.pop_back();
      continue;
    }
    const Expr& arg = (*expr)->args[next++];
    if (seen.insert(arg.get()).second && !(skip && skip(arg))) stack.emplace_back(&arg, 0);
  }
  return order;
}

Expr rewrite_expr(const Expr& root, const std::function<Expr(const Expr&)>& rewrite) {
  if (is_leaf(root)) return rewrite(root);
  std::vector<Expr> args;
  if (std::ranges::all_of(root->args, is_leaf)) {
    args.reserve(root->args.size());
    for (const Expr& arg : root->args) args.push_back(rewrite(arg));
    return rewrite(with_args(root, std::move(args)));
  }
  std::unordered_map<const Node*, Expr> done;
  for (const Expr& expr : post_order(root)) {
    args.clear();
    for (const Expr& arg : expr->args) args.push_back(done.at(arg.get()));
    done.emplace(expr.get(), rewrite(with_args(expr, args)));
  }
  return done.at(root.get());
}

}  // namespace kiln::ir
