#include "ir/builder/term.h"

#include <algorithm>
#include <array>
#include <unordered_map>

#include <fmt/core.h>

#include "ir/core/reject.h"
#include "ir/core/typing.h"
#include "ir/eval/arithmetic.h"

namespace kiln::detail {

namespace {

using ir::Op;

/// The operands that share one type: all but the condition of a `select`.
template <class T>
std::span<const T> typed_operands(Op op, std::span<const T> operands) {
  return operands.subspan(op == Op::select ? 1 : 0);
}

/// Literals of both kinds together fall back to the more general type.
DType join(DType a, DType b) { return a == f32 || b == f32 ? f32 : a == i32 || b == i32 ? i32 : u32; }

/// The value of an operation on integer constants that are not negative, unless it wraps: a size that wraps
/// must stay visible, so that it is refused.
std::optional<Scalar> exact_value(const ir::Expr& node) {
  if (!is_integer(node->type) || node->args.empty()) return std::nullopt;
  std::vector<Scalar> operands;
  for (const ir::Expr& arg : node->args) {
    const std::optional<Scalar> value = as_constant(arg);
    if (!value || !is_integer(arg->type) || value->to_int() < 0) return std::nullopt;
    operands.push_back(*value);
  }
  const std::int64_t a = operands.front().to_int();
  const std::int64_t b = operands.back().to_int();
  std::int64_t result = 0;
  switch (node->op) {
    case Op::cast: return ir::fit(a, node->type);
    case Op::sub: return ir::fit(a - b, node->type);
    case Op::add: return __builtin_add_overflow(a, b, &result) ? std::nullopt : ir::fit(result, node->type);
    case Op::mul: return __builtin_mul_overflow(a, b, &result) ? std::nullopt : ir::fit(result, node->type);
    case Op::shl: return b < 32 && a >> 31 == 0 ? ir::fit(a << b, node->type) : std::nullopt;
    case Op::div:
    case Op::rem:
    case Op::shr:
    case Op::ceil_div:
    case Op::min:
    case Op::max: return ir::compute(node->op, node->type, operands);
    default: return std::nullopt;
  }
}

ir::Expr folded(const ir::Expr& node) {
  const std::optional<Scalar> value = exact_value(node);
  return value ? ir::constant(*value, node->where) : node;
}

}  // namespace

Expr Build::expr(ExprState term) {
  Expr result;
  result.term_ = std::make_shared<const ExprState>(std::move(term));
  return result;
}

const ExprState& Build::term(const Expr& expr, Where where) {
  if (expr.term_) return *expr.term_;
  fail(where, ErrorCode::invalid_program, "an Expr is used that has no value",
       "assign it a value first, and do not use one that has been moved from.");
}

const Storage& Build::storage(const Var& variable, Where where) {
  if (variable.storage_) return *variable.storage_;
  fail(where, ErrorCode::invalid_program, "a Var is used that has been moved from",
       "use the Var that it was moved to, or pass it as `const Var&`.");
}

void Build::watch(const Site& site, std::shared_ptr<Recorder> recorder, bool has_effect) {
  site.recorder_ = std::move(recorder);
  site.has_effect_ = site.has_effect_ || has_effect;
}

Call::Call(Where where, std::shared_ptr<Recorder> recorder) : where_(where), recorder_(std::move(recorder)) {
  if (recorder_) recorder_->expect_unfinished(where_);
}

void Call::fail(ErrorCode code, std::string message, std::string fix) const {
  detail::fail(where_, code, std::move(message), std::move(fix));
}

void Call::adopt(const std::shared_ptr<Recorder>& recorder, ScopeId scope, const std::string& what) {
  if (recorder_ && recorder != recorder_) {
    fail(ErrorCode::invalid_program,
         fmt::format("{} belongs to another builder: that of {}, not that of {}", what,
                     ir::in_quotes(recorder->module().name), ir::in_quotes(recorder_->module().name)),
         "declare it again in this builder: programs share nothing.");
  }
  recorder_ = recorder;
  recorder_->expect_unfinished(where_);
  if (recorder_->is_open(scope)) return;
  fail(ErrorCode::unknown_name, what + " is used outside its scope: the block in which it was made has ended",
       "to take a value out of a block, declare a k.var before the block and assign to it inside; between "
       "kernels, use a buffer.");
}

const ExprState& Call::take(const Expr& expr) {
  const ExprState& term = Build::term(expr, where_);
  if (term.recorder) {
    adopt(term.recorder, term.scope,
          term.node->op == Op::ref ? ir::in_quotes(term.node->symbol->name) : "a value");
  }
  atomic_ = std::max(atomic_, term.atomic);
  return term;
}

ir::SymbolRef Call::take(const Storage& storage) {
  adopt(storage.recorder, storage.scope, ir::in_quotes(storage.symbol->name));
  return storage.symbol;
}

ir::Expr Call::take_load(const Element& element) {
  const ir::Expr& node = take(element).node;
  if (node->op == Op::load) return node;
  fail(ErrorCode::invalid_program, "an Element is written that has been rebound to another value",
       "name the element where it is written, as in `a(i) = x` or `atomic_add(a(i), x)`.");
}

void Call::check(const ir::Expr& node) const {
  if (recorder_) return ir::check_node(recorder_->module(), node);
  ir::Node located = *node;
  located.where = {0, where_.line(), where_.column()};
  ir::check_node({.name = {}, .sources = {{where_.file_name()}}}, ir::Expr(std::move(located)));
}

ir::Expr Call::fitted(Scalar literal, DType type) const {
  if (const std::optional<Scalar> value = ir::fit(literal, type)) return ir::constant(*value, span());
  std::string fix = "give the other operands a type that holds it, or convert it on purpose with `cast`.";
  if (type == boolean) fix = "write `true` or `false`, or a comparison.";
  if (is_integer(type) && is_float(literal.type()))
    fix = "write a whole number, or cast the rest to a float type.";
  fail(ErrorCode::type_mismatch,
       fmt::format("the literal {} does not fit {}", literal.to_string(), name_of(type)), fix);
}

ir::Expr Call::with_type(const ir::Expr& untyped, DType type) const {
  // What has no type is never a bool, so a bool is the condition of a `select`, and stays as it is.
  const auto is_condition = [](const ir::Expr& expr) { return expr->type == boolean; };
  std::unordered_map<const ir::Node*, ir::Expr> done;
  for (const ir::Expr& old : ir::post_order(untyped, is_condition)) {
    if (old->op == Op::constant) {
      done.emplace(old.get(), fitted(*as_constant(old), type));
      continue;
    }
    std::vector<ir::Expr> args;
    for (const ir::Expr& arg : old->args) args.push_back(is_condition(arg) ? arg : done.at(arg.get()));
    const ir::Expr node = ir::apply(old->op, std::move(args), span());
    check(node);
    if (recorder_) recorder_->made(node, old.get());
    done.emplace(old.get(), folded(node));
  }
  return done.at(untyped.get());
}

ir::Expr Call::typed(const Expr& expr, std::optional<DType> wanted) {
  const ExprState& term = take(expr);
  return term.fallback ? with_type(term.node, wanted.value_or(*term.fallback)) : term.node;
}

std::vector<ir::Expr> Call::typed_each(const Dims& exprs) {
  std::vector<ir::Expr> nodes;
  nodes.reserve(exprs.size());
  for (const Expr& expr : exprs) nodes.push_back(typed(expr));
  return nodes;
}

DType Call::common_type(std::span<const Expr> operands) {
  DType type = u32;
  for (const Expr& operand : operands) {
    const ExprState& term = take(operand);
    if (!term.fallback) return term.node->type;
    type = join(type, *term.fallback);
  }
  return type;
}

Expr Call::operation(Op op, std::span<const Expr> operands) {
  for (std::size_t i = 0; i < operands.size(); ++i) {
    const StepId atomic = take(operands[i]).atomic;
    if (i == 0 || !ir::is_lazy(op) || atomic == 0 || !recorder_->is_running(atomic)) continue;
    fail(ErrorCode::invalid_program,
         "an atomic always runs, so it may not stand in an arm of `select`, or right of `&&` or `||`",
         "put it in a k.if_; or, if it is meant always to run, name its result first with k.let.");
  }
  const ir::OpInfo& row = ir::info(op);
  const std::span<const Expr> shared = typed_operands(op, operands);
  const bool all_literals =
      std::ranges::all_of(shared, [&](const Expr& x) { return take(x).fallback.has_value(); });
  DType type = common_type(shared);
  if (all_literals && !row.accepts(type) && row.accepts(f32)) type = f32;
  if (all_literals && op == Op::neg) type = join(type, i32);
  const bool stays_untyped = all_literals && !row.gives_bool;

  std::vector<ir::Expr> args;
  if (op == Op::select) args.push_back(typed(operands[0], boolean));
  for (const Expr& operand : shared)
    args.push_back(stays_untyped ? take(operand).node : typed(operand, type));
  if (!stays_untyped) return value(ir::apply(op, std::move(args), span()));

  // The mistakes that no context could mend are reported now.
  std::vector<ir::Expr> samples(args.size(), ir::constant(type, 0));
  if (op == Op::select) samples[0] = args[0];
  check(ir::apply(op, std::move(samples), span()));
  const ir::Expr node = ir::apply(op, std::move(args), span());
  if (recorder_) recorder_->made(node);
  return wrap(node, type);
}

Expr Call::conversion(Op op, DType type, const Expr& operand) {
  const ExprState& term = take(operand);
  if (op == Op::cast && term.fallback && term.node->op == Op::constant) {
    return wrap(ir::constant(as_constant(term.node)->cast(type)));
  }
  const ir::Expr node = typed(operand);
  if (node->type != type) return value(ir::convert(op, type, node, span()));
  return term.fallback ? wrap(node) : operand;
}

Expr Call::value(const ir::Expr& node) {
  check(node);
  if (recorder_) recorder_->made(node);
  return wrap(folded(node));
}

Element Call::load(const Storage& array, const Dims& indices, const Site& site) {
  take(array);
  recorder_->expect_in_kernel("an element of " + ir::in_quotes(array.symbol->name), where_);
  const ir::Expr node = ir::load(array.symbol, typed_each(indices), span());
  check(node);
  recorder_->made_load(node, site);
  return Build::element(wrap(node));
}

Expr Call::effect(const ir::Expr& node, const Site& site) {
  const std::string name = ir::in_quotes(ir::info(node->op).name);
  if (!recorder_) {
    fail(ErrorCode::invalid_program,
         name + " is given only constants, so it cannot tell which kernel it is in",
         "name the constant first with k.let.");
  }
  recorder_->expect_in_kernel(name, where_);
  check(node);
  const StepId step = recorder_->run_effect(node, site);
  if (ir::is_atomic(node->op)) atomic_ = step;
  return wrap(node);
}

Expr Call::wrap(ir::Expr node, std::optional<DType> fallback) const {
  return Build::expr({recorder_, std::move(node), recorder_ ? recorder_->scope() : 0, fallback, atomic_});
}

std::uint32_t constant_size(Call& call, const Expr& size, const std::string& what) {
  const std::optional<Scalar> value = as_constant(call.typed(size));
  const std::optional<Scalar> fitting = value ? ir::fit(*value, u32) : std::nullopt;
  if (fitting && fitting->bits() > 0) return static_cast<std::uint32_t>(fitting->bits());
  call.fail(ErrorCode::invalid_program,
            fmt::format("{} must be a constant, and at least 1, but is {}", what, size.to_string()),
            "give a whole number; only buffers and group counts may depend on params.");
}

}  // namespace kiln::detail
