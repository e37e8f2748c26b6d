#include "ir/core/emitter.h"

namespace kiln::ir {

Block Emitter::block(const Body& body) {
  open_.emplace_back();
  const std::size_t outer = bound_order_.size();
  const Span where = where_;
  body();
  where_ = where;
  for (; bound_order_.size() > outer; bound_order_.pop_back()) bound_.erase(bound_order_.back());
  Block result = std::move(open_.back());
  open_.pop_back();
  return result;
}

Expr Emitter::atom(const Expr& expr, const std::string& name) {
  if (is_atom(expr)) return expr;
  const auto is_done = [&](const Expr& node) { return is_atom(node) || bound_.contains(node.get()); };
  for (const Expr& next : post_order(expr, is_done)) {
    Node node = *next;
    for (Expr& arg : node.args) {
      if (!is_atom(arg)) arg = bound_.at(arg.get()).atom;
    }
    if (node.where.line == 0) node.where = where_;
    const Span where = node.where;
    const SymbolRef symbol =
        make_symbol({SymbolKind::value, next.get() == expr.get() ? name : "", node.type, where});
    emit({StmtKind::let, where, symbol, {Expr(std::move(node))}});
    bound_.emplace(next.get(), Bound{next, ref(symbol, where)});
    bound_order_.push_back(next.get());
    latest_ = symbol;
  }
  return bound_.at(expr.get()).atom;
}

void Emitter::name_latest(const Expr& value, const std::string& name) {
  // No finished module holds it yet, so nobody else can see the change.
  if (latest_ && value->symbol == latest_ && latest_->name.empty()) const_cast<Symbol&>(*latest_).name = name;
}

void Emitter::emit(Stmt stmt) {
  if (stmt.where.line == 0) stmt.where = where_;
  open_.back().push_back(std::move(stmt));
}

SymbolRef Emitter::var(const std::string& name, const Expr& initial) {
  SymbolRef symbol = make_symbol({SymbolKind::variable, name, initial->type, where_});
  emit({StmtKind::var, where_, symbol, {atom(initial)}});
  return symbol;
}

Expr Emitter::read(const SymbolRef& variable) { return atom(ref(variable)); }

Expr Emitter::read(const SymbolRef& array, std::vector<Expr> indices) {
  return atom(load(array, std::move(indices)));
}

void Emitter::assign(const SymbolRef& variable, const Expr& value) { assign(variable, {}, value); }

void Emitter::assign(const SymbolRef& array, const std::vector<Expr>& indices, const Expr& value) {
  Stmt stmt{StmtKind::assign, where_, array};
  for (const Expr& index : indices) stmt.exprs.push_back(atom(index));
  stmt.exprs.push_back(atom(value));
  emit(std::move(stmt));
}

void Emitter::if_(const Expr& condition, const Body& then, const Body& otherwise, Hint hint) {
  Stmt stmt{StmtKind::if_, where_, {}, {atom(condition)}};
  stmt.hint = hint;
  stmt.blocks.push_back(block(then));
  if (otherwise) stmt.blocks.push_back(block(otherwise));
  emit(std::move(stmt));
}

void Emitter::for_(const Expr& lo, const Expr& hi, const Expr& step,
                   const std::function<void(const Expr&)>& body, const std::string& name, Hint hint) {
  const SymbolRef counter = make_symbol({SymbolKind::counter, name, lo->type, where_});
  Stmt stmt{StmtKind::for_, where_, counter, {atom(lo), atom(hi), atom(step)}};
  stmt.hint = hint;
  stmt.blocks.push_back(block([&] { body(ref(counter)); }));
  emit(std::move(stmt));
}

void Emitter::barrier() { emit({StmtKind::barrier}); }

}  // namespace kiln::ir
