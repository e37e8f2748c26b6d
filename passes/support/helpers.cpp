#include "passes/support/helpers.h"

#include <algorithm>
#include <bit>

#include "ir/core/operators.h"
#include "ir/core/tiles.h"

namespace kiln::passes {

using namespace ir;

bool same_atom(const Expr& a, const Expr& b) {
  return a->op == b->op && a->type == b->type && a->bits == b->bits && a->symbol == b->symbol;
}

Expr emit_size(Emitter& out, const Expr& size) {
  return out.atom(
      rewrite_expr(size, [](const Expr& node) { return fold_constants(without_short_circuit(node)); }));
}

Expr emit_guarded(Emitter& out, const Expr& condition, const Expr& value, const Emitter::Body& otherwise,
                  Hint hint) {
  const SymbolRef result = out.var("", zero(value->type));
  out.if_(condition, [&] { out.assign(result, value); }, otherwise, hint);
  return out.read(result);
}

void emit_halving(Emitter& out, Op combine, std::vector<Expr>& terms, std::size_t count) {
  while (terms.size() > count) {
    const std::size_t half = std::bit_ceil(terms.size()) / 2;
    for (std::size_t i = 0; i + half < terms.size(); ++i)
      terms[i] = out.atom(call(combine, {terms[i], terms[i + half]}));
    terms.resize(half);
  }
}

Expr flipped_bits(const Expr& value, const Kernel& kernel) {
  if (value->op != Op::bit_xor || !is_constant(value->args[1])) return {};
  const Expr& self = value->args[0];
  const bool is_self = self->op == Op::local_index ||
                       (self->op == Op::local_id && kernel.workgroup.at(self->bits) == kernel.invocations());
  return is_self ? value->args[1] : Expr();
}

std::uint32_t padded_pitch(const Symbol& array) {
  return extent(array, -1) + row_padding / static_cast<std::uint32_t>(size_of(array.type));
}

void walk_accesses(const Block& block,
                   const std::function<void(const SymbolRef& array, std::span<const Expr> indices)>& visit) {
  walk(block, [&](const Stmt& stmt) {
    if (is_store(stmt)) visit(stmt.symbol, stmt.indices());
    for (const Expr& expr : stmt.exprs) {
      if (is_access(expr)) visit(expr->symbol, indices_of(expr));
    }
  });
}

std::optional<std::uint64_t> constant_trips(std::span<const Expr> range) {
  if (!std::ranges::all_of(range, is_constant)) return std::nullopt;
  const auto less = [](const Expr& a, const Expr& b) {
    return fold_constants(ir::apply(Op::lt, {a, b}))->bits != 0;
  };
  const auto wide = [&](std::size_t i) { return as_constant(range[i])->cast(u64).bits(); };
  if (!less(range[0], range[1]) || !less(zero(range[2]->type), range[2])) return 0;
  return (wide(1) - wide(0) - 1) / wide(2) + 1;
}

}  // namespace kiln::passes
