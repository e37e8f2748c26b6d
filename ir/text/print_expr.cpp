#include "ir/text/print_expr.h"

#include <cmath>
#include <variant>
#include <vector>

#include <fmt/core.h>

#include "ir/core/literals.h"
#include "ir/core/syntax.h"
#include "ir/core/tiles.h"
#include "ir/text/literal.h"
#include "ir/text/print.h"

namespace kiln::ir {

namespace {

bool is_odd_nan(Scalar value) {
  return is_float(value.type()) && std::isnan(value.to_double()) &&
         value != Literal::read("nan")->cast(value.type());
}

/// Whether the constant is written as a literal that takes its type from its context.
bool is_untyped(Scalar value) { return value.type() != boolean && !is_odd_nan(value); }

std::string constant_text(Scalar value, Context context) {
  const DType type = value.type();
  if (is_odd_nan(value)) return fmt::format("bitcast<{}>({:#x})", name_of(type), value.bits());
  std::string text = value.to_string();
  if (is_float(type) && text.find_first_of(".en") == std::string::npos) text += ".0";
  const DType by_default = is_float(type) ? f32 : text.starts_with('-') ? i32 : u32;
  const bool is_clear = context == Context::given || (context == Context::none && type == by_default);
  return is_clear || type == boolean ? text : fmt::format("{}({})", name_of(type), text);
}

/// Works from a stack of what is still to be written, so that depth costs no recursion.
class ExprPrinter {
 public:
  ExprPrinter(std::string& out, const Renames& renames) : out_(out), renames_(renames) {}

  void run(const Expr& root, Context context) {
    std::vector<Piece> stack = {Operand{&root, context}};
    while (!stack.empty()) {
      const Piece piece = std::move(stack.back());
      stack.pop_back();
      if (const auto* text = std::get_if<std::string>(&piece)) {
        out_ += *text;
        continue;
      }
      expand(std::get<Operand>(piece));
      for (; !pieces_.empty(); pieces_.pop_back()) stack.push_back(std::move(pieces_.back()));
    }
  }

 private:
  struct Operand {
    const Expr* expr;
    Context context;
    bool is_settled = false;  // Whether `context` already allows for what the expression shows by itself.
  };
  using Piece = std::variant<std::string, Operand>;

  void text(std::string_view text) { pieces_.emplace_back(std::string(text)); }

  void expand(Operand item) {
    const Expr& expr = *item.expr;
    const OpInfo& op = info(expr->op);
    if (expr->op == Op::constant) return text(constant_text(*as_constant(expr), item.context));
    if (expr->op == Op::ref) return text(printed_name(*expr->symbol, renames_));
    if (expr->op == Op::local_index) return text(op.name);
    if (op.form == Form::id) return text(fmt::format("{}.{}", op.name, axis_names[expr->bits]));
    // Where nothing else shows the type that operands share, the first of them must.
    const bool is_given = item.context == Context::given && !op.gives;
    const bool must_show =
        !is_given && ((item.is_settled && !op.gives) || !shows_type(typed_alike<Expr>(expr->op, expr->args)));
    first_alike_ = must_show ? Context::none : Context::given;
    if (expr->op == Op::select) {
      operand(expr, 0);
      text(" ? ");
      operand(expr, 1);
      text(" : ");
      operand(expr, 2);
    } else if (op.form == Form::infix) {
      operand(expr, 0);
      text(fmt::format(" {} ", op.name));
      operand(expr, 1);
    } else if (op.form == Form::prefix) {
      text(op.name);
      operand(expr, 0);
    } else if (expr->op == Op::load) {
      element(expr);
    } else if (expr->op == Op::slice) {
      text(is_transposed(expr) ? "transpose(" : "");
      expr->args.empty() ? text(printed_name(*expr->symbol, renames_)) : element(expr);
      text(is_transposed(expr) ? ")" : "");
    } else if (expr->op == Op::matrix_load || expr->op == Op::matrix_step) {
      instruction(expr);
    } else {
      call(expr);
    }
  }

