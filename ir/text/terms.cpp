#include "ir/text/terms.h"

#include <algorithm>

#include <fmt/core.h>

#include "ir/core/reject.h"
#include "ir/core/syntax.h"
#include "ir/core/typing.h"
#include "ir/eval/arithmetic.h"

namespace kiln::ir {

namespace {

bool is_draft(const Term& term) { return std::holds_alternative<Draft>(term); }

/// The type of the same kind as `like` that has `bytes` bytes.
DType resized(DType like, std::size_t bytes) {
  for (const DType type : {u8, i8, u16, i16, f16, u32, i32, f32, u64, i64, f64}) {
    if (size_of(type) == bytes && is_float(type) == is_float(like) && is_signed(type) == is_signed(like)) {
      return type;
    }
  }
  return like;
}

}  // namespace

void Terms::Needs::add(const Needs& other) {
  floating |= other.floating;
  sign |= other.sign;
  past_32_bits |= other.past_32_bits;
  past_i64 |= other.past_i64;
}

Term Terms::add(Entry entry) {
  drafts_.push_back(std::move(entry));
  return Draft{drafts_.size() - 1};
}

Term Terms::literal(const Literal& value, Span where) {
  const Needs needs{.floating = value.is_float(),
                    .sign = value.is_negative(),
                    .past_32_bits = !value.fit(u32) && !value.fit(i32),
                    .past_i64 = !value.fit(i64) && !value.is_negative()};
  return add({.where = where, .literal = value, .needs = needs});
}

Term Terms::operation(Op op, std::vector<Term> operands, Span where, std::uint32_t run) {
  if (const Literal* bare = bare_literal(operands.front()); bare != nullptr && op == Op::neg) {
    return literal(bare->negated(), where);
  }
  Entry entry{.op = op, .where = where, .run = run, .operands = std::move(operands)};
  const std::span<const Term> alike = typed_alike(op, entry.operands);
  const OpInfo& row = info(op);
  DType type = boolean;
  if (!std::ranges::all_of(alike, is_draft)) {
    type = common_type(alike);
  } else if (row.types != type_bit(boolean)) {
    entry.needs = needs_of(alike);
    entry.needs.floating |= !row.accepts(u32);
    if (!row.gives_bool) return add(std::move(entry));
    type = type_for(entry.needs, Width::narrow);
  }
  std::vector<Expr> args;
  args.reserve(entry.operands.size());
  for (const Term& operand : entry.operands) args.push_back(with_type(operand, type));
  return build(entry, type, std::move(args));
}

Expr Terms::conversion(Op op, DType type, const Term& operand, Span where) {
  const Literal* bare = bare_literal(operand);
  if (op == Op::cast) {
    return bare != nullptr ? constant(bare->cast(type), where)
                           : checked(convert(op, type, without_context(operand), where));
  }
  const DType natural = type_for(needs_of({&operand, 1}), Width::narrow);
  // 64-bit constants are signed for the sake of arithmetic; a pattern of bits need not be.
  const DType from = natural == i64 && !needs_of({&operand, 1}).sign ? u64 : natural;
  Expr result = checked(convert(op, type, with_type(operand, resized(from, size_of(type))), where));
  return bare != nullptr ? constant(Scalar::from_bits(type, result->args[0]->bits), where) : result;
}

Expr Terms::checked(Expr expr) const {
  check_node(module_, expr);
  return expr;
}

Expr Terms::build(const Entry& entry, DType type, std::vector<Expr> args) const {
  if (is_collective(entry.op)) return checked(collective(entry.op, std::move(args), entry.run, entry.where));
  if (entry.op != Op::constant) return checked(apply(entry.op, std::move(args), entry.where));
  if (const std::optional<Scalar> value = entry.literal.fit(type)) return constant(*value, entry.where);
  reject(module_, {ErrorCode::type_mismatch, entry.where,
                   fmt::format("this {} does not fit {}, the type that it takes here",
                               entry.literal.is_float() ? "float" : "number", name_of(type)),
                   entry.literal.how_to_fit(type)});
}

Expr Terms::with_type(const Term& term, DType type) const {
  if (!is_draft(term)) return std::get<Expr>(term);
  struct Frame {
    const Entry* entry;
    std::vector<Expr> args = {};
  };
  std::vector<Frame> stack = {{&drafts_[std::get<Draft>(term).index]}};
  while (true) {
    Frame& top = stack.back();
    if (top.args.size() == top.entry->operands.size()) {
      Expr done = build(*top.entry, type, std::move(top.args));
      stack.pop_back();
      if (stack.empty()) return done;
      stack.back().args.push_back(std::move(done));
    } else if (const Term& next = top.entry->operands[top.args.size()]; is_draft(next)) {
      stack.push_back({&drafts_[std::get<Draft>(next).index]});
    } else {
      top.args.push_back(std::get<Expr>(next));
    }
  }
}

Expr Terms::without_context(const Term& term, Width width) const {
  return with_type(term, common_type({&term, 1}, width));
}

DType Terms::common_type(std::span<const Term> terms, Width width) const {
  const auto typed = std::ranges::find_if_not(terms, is_draft);
  return typed != terms.end() ? std::get<Expr>(*typed)->type : type_for(needs_of(terms), width);
}

const Literal* Terms::bare_literal(const Term& term) const {
  if (!is_draft(term)) return nullptr;
  const Entry& entry = drafts_[std::get<Draft>(term).index];
  return entry.op == Op::constant ? &entry.literal : nullptr;
}

Terms::Needs Terms::needs_of(std::span<const Term> terms) const {
  Needs needs;
  for (const Term& term : terms) {
    if (is_draft(term)) needs.add(drafts_[std::get<Draft>(term).index].needs);
  }
  return needs;
}

DType Terms::type_for(const Needs& needs, Width width) const {
  if (wide_ || width == Width::wide) return needs.floating ? f64 : needs.past_i64 ? u64 : i64;
  if (needs.floating) return f32;
  if (width == Width::as_needed && needs.past_32_bits) return needs.sign ? i64 : u64;
  return needs.sign ? i32 : u32;
}

Scalar evaluate_constant(const Module& module, const Expr& expr, std::string_view role) {
  const Expr folded = rewrite_expr(expr, [&](const Expr& node) {
    if (node->op == Op::constant) return node;
    if (node->symbol || node->args.empty() || is_collective(node->op)) {
      reject(module, {ErrorCode::invalid_program, node->where,
                      fmt::format("{} must be known when the program is read, and {} is not", role,
                                  in_quotes(node->symbol ? node->symbol->name : info(node->op).name)),
                      "use only literals and `const` names here.", node->symbol.get()});
    }
    std::vector<Scalar> operands;
    operands.reserve(node->args.size());
    for (const Expr& arg : node->args) operands.push_back(*as_constant(arg));
    return constant(compute(node->op, node->type, operands));
  });
  return *as_constant(folded);
}

}  // namespace kiln::ir
