#include "ir/text/expression_parser.h"

#include <fmt/core.h>

#include "ir/core/names.h"
#include "ir/core/reject.h"
#include "ir/core/syntax.h"
#include "ir/core/typing.h"
#include "ir/eval/formulas.h"
#include "ir/support/messages.h"
#include "ir/text/foreign_words.h"

namespace kiln::ir {

/// One level of nesting, for as long as it lives.
class ExpressionParser::Level {
 public:
  explicit Level(ExpressionParser& parser) : depth_(parser.functions_.expression_depth) {
    if (++depth_ > limits::nesting) reject_nesting(parser.module_, "expressions", parser.lexer_.peek().where);
  }
  Level(const Level&) = delete;
  Level& operator=(const Level&) = delete;
  ~Level() { --depth_; }

 private:
  int& depth_;
};

Expr ExpressionParser::value(std::optional<DType> type) {
  const MaybeTyped parsed = outermost();
  return type ? builder_.with_type(parsed, *type) : builder_.without_context(parsed);
}

MaybeTyped ExpressionParser::open_value() {
  MaybeTyped parsed = outermost();
  has_open_values_ = true;
  return parsed;
}

Expr ExpressionParser::call_statement() {
  const Token name = lexer_.take();
  return function_call(*functions_.find(name.text), name, Functions::Use::statement);
}

Expr ExpressionParser::size() {
  Expr result = builder_.without_context(outermost(), Width::as_needed);
  refuse_wrapped();
  return result;
}

std::vector<Expr> ExpressionParser::sizes(std::string_view open) {
  std::vector<Expr> result;
  list(open, [&] { result.push_back(size()); });
  return result;
}

std::vector<Expr> ExpressionParser::subscripts() {
  std::vector<Expr> result;
  list("[", [&] { result.push_back(builder_.without_context(outermost(), Width::as_needed)); });
  return result;
}

Scalar ExpressionParser::fold(const Expr& expr, std::string_view role) {
  for (const Expr& node : post_order(expr)) {
    if (node->op == Op::constant || (!node->symbol && !node->args.empty() && !is_collective(node->op)))
      continue;
    reject(module_, {ErrorCode::invalid_program, node->where,
                     fmt::format("{} must be known when the program is read, and {} is not", role,
                                 in_quotes(node->symbol ? node->symbol->name : info(node->op).name)),
                     "use only literals and `const` names here.", node->symbol.get()});
  }
  Formulas formulas;
  if (formulas.add_overflow(expr)->bits != 0)
    wrapped_ = formulas.first_overflow(expr, formulas.evaluate({}))->where;
  return *as_constant(formulas.add(expr));
}

void ExpressionParser::refuse_wrapped() const {
  if (!wrapped_) return;
  reject(module_, {ErrorCode::invalid_size, *wrapped_, "a size depends on this value, which has overflowed",
                   "sizes do not wrap: use smaller numbers, or compute it in a wider or signed type."});
}

std::vector<Expr> ExpressionParser::range() {
  std::vector<MaybeTyped> parts = {outermost()};
  if (!lexer_.accept("..")) lexer_.unexpected("`..`", "write the range as `lo..hi`.");
  if (lexer_.at("=")) lexer_.unexpected("the end of the range", "the end is left out: write `lo..hi + 1`.");
  parts.push_back(conditional());
  if (lexer_.accept("step")) parts.push_back(conditional());
  const DType type = common_type(parts);
  return {builder_.with_type(parts[0], type), builder_.with_type(parts[1], type),
          parts.size() == 3 ? builder_.with_type(parts[2], type) : constant(type, 1)};
}

Expr ExpressionParser::typed_constant(DType type, std::string_view role) {
  const Expr expr = value(type);
  const Scalar result = fold(expr, role);
  if (result.type() != type) {
    reject(module_,
           {ErrorCode::type_mismatch, expr->where,
            fmt::format("{} must be {}, but this is {}", role, name_of(type), name_of(result.type())),
            fmt::format("cast it, as in `{}(x)`.", name_of(type))});
  }
  return constant(result, expr->where);
}

MaybeTyped ExpressionParser::wide_constant() {
  builder_.set_wide(is_in_constant_ = true);
  MaybeTyped parsed = outermost();
  builder_.set_wide(is_in_constant_ = false);
  return parsed;
}

Meaning ExpressionParser::untyped_constant() {
  const MaybeTyped parsed = wide_constant();
  if (const Literal* bare = builder_.bare_literal(parsed)) return *bare;
  const Scalar result = fold(builder_.without_context(parsed, Width::wide), "a constant");
  return parsed.untyped ? Meaning(Literal(result)) : Meaning(result);
}

DType ExpressionParser::skip_constant() {
  const MaybeTyped parsed = wide_constant();
  return common_type({&parsed, 1}, Width::wide);
}

Expr ExpressionParser::fixed_size(std::string_view role) {
  const Expr expr = builder_.without_context(wide_constant(), Width::wide);
  const Scalar size = fold(expr, role);
  check_integer(module_, expr, role);
  refuse_wrapped();
  if (size.to_double() < 0) {
    reject(module_, {ErrorCode::invalid_program, expr->where,
                     fmt::format("{} is negative: {}", role, size.to_string()), "make it at least 1."});
  }
  // Anything larger is far past a limit, which the validator names.
  return constant(Scalar::from_bits(u32, std::min(size.bits(), limits::elements)), expr->where);
}

std::vector<Expr> ExpressionParser::fixed_sizes(std::string_view open, std::string_view role) {
  std::vector<Expr> result;
  list(open, [&] { result.push_back(fixed_size(role)); });
  return result;
}

DType ExpressionParser::type() {
  const Token name = lexer_.expect(TokenKind::word, "a type");
  if (const std::optional<DType> type = scope_.type_named(name.text)) return *type;
  reject(module_,
         {ErrorCode::unknown_name, name.where, "unknown type " + in_quotes(name.text),
          foreign_advice(name.text, WordRole::type).value_or(suggest(name.text, scope_.type_names()))});
}

Token ExpressionParser::new_name() {
  const Token name = lexer_.expect(TokenKind::word, "a name");
  check_name(module_, name.text, name.where);
  return name;
}

void ExpressionParser::list(std::string_view open, const std::function<void()>& item) {
  // No valid list is longer than the highest rank. A shorter one is left to a check that can say more.
  constexpr std::size_t longest = 8 * limits::rank;
  const Token bracket = lexer_.expect(open);
  for (std::size_t count = 0; !lexer_.at(")") && !lexer_.at("]"); ++count) {
    if (count == longest) {
      reject(module_,
             {ErrorCode::limit_exceeded, bracket.where,
              fmt::format("this list has more than {} items, and the limit of rank is {}", longest,
                          limits::rank),
              "merge neighbouring dimensions, or give a function only the arguments that it takes."});
    }
    item();
    if (!lexer_.accept(",")) break;
  }
  lexer_.close(bracket);
  if (open == "[" && lexer_.at("[")) {
    lexer_.unexpected("one pair of brackets", "put all the dimensions in it, as in `a[i, j]`.");
  }
}

MaybeTyped ExpressionParser::outermost() {
  if (!has_open_values_) builder_.clear();
  wrapped_.reset();
  return conditional();
}

MaybeTyped ExpressionParser::conditional() {
  struct Branch {
    Span start;
    Expr condition;
    MaybeTyped value;
  };
  std::vector<Branch> branches;
  Span start = lexer_.peek().where;
  MaybeTyped result = binary(1);
  while (lexer_.accept("?")) {
    Expr condition = builder_.with_type(result, boolean);
    {
      const Level level(*this);
      branches.push_back({start, std::move(condition), conditional()});
    }
    lexer_.expect(":");
    start = lexer_.peek().where;
    result = binary(1);
  }
  for (; !branches.empty(); branches.pop_back()) {
    const Branch& last = branches.back();
    result = builder_.operation(Op::select, {last.condition, last.value, result}, lexer_.since(last.start));
  }
  return result;
}

MaybeTyped ExpressionParser::binary(int weakest) {
  const Span start = lexer_.peek().where;
  MaybeTyped left = unary();
  bool compared = false;
  while (lexer_.at(TokenKind::punctuation)) {
    const std::optional<Op> op = find_op(Form::infix, lexer_.peek().text);
    if (!op || info(*op).precedence < weakest) break;
    if (compared && is_comparison(*op)) {
      reject(module_, {ErrorCode::syntax, lexer_.peek().where, "comparisons do not chain",
                       "join them with `&&`, as in `a < b && b < c`, or add parentheses."});
    }
    compared = is_comparison(*op);
    lexer_.take();
    if (*op == Op::mul && lexer_.at("*"))
      lexer_.unexpected("an expression", "for a power, write `pow(x, y)`.");
    const MaybeTyped right = binary(info(*op).precedence + 1);
    left = builder_.operation(*op, {left, right}, lexer_.since(start));
  }
  if (lexer_.at("and") || lexer_.at("or"))
    lexer_.unexpected("an operator", "write `&&` for and, `||` for or.");
  return left;
}

MaybeTyped ExpressionParser::unary() {
  const std::optional<Op> op =
      lexer_.at(TokenKind::punctuation) ? find_op(Form::prefix, lexer_.peek().text) : std::nullopt;
  if (!op) return primary();
  const Span start = lexer_.take().where;
  std::optional<Level> level;
  if (!lexer_.at(TokenKind::number)) level.emplace(*this);  // A sign is part of its literal.
  const MaybeTyped operand = unary();
  return builder_.operation(*op, {operand}, lexer_.since(start));
}

MaybeTyped ExpressionParser::primary() {
  if (lexer_.at("(")) {
    const Level level(*this);
    const Token open = lexer_.take();
    MaybeTyped inner = conditional();
    lexer_.close(open);
    return inner;
  }
  if (lexer_.at(TokenKind::number) || lexer_.at("inf") || lexer_.at("nan")) {
    const Token token = lexer_.take();
    if (const std::optional<Literal> number = Literal::read(token.text)) {
      return builder_.literal(*number, token.where);
    }
    reject(module_, {ErrorCode::syntax, token.where, in_quotes(token.text) + " is not a number",
                     "write it like 7, 1.5, 1e-5 or 0xff (up to 64 bits). There are no suffixes: to choose a "
                     "type, cast, as in `u64(7)`."});
  }
  if (lexer_.at("[")) {
    lexer_.unexpected(
        "an expression",
        "there are no lists: fill an array with one value, as in `var a: f32[4] = 0`, and then store to it.");
  }
  if (!lexer_.at(TokenKind::word)) lexer_.unexpected("an expression", "write a value here.");
  return word(lexer_.take());
}

MaybeTyped ExpressionParser::word(const Token& name) {
  if (name.text == "true" || name.text == "false") return constant(Scalar(name.text == "true"), name.where);
  if (const std::optional<DType> type = scope_.type_named(name.text))
    return conversion(Op::cast, *type, name);
  if (name.text == "bitcast" && at_bitcast_type()) {
    lexer_.expect("<");
    const DType target = type();
    lexer_.expect(">");
    return conversion(Op::bitcast, target, name);
  }
  if (scope_.find(name.text) == nullptr && is_reserved(name.text)) {
    if (const std::optional<Op> op = find_op(Form::id, name.text)) return identifier(*op, name);
    reject(module_,
           {ErrorCode::syntax, name.where, "expected an expression, but found " + in_quotes(name.text),
            "finish the expression before this; to choose between two values, write `c ? a : b`."});
  }
  if (lexer_.at("(")) return call(name);
  if (lexer_.at("[")) {
    const SymbolRef& array = scope_.symbol(name);
    std::vector<Expr> at = indices();
    return builder_.checked(load(array, std::move(at), lexer_.since(name.where)));
  }
  const Meaning& meaning = scope_.resolve(name);
  if (scope_.is_wrapped(name.text)) wrapped_ = name.where;
  if (const auto* untyped = std::get_if<Literal>(&meaning)) return builder_.literal(*untyped, name.where);
  if (const auto* typed = std::get_if<Scalar>(&meaning)) return constant(*typed, name.where);
  return builder_.checked(ref(std::get<SymbolRef>(meaning), name.where));
}

/// `bitcast` is an ordinary name too, and so may be compared.
bool ExpressionParser::at_bitcast_type() const {
  if (scope_.find("bitcast") == nullptr) return true;
  Lexer ahead = lexer_;
  return ahead.accept("<") && scope_.type_named(ahead.take().text) && ahead.at(">");
}

MaybeTyped ExpressionParser::identifier(Op op, const Token& name) {
  if (op == Op::local_index) return id(op, 0, name.where);
  const bool has_axis = lexer_.accept(".") && lexer_.peek().text.size() == 1;
  const std::size_t axis = has_axis ? axis_names.find(lexer_.peek().text) : std::string_view::npos;
  if (axis == std::string_view::npos) {
    lexer_.unexpected("an axis", fmt::format("write `{0}.x`, `{0}.y` or `{0}.z`.", name.text));
  }
  lexer_.take();
  return id(op, static_cast<unsigned>(axis), lexer_.since(name.where));
}

MaybeTyped ExpressionParser::conversion(Op op, DType type, const Token& name) {
  if (!lexer_.at("(")) lexer_.unexpected("`(`", fmt::format("a cast is written `{}(x)`.", name_of(type)));
  const Level level(*this);
  const Token open = lexer_.take();
  const MaybeTyped operand = conditional();
  lexer_.close(open);
  return builder_.conversion(op, type, operand, lexer_.since(name.where));
}

std::vector<Expr> ExpressionParser::indices() {
  const Level level(*this);
  std::vector<Expr> result;
  list("[", [&] { result.push_back(builder_.without_context(conditional(), Width::as_needed)); });
  return result;
}

Expr ExpressionParser::function_call(Function& function, const Token& name, Functions::Use use) {
  const Level level(*this);
  std::vector<CallArgument> arguments;
  list("(", [&] {
    const Span start = lexer_.peek().where;
    Lexer ahead = lexer_;
    const auto* symbol = std::get_if<SymbolRef>(scope_.find(ahead.take().text));
    if (symbol != nullptr && (*symbol)->is_array() && (ahead.at(",") || ahead.at(")"))) {
      lexer_ = ahead;
      return arguments.push_back({*symbol, start});
    }
    const std::size_t position = arguments.size();
    std::optional<DType> type;
    if (position < function.parameters.size()) type = function.parameters[position].type;
    const MaybeTyped value = conditional();
    if (const Literal* bare = builder_.bare_literal(value); bare != nullptr && !type)
      return arguments.push_back({*bare, start});
    arguments.push_back(
        {type ? builder_.with_type(value, *type) : builder_.without_context(value), lexer_.since(start)});
  });
  return functions_.call(function, arguments, lexer_.since(name.where), use);
}

MaybeTyped ExpressionParser::call(const Token& name) {
  if (Function* function = functions_.find(name.text))
    return function_call(*function, name,
                         is_in_body_ && !is_in_constant_ ? Functions::Use::value : Functions::Use::size);
  const std::optional<Op> op = find_call(name.text);
  if (!op) {
    std::vector<std::string> known = scope_.type_names();
    for (std::string& function : functions_.names()) known.push_back(std::move(function));
    const std::string best = nearest(name.text, known);
    const std::string guess =
        best.empty() ? "use one of the functions that docs/language.md lists, or define it above with `fn`."
                     : "did you mean " + in_quotes(best) + "?";
    reject(module_, {ErrorCode::unknown_name, name.where, "unknown function " + in_quotes(name.text),
                     scope_.find(name.text) != nullptr
                         ? "to index an array, use square brackets."
                         : foreign_advice(name.text, WordRole::function).value_or(guess)});
  }
  if (info(*op).form == Form::tile)
    reject(module_, {ErrorCode::type_mismatch, name.where, in_quotes(name.text) + " gives no value",
                     "write it as a statement: it updates the tile that it is given first."});
  if (is_atomic(*op)) return atomic_call(*op, name);
  const Level level(*this);
  std::vector<MaybeTyped> args;
  list("(", [&] { args.push_back(conditional()); });
  const auto arity = static_cast<std::size_t>(info(*op).arity);
  std::uint32_t run = 0;
  if (is_collective(*op) && args.size() == arity + 1) {
    const Expr expr = builder_.without_context(args.back(), Width::wide);
    const std::optional<Span> wrapped = wrapped_;
    const Scalar width = fold(expr, "the width of a run");
    wrapped_ = wrapped;  // A run is no size.
    check_integer(module_, expr, "the width of a run");
    if (width.bits() == 0 || width.bits() > limits::invocations)
      reject_run(module_, width.to_string(), expr->where);
    run = static_cast<std::uint32_t>(width.bits());
    args.pop_back();
  }
  if (args.size() != arity) reject_arity(*op, name, args.size());
  if (*op == Op::workgroup_shuffle) args[1] = builder_.with_type(args[1], u32);
  return builder_.operation(*op, args, lexer_.since(name.where), run);
}

MaybeTyped ExpressionParser::atomic_call(Op op, const Token& name) {
  const Token open = lexer_.expect("(");
  const std::string fix = fmt::format("name the element first, as in `{}(a[i], ...)`.", name.text);
  if (!lexer_.at(TokenKind::word)) lexer_.unexpected("an array's element", fix);
  const SymbolRef& array = scope_.symbol(lexer_.take());
  if (!lexer_.at("[")) lexer_.unexpected("`[`", fix);
  std::vector<Expr> at = indices();
  const Level level(*this);
  std::vector<Expr> values;
  while (lexer_.accept(",") && !lexer_.at(")"))
    values.push_back(builder_.with_type(conditional(), array->type));
  lexer_.close(open);
  if (std::ssize(values) != info(op).arity) reject_arity(op, name, values.size() + 1);
  return builder_.checked(atomic(op, array, std::move(at), values, lexer_.since(name.where)));
}

void ExpressionParser::reject_arity(Op op, const Token& name, std::size_t given) const {
  const std::size_t wanted = static_cast<std::size_t>(info(op).arity) + (is_atomic(op) ? 1 : 0);
  reject(module_,
         {ErrorCode::type_mismatch, lexer_.since(name.where),
          fmt::format("`{}` takes {}, but is given {}", name.text, counted(wanted, "argument", "arguments"),
                      given),
          fmt::format("give it {}{}.", wanted, is_collective(op) ? ", and perhaps the width of a run" : "")});
}

}  // namespace kiln::ir
