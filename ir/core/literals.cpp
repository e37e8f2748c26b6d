#include "ir/core/literals.h"

#include <algorithm>
#include <unordered_map>

namespace kiln::ir {

namespace {

/// Absent if one of them has a type.
std::optional<LiteralNeeds> joint_needs(std::span<const MaybeTyped> operands) {
  LiteralNeeds all;
  for (const auto& [node, needs] : operands) {
    if (!needs) return std::nullopt;
    all = {all.floating || needs->floating, all.sign || needs->sign, all.past_32_bits || needs->past_32_bits,
           all.past_i64 || needs->past_i64};
  }
  return all;
}

}  // namespace

DType default_type(const LiteralNeeds& needs, Width width) {
  if (width == Width::wide) return needs.floating ? f64 : needs.past_i64 ? u64 : i64;
  if (needs.floating) return f32;
  if (width == Width::as_needed && needs.past_32_bits) return needs.sign ? i64 : u64;
  return needs.sign ? i32 : u32;
}

DType common_type(std::span<const MaybeTyped> operands, Width width) {
  const auto typed = std::ranges::find_if(operands, [](const MaybeTyped& each) { return !each.untyped; });
  return typed != operands.end() ? typed->node->type : default_type(*joint_needs(operands), width);
}

OperationTyping infer_operation(Op op, std::span<const MaybeTyped> operands, Width width) {
  const std::span<const MaybeTyped> alike = typed_alike(op, operands);
  std::optional<LiteralNeeds> needs = joint_needs(alike);
  if (!needs) return {{}, common_type(alike)};
  const OpInfo& row = info(op);
  if (row.types == type_bit(boolean)) return {{}, boolean};
  if (is_dot4(op)) return {{}, u32};
  needs->floating |= !row.accepts(u32);
  return {row.gives ? std::nullopt : needs, default_type(*needs, width)};
}

Expr give_type(const Expr& untyped, const std::function<Expr(const Expr&, std::vector<Expr>)>& build) {
  if (untyped->args.empty()) return build(untyped, {});
  std::unordered_map<const Node*, Expr> done;
  for (std::vector<const Expr*> pending = {&untyped}; !pending.empty();) {
    const Expr& expr = *pending.back();
    const std::span<const Expr> alike = typed_alike<Expr>(expr->op, expr->args);
    const auto next = std::ranges::find_if(alike, [&](const Expr& arg) { return !done.contains(arg.get()); });
    if (next != alike.end()) {
      pending.push_back(&*next);
      continue;
    }
    std::vector<Expr> args = expr->args;
    for (const Expr& arg : alike)
      args[static_cast<std::size_t>(&arg - expr->args.data())] = done.at(arg.get());
    done.emplace(expr.get(), build(expr, std::move(args)));
    pending.pop_back();
  }
  return done.at(untyped.get());
}

}  // namespace kiln::ir