  void element(const Expr& expr) {
    text(printed_name(*expr->symbol, renames_) + "[");
    operands(expr, 0, indices_of(expr).size());
    text("]");
  }

  /// Only dumps have these, and the parser does not read them.
  void instruction(const Expr& expr) {
    text(expr->op == Op::matrix_step
             ? fmt::format("matrix_step<{}, {}>(", name_of(left_type(expr)), name_of(right_type(expr)))
         : transposes(expr) ? "matrix_load<transposed>("
                            : "matrix_load(");
    expr->symbol ? element(expr) : operands(expr, 0, expr->args.size());
    text(fmt::format(").{}", part_of(expr)));
  }

  void call(const Expr& expr) {
    text(expr->op == Op::cast ? name_of(expr->type) : info(expr->op).name);
    text(expr->op == Op::bitcast ? fmt::format("<{}>(", name_of(expr->type)) : "(");
    const bool has_element = is_atomic(expr->op) || is_matrix_instruction(expr->op);
    if (has_element) {
      element(expr);
      text(info(expr->op).arity > 0 ? ", " : "");
    }
    if (info(expr->op).form == Form::tile) text(printed_name(*expr->symbol, renames_) + ", ");
    operands(expr, has_element ? indices_of(expr).size() : 0, expr->args.size());
    text(info(expr->op).form == Form::collective && expr->bits != 0 ? fmt::format(", {})", expr->bits) : ")");
  }

  void operands(const Expr& expr, std::size_t begin, std::size_t end) {
    for (std::size_t i = begin; i < end; ++i) {
      if (i > begin) text(", ");
      operand(expr, i);
    }
  }

  void operand(const Expr& parent, std::size_t i) {
    const bool parenthesised = needs_parentheses(parent, i);
    if (parenthesised) text("(");
    pieces_.emplace_back(place(parent, i));
    if (parenthesised) text(")");
  }

  Operand place(const Expr& parent, std::size_t i) const {
    const Expr* arg = &parent->args[i];
    const bool converts = parent->op == Op::cast || parent->op == Op::bitcast;
    if ((converts || parent->op == Op::neg) && (*arg)->op == Op::constant) return {arg, Context::folding};
    if (converts || (parent->symbol && i < indices_of(parent).size())) return {arg, Context::none};
    const std::span<const Expr> alike = typed_alike<Expr>(parent->op, parent->args);
    return {arg, !alike.empty() && arg == alike.data() ? first_alike_ : Context::given, true};
  }

  std::string& out_;
  const Renames& renames_;
  std::vector<Piece> pieces_;  // Those of the node being expanded, in order.
  Context first_alike_ = Context::given;
};

}  // namespace

bool shows_type(std::span<const Expr> exprs) {
  std::vector<std::span<const Expr>> pending = {exprs};
  while (!pending.empty()) {
    const std::span<const Expr> group = pending.back();
    pending.pop_back();
    for (const Expr& expr : group) {
      if (expr->op == Op::constant && is_untyped(*as_constant(expr))) continue;
      const std::span<const Expr> alike = typed_alike<Expr>(expr->op, expr->args);
      if (alike.empty() || info(expr->op).gives) return true;
      if (expr->op == Op::neg && alike[0]->op == Op::constant) return true;  // It is written with a cast.
      pending.push_back(alike);
    }
  }
  return false;
}

const std::string& printed_name(const Symbol& symbol, const Renames& renames) {
  const auto found = renames.find(&symbol);
  return found == renames.end() ? symbol.name : found->second;
}

void print_expr(std::string& out, const Expr& expr, Context context, const Renames& renames) {
  ExprPrinter(out, renames).run(expr, context);
}

std::string print(const Expr& expr) {
  std::string out;
  print_expr(out, expr, Context::none, {});
  return out;
}

}  // namespace kiln::ir
