#pragma once

#include <functional>
#include <optional>
#include <string_view>
#include <vector>

#include "ir/text/expression_builder.h"
#include "ir/text/functions.h"

namespace kiln::ir {

/// Reads expressions, types and names. Recursion follows nesting, which is limited; chains are loops.
class ExpressionParser {
 public:
  ExpressionParser(const Module& module, Lexer& lexer, const Scope& scope, Functions& functions,
                   bool is_in_body = false)
      : module_(module),
        lexer_(lexer),
        scope_(scope),
        functions_(functions),
        builder_(module),
        is_in_body_(is_in_body) {}

  /// An expression whose context asks for `type`, if for any.
  Expr value(std::optional<DType> type = {});
  /// One whose type is left open, until `with_type`.
  MaybeTyped open_value();
  Expr with_type(const MaybeTyped& value, DType type) const { return builder_.with_type(value, type); }
  /// A call of a function whose value, if any, is not wanted.
  Expr call_statement();
  /// A dimension, stride, offset or group count, of any integer type.
  Expr size();
  /// `[m, n]`, or `(m, n)` if `open` is "(".
  std::vector<Expr> sizes(std::string_view open);
  /// `[i, j]`, where a statement stores.
  std::vector<Expr> subscripts();
  /// `lo..hi step s`: all three, of one type.
  std::vector<Expr> range();

  /// A constant of that type. `role` is what messages call it.
  Expr typed_constant(DType type, std::string_view role);
  /// The value of a `const` without a type: a Literal, unless the expression has a type of its own.
  Meaning untyped_constant();
  /// A constant from 0 to 2^32 - 1, as a u32, and a list of those.
  Expr fixed_size(std::string_view role);
  std::vector<Expr> fixed_sizes(std::string_view open, std::string_view role);
  /// Moves past the value of a `const` that is overridden, and gives the type that it has without context.
  DType skip_constant();
  /// Whether the latest expression depends on a constant that overflowed.
  bool wrapped() const { return wrapped_.has_value(); }

  DType type();
  /// A name that is being declared.
  Token new_name();
  /// Calls `item` for each element of a list in brackets.
  void list(std::string_view open, const std::function<void()>& item);

 private:
  class Level;

  /// An expression that is not part of another.
  MaybeTyped outermost();
  MaybeTyped conditional();
  MaybeTyped binary(int weakest);
  MaybeTyped unary();
  MaybeTyped primary();
  MaybeTyped word(const Token& name);
  MaybeTyped identifier(Op op, const Token& name);
  MaybeTyped conversion(Op op, DType type, const Token& name);
  MaybeTyped call(const Token& name);
  Expr function_call(Function& function, const Token& name, Functions::Use use);
  MaybeTyped atomic_call(Op op, const Token& name);
  bool at_bitcast_type() const;
  MaybeTyped wide_constant();
  Scalar fold(const Expr& expr, std::string_view role);
  void refuse_wrapped() const;
  std::vector<Expr> indices();
  [[noreturn]] void reject_arity(Op op, const Token& name, std::size_t given) const;

  const Module& module_;
  Lexer& lexer_;
  const Scope& scope_;
  Functions& functions_;
  ExpressionBuilder builder_;
  bool is_in_body_;
  bool is_in_constant_ = false;
  bool has_open_values_ = false;
  std::optional<Span> wrapped_;  // Constants are folded, so the check of sizes at launch cannot see this.
};

}  // namespace kiln::ir
