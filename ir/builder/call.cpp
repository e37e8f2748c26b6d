#include "ir/builder/call.h"

#include <algorithm>
#include <array>

#include <fmt/core.h>

#include "ir/core/reject.h"
#include "ir/core/typing.h"
#include "ir/eval/arithmetic.h"
#include "ir/eval/formulas.h"

namespace kiln::detail {

namespace {

using ir::Op;

/// Folds arithmetic on sizes: on integer constants that are not negative. A size that wraps must stay
/// visible, so that it is refused.
ir::Expr folded(const ir::Expr& node) {
  constexpr std::array ops = {Op::cast, Op::add, Op::sub, Op::mul, Op::div,     Op::rem,
                              Op::shl,  Op::shr, Op::min, Op::max, Op::ceil_div};
  const auto is_size = [](const ir::Expr& arg) {
    return is_integer(arg->type) && arg->op == Op::constant && as_constant(arg)->to_int() >= 0;
  };
  if (std::ranges::count(ops, node->op) == 0 || !is_integer(node->type) ||
      !std::ranges::all_of(node->args, is_size))
    return node;
  return ir::rewrite_expr(ir::overflows(node), ir::fold_constants)->bits == 0 ? ir::fold_constants(node)
                                                                              : node;
}

}  // namespace

Expr Build::expr(ExprState state) {
  Expr result;
  result.state_ = std::make_shared<const ExprState>(std::move(state));
  return result;
}

const ExprState& Build::state(const Expr& expr, Where where) {
  if (expr.state_) return *expr.state_;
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
  const ExprState& state = Build::state(expr, where_);
  if (state.recorder) {
    adopt(state.recorder, state.scope,
          state.node->op == Op::ref ? ir::in_quotes(state.node->symbol->name) : "a value");
  }
  atomic_ = std::max(atomic_, state.atomic);
  return state;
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

ir::Expr Call::typed(const Expr& expr, std::optional<DType> wanted) {
  const ExprState& state = take(expr);
  if (!state.untyped) return state.node;
  const DType type = wanted.value_or(ir::default_type(*state.untyped));
  return ir::give_type(state.node, [&](const ir::Expr& old, std::vector<ir::Expr> args) {
    if (args.empty()) return fitted(*as_constant(old), type);
    const ir::Expr node = ir::apply(old->op, std::move(args), span());
    check(node);
    if (recorder_) recorder_->made(node, old.get());
    return folded(node);
  });
}

std::vector<ir::Expr> Call::typed_each(const Dims& exprs) {
  std::vector<ir::Expr> nodes;
  nodes.reserve(exprs.size());
  for (const Expr& expr : exprs) nodes.push_back(typed(expr));
  return nodes;
}

std::vector<ir::MaybeTyped> Call::take_each(std::span<const Expr> exprs) {
  std::vector<ir::MaybeTyped> all;
  all.reserve(exprs.size());
  for (const Expr& expr : exprs) {
    const ExprState& state = take(expr);
    all.emplace_back(state.node, state.untyped);
  }
  return all;
}

DType Call::common_type(std::span<const Expr> operands) { return ir::common_type(take_each(operands)); }

Expr Call::operation(Op op, std::span<const Expr> operands) {
  for (std::size_t i = 0; i < operands.size(); ++i) {
    const StepId atomic = take(operands[i]).atomic;
    if (i == 0 || !ir::is_lazy(op) || atomic == 0 || !recorder_->is_running(atomic)) continue;
    fail(ErrorCode::invalid_program,
         "an atomic always runs, so it may not stand in an arm of `select`, or right of `&&` or `||`",
         "put it in a k.if_; or, if it is meant always to run, name its result first with k.let.");
  }
  auto [untyped, type] = ir::infer_operation(op, take_each(operands));
  std::vector<ir::Expr> args;
  args.reserve(operands.size());
  for (const Expr& operand : operands) {
    const bool is_condition = op == Op::select && args.empty();
    args.push_back(is_condition ? typed(operand, boolean)
                   : untyped    ? take(operand).node
                                : typed(operand, type));
  }
  if (!untyped) return value(ir::apply(op, std::move(args), span()));
  untyped->sign |= op == Op::neg;

  // The mistakes that no context could mend are reported now.
  std::vector<ir::Expr> samples(args.size(), ir::constant(type, 0));
  if (op == Op::select) samples[0] = args[0];
  check(ir::apply(op, std::move(samples), span()));
  const ir::Expr node = ir::apply(op, std::move(args), span());
  if (recorder_) recorder_->made(node);
  return wrap(node, untyped);
}

Expr Call::conversion(Op op, DType type, const Expr& operand) {
  const ExprState& state = take(operand);
  if (op == Op::cast && state.untyped && state.node->op == Op::constant) {
    return wrap(ir::constant(as_constant(state.node)->cast(type)));
  }
  const ir::Expr node = typed(operand);
  if (node->type != type) return value(ir::convert(op, type, node, span()));
  return state.untyped ? wrap(node) : operand;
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

Expr Call::wrap(ir::Expr node, std::optional<ir::LiteralNeeds> untyped) const {
  return Build::expr({recorder_, std::move(node), recorder_ ? recorder_->scope() : 0, untyped, atomic_});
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
