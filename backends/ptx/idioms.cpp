#include "backends/ptx/idioms.h"

#include <algorithm>

#include "passes/support/helpers.h"

namespace kiln::ptx {

using namespace ir;

namespace {

/// The operation that made `atom`, if it is an `op`; or null.
Expr made_by(Op op, const Expr& atom, const Definitions& definitions) {
  const auto found = atom ? definitions.find(atom->symbol.get()) : definitions.end();
  return found != definitions.end() && found->second->op == op ? found->second : Expr();
}

/// The x of `u32(bitcast<u16>(half(x)))`, or null.
Expr rounded(Expr atom, DType half, const Definitions& definitions) {
  for (const auto& [op, type] :
       {std::pair(Op::cast, u32), std::pair(Op::bitcast, u16), std::pair(Op::cast, half)}) {
    const Expr value = made_by(op, atom, definitions);
    atom = value && value->type == type ? value->args[0] : Expr();
  }
  return atom;
}

}  // namespace

Expr flipped_bits(const Expr& source, const Definitions& definitions, const Kernel& kernel) {
  const Expr flip = made_by(Op::bit_xor, source, definitions);
  return flip ? passes::flipped_bits(flip, kernel) : Expr();
}

std::optional<std::array<Expr, 2>> rounded_pair(const Expr& word, DType half,
                                                const Definitions& definitions) {
  const Expr shift = word->op == Op::bit_or ? made_by(Op::shl, word->args[1], definitions) : Expr();
  if (!shift || as_constant(shift->args[1]) != Scalar(16U)) return {};
  const Expr low = rounded(word->args[0], half, definitions),
             high = rounded(shift->args[0], half, definitions);
  return low && high ? std::optional(std::array{low, high}) : std::nullopt;
}

std::optional<Copy> copy_at(std::span<const Stmt> stmts) {
  const std::size_t lanes = stmts.empty() ? 1 : stmts[0].lanes;
  if (lanes == 1 || stmts[0].kind != StmtKind::let || stmts.size() < 2 * lanes || stmts[lanes].lanes != lanes)
    return {};
  const Copy copy{stmts.first(lanes), stmts.subspan(lanes, lanes)};
  const auto passes_on = [](const Stmt& load, const Stmt& store) {
    return passes::is_store(store) && store.value()->symbol == load.symbol;
  };
  const bool fits =
      lanes * size_of(stmts[0].symbol->type) >= 4 && std::ranges::equal(copy.loads, copy.stores, passes_on);
  return fits ? std::optional(copy) : std::nullopt;
}

std::optional<Copy> zero_filled_copy(const Stmt& branch) {
  if (branch.hint != Hint::streamed || !branch.has_else()) return {};
  const auto is_arithmetic_let = [](const Stmt& stmt) {
    return stmt.kind == StmtKind::let && !touches_state(stmt.value());
  };
  const std::span<const Stmt> rest(std::ranges::find_if_not(branch.blocks[0], is_arithmetic_let),
                                   branch.blocks[0].end());
  const std::optional<Copy> copy = copy_at(rest);
  if (!copy || rest.size() != 2 * copy->loads.size()) return {};
  const std::span<const Stmt> otherwise = branch.blocks[1];
  const std::size_t lanes = copy->stores.size();
  const auto stores_zero = [](const Stmt& stmt) {
    return passes::is_store(stmt) && passes::is_constant(stmt.value()) && stmt.value()->bits == 0;
  };
  const bool fills = otherwise.size() >= lanes && otherwise.last(lanes)[0].lanes == lanes &&
                     std::ranges::all_of(otherwise.last(lanes), stores_zero);
  return fills ? copy : std::nullopt;
}

}  // namespace kiln::ptx
