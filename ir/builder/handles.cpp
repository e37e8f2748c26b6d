// Expr, Var, Element and Array.

#include <algorithm>
#include <unordered_map>

#include "ir/builder/call.h"
#include "ir/text/print.h"

namespace kiln {

using detail::Build;
using detail::Call;
using ir::Op;

namespace {

/// Whether the graph is short even when it is written out as a tree.
bool is_short(const ir::Expr& root) {
  constexpr std::size_t most = 40;
  std::unordered_map<const ir::Node*, std::size_t> sizes;
  return std::ranges::all_of(ir::post_order(root), [&](const ir::Expr& expr) {
    std::size_t size = 1;
    for (const ir::Expr& arg : expr->args) size += sizes.at(arg.get());
    sizes.emplace(expr.get(), size);
    return size <= most;
  });
}

/// The expression's node, with the type that it has out of context. It may be out of scope.
ir::Expr settled(const Expr& expr) {
  const detail::ExprState& state = Build::state(expr);
  if (!state.untyped || state.node->op == Op::constant) return state.node;
  return Call(detail::Where()).typed(Build::expr({.node = state.node, .untyped = state.untyped}));
}

void assign(const Var& variable, std::optional<Op> compound, const Operand& value) {
  Call call(Build::where(value));
  const ir::SymbolRef symbol = call.take(Build::storage(variable, Build::where(value)));
  call.recorder()->add({.kind = ir::StmtKind::assign,
                        .where = call.span(),
                        .symbol = symbol,
                        .exprs = {call.typed(Build::value(value), symbol->type)},
                        .compound = compound});
}

void assign(const Element& element, std::optional<Op> compound, const Operand& value) {
  Call call(Build::where(value));
  const ir::Expr load = call.take_load(element);
  std::vector<ir::Expr> exprs = load->args;
  exprs.push_back(call.typed(Build::value(value), load->type));
  call.recorder()->add({.kind = ir::StmtKind::assign,
                        .where = load->where,
                        .symbol = load->symbol,
                        .exprs = std::move(exprs),
                        .compound = compound});
}

}  // namespace

Expr::Expr(Scalar value) : Expr(Build::expr({.node = ir::constant(value)})) {}

Expr::Expr(const Var& variable, const Site& site) {
  Call call(Build::where(site));
  const ir::SymbolRef symbol = call.take(Build::storage(variable, Build::where(site)));
  *this = call.value(ir::ref(symbol, call.span()));
}

Expr Expr::literal(Scalar number) {
  if (number.type() == boolean) return number;
  const bool is_negative = is_signed(number.type()) && number.to_int() < 0;
  return Build::expr({.node = ir::constant(number), .untyped = {{is_float(number.type()), is_negative}}});
}

DType Expr::type() const {
  const detail::ExprState& state = Build::state(*this);
  return state.untyped ? ir::default_type(*state.untyped) : state.node->type;
}

std::optional<Scalar> Expr::constant() const { return as_constant(settled(*this)); }

std::string Expr::to_string() const {
  const ir::Expr node = settled(*this);
  if (node->op == Op::constant) return as_constant(node)->to_string();
  return is_short(node) ? ir::print(node) : "(a long expression)";
}

DType Var::type() const { return Build::storage(*this).symbol->type; }

void Var::operator=(const Operand& value) const& { assign(*this, std::nullopt, value); }
void Var::operator+=(const Operand& value) const { assign(*this, Op::add, value); }
void Var::operator-=(const Operand& value) const { assign(*this, Op::sub, value); }
void Var::operator*=(const Operand& value) const { assign(*this, Op::mul, value); }
void Var::operator/=(const Operand& value) const { assign(*this, Op::div, value); }
void Var::operator%=(const Operand& value) const { assign(*this, Op::rem, value); }
void Var::operator&=(const Operand& value) const { assign(*this, Op::bit_and, value); }
void Var::operator|=(const Operand& value) const { assign(*this, Op::bit_or, value); }
void Var::operator^=(const Operand& value) const { assign(*this, Op::bit_xor, value); }
void Var::operator<<=(const Operand& value) const { assign(*this, Op::shl, value); }
void Var::operator>>=(const Operand& value) const { assign(*this, Op::shr, value); }

void Element::operator=(const Operand& value) && { assign(*this, std::nullopt, value); }
void Element::operator+=(const Operand& value) && { assign(*this, Op::add, value); }
void Element::operator-=(const Operand& value) && { assign(*this, Op::sub, value); }
void Element::operator*=(const Operand& value) && { assign(*this, Op::mul, value); }
void Element::operator/=(const Operand& value) && { assign(*this, Op::div, value); }
void Element::operator%=(const Operand& value) && { assign(*this, Op::rem, value); }
void Element::operator&=(const Operand& value) && { assign(*this, Op::bit_and, value); }
void Element::operator|=(const Operand& value) && { assign(*this, Op::bit_or, value); }
void Element::operator^=(const Operand& value) && { assign(*this, Op::bit_xor, value); }
void Element::operator<<=(const Operand& value) && { assign(*this, Op::shl, value); }
void Element::operator>>=(const Operand& value) && { assign(*this, Op::shr, value); }

DType Array::type() const { return storage_->symbol->type; }

const Dims& Array::shape() const { return storage_->shape; }

Element Array::operator()(const Operand& i0, const Operand& i1, const Operand& i2, const Operand& i3,
                          const Operand& i4, const Operand& i5, const Operand& i6, const Operand& i7,
                          const Site& site) const {
  Dims indices;
  for (const Operand* index : {&i0, &i1, &i2, &i3, &i4, &i5, &i6, &i7}) {
    if (Build::is_given(*index)) indices.push_back(Build::value(*index));
  }
  return at(indices, site);
}

Element Array::at(const Dims& indices, const Site& site) const {
  return Call(Build::where(site)).load(*storage_, indices, site);
}

}  // namespace kiln
