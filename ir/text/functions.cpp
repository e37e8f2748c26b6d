#include "ir/text/functions.h"

#include <algorithm>
#include <iterator>
#include <unordered_set>

#include <fmt/core.h>

#include "ir/core/names.h"
#include "ir/core/operators.h"
#include "ir/core/reject.h"
#include "ir/support/messages.h"
#include "ir/text/foreign_words.h"
#include "ir/text/print.h"
#include "ir/text/statement_parser.h"

namespace kiln::ir {

namespace {

constexpr std::uint64_t max_expanded_bytes = std::uint64_t{16} << 20;

}  // namespace

/// Gives the parameters of one call their meanings.
class Functions::Binder {
 public:
  Binder(const Module& module, const Function& function, Scope& scope)
      : expansion{function.name.text}, module_(module), function_(function), scope_(scope) {}

  void bind(const Function::Parameter& parameter, const CallArgument& argument) {
    where_ = argument.where;
    const auto* array = std::get_if<SymbolRef>(&argument.value);
    if (parameter.type && parameter.dims.has_value() != (array != nullptr))
      refuse(parameter,
             array != nullptr ? "a value, but is given an array" : "an array, but is given a value",
             "give an array by its name alone, and an element as `a[i]`.");
    if (array != nullptr) return bind_array(parameter, *array);
    if (const auto* literal = std::get_if<Literal>(&argument.value))
      return scope_.declare(parameter.name, *literal);
    const Expr& value = std::get<Expr>(argument.value);
    if (parameter.type.value_or(value->type) != value->type) {
      refuse(parameter, fmt::format("{}, but is given {}", name_of(*parameter.type), name_of(value->type)),
             fmt::format("nothing converts implicitly: cast it, as in `{}(x)`.", name_of(*parameter.type)));
    }
    bind_value(parameter.name, value);
  }

  Expansion expansion;
  std::vector<Expr> values;  ///< For each of its parameters.

 private:
  [[noreturn]] void refuse(const Function::Parameter& parameter, const std::string& problem,
                           std::string fix) const {
    const Symbol declared{.name = std::string(parameter.name.text), .where = parameter.name.where};
    reject(module_, {ErrorCode::type_mismatch, where_,
                     fmt::format("`{}` of `{}` is {}", parameter.name.text, function_.name.text, problem),
                     std::move(fix), &declared});
  }

  /// A constant stays one, so that it can size an array.
  void bind_value(const Token& name, const Expr& value) {
    if (const std::optional<Scalar> known = as_constant(value)) return scope_.declare(name, *known);
    expansion.parameters.push_back(
        make_symbol({SymbolKind::value, std::string(name.text), value->type, name.where}));
    values.push_back(value);
    scope_.declare(name, expansion.parameters.back());
  }

  void bind_array(const Function::Parameter& parameter, const SymbolRef& array) {
    scope_.declare(parameter.name, array);
    if (!parameter.dims) return;
    if (parameter.type != array->type || parameter.dims->size() != array->dims.size()) {
      refuse(parameter,
             fmt::format("{} of rank {}, but `{}` is {} of rank {}", name_of(*parameter.type),
                         parameter.dims->size(), array->name, name_of(array->type), array->dims.size()),
             "give it such an array or a view, or leave the parameter's type out.");
    }
    for (std::size_t axis = 0; axis < array->dims.size(); ++axis) {
      const Expr& dim = array->dims[axis];
      const Expr size = dim->op == Op::constant ? constant(u32, *as_constant(dim)) : cast(u32, dim);
      const auto* name = std::get_if<Token>(&(*parameter.dims)[axis]);
      if (name == nullptr) {
        expect_equal(parameter, size, constant(u32, std::get<std::uint64_t>((*parameter.dims)[axis])));
      } else if (const auto [first, is_new] = sizes_.try_emplace(name->text, size); is_new) {
        bind_value(*name, size);
      } else {
        expect_equal(parameter, size, first->second);
      }
    }
  }

  /// What only a launch knows is asserted.
  void expect_equal(const Function::Parameter& parameter, const Expr& given, const Expr& wanted) {
    if (print(given) == print(wanted)) return;
    const std::string problem =
        fmt::format("given a dimension of {}, where it needs {}", print(given), print(wanted));
    if (given->op == Op::constant && wanted->op == Op::constant)
      refuse(parameter, problem, "give it an array or a view of that shape.");
    expansion.body.push_back(
        {.kind = StmtKind::assert_,
         .where = where_,
         .exprs = {eq(given, wanted)},
         .text = fmt::format("`{}` of `{}` is {}", parameter.name.text, function_.name.text, problem)});
  }

  const Module& module_;
  const Function& function_;
  Scope& scope_;
  Span where_;
  std::map<std::string_view, Expr> sizes_;
};

void Functions::define(Lexer& lexer) {
  ExpressionParser expressions(module_, lexer, scope_, *this);
  Function function{expressions.new_name(), all_.size(), scope_.mark(), lexer};
  const Token& name = function.name;
  if (const Function* first = find(name.text))
    reject_duplicate(module_, name.text, name.where, first->name.where);
  if (scope_.type_named(name.text)) reject_duplicate(module_, name.text, name.where, {});
  expressions.list("(", [&] { function.parameters.push_back(parameter(lexer)); });
  if (lexer.accept("-")) {
    if (!lexer.accept(">")) lexer.unexpected("`>`", "write the result's type as `-> f32`.");
    function.result = expressions.type();
  }
  lexer.skip_newlines();
  function.body = lexer;
  skip_body(lexer, function);
  by_name_.emplace(name.text, &all_.emplace_back(function));
}

Function::Parameter Functions::parameter(Lexer& lexer) {
  ExpressionParser expressions(module_, lexer, scope_, *this);
  Function::Parameter parameter{expressions.new_name()};
  if (lexer.accept(":")) parameter.type = expressions.type();
  if (!parameter.type || !lexer.at("[")) return parameter;
  auto& dims = parameter.dims.emplace();
  expressions.list("[", [&] {
    Lexer ahead = lexer;
    const Meaning* meaning = scope_.find(ahead.take().text);
    const bool is_constant = meaning != nullptr && !std::holds_alternative<SymbolRef>(*meaning);
    if (lexer.at(TokenKind::word) && !is_constant && (ahead.at(",") || ahead.at("]"))) {
      dims.emplace_back(expressions.new_name());
    } else {
      dims.emplace_back(expressions.fixed_size("a parameter's dimension that is no new name")->bits);
    }
  });
  return parameter;
}

void Functions::define_derivative(Lexer& lexer) {
  const Token name = lexer.expect(TokenKind::word, "a function's name");
  if (all_.empty() || all_.back().name.text != name.text || all_.back().was_read ||
      all_.back().name.where.file != name.where.file) {
    reject(module_,
           {ErrorCode::invalid_program, name.where, in_quotes(name.text) + " is not the function just above",
            "put a `derivative` right after its function."});
  }
  Function& function = all_.back();
  const Token open = lexer.expect("(");
  const Token by = lexer.expect(TokenKind::word, "a parameter's name");
  if (!lexer.at(")"))
    lexer.unexpected("`)`", "name one parameter, and write a `derivative` for each. Its body sees them all.");
  lexer.close(open);
  const auto is_it = [&](const Function::Parameter& each) {
    return each.name.text == by.text && !each.dims && is_float(each.type.value_or(f32));
  };
  if (std::ranges::none_of(function.parameters, is_it)) {
    reject(module_, {ErrorCode::unknown_name, by.where,
                     fmt::format("`{}` has no float parameter {}", name.text, in_quotes(by.text)),
                     "name the parameter that this is the derivative by."});
  }
  lexer.skip_newlines();
  if (const auto [first, is_new] = function.derivatives.emplace(by.text, lexer); !is_new)
    reject_duplicate(module_, by.text, by.where, first->second.peek().where);
  skip_body(lexer, function);
}

void Functions::skip_body(Lexer& lexer, Function& function) {
  constexpr std::uint64_t bytes_per_call = 64;
  const Token open = lexer.expect("{");
  std::uint64_t bytes = bytes_per_call;
  for (int depth = 1; depth > 1 || !lexer.at("}");) {
    if (lexer.at(TokenKind::end)) break;
    const Token token = lexer.take();
    depth += token.text == "{" ? 1 : token.text == "}" ? -1 : 0;
    bytes += token.text.size() + 1;
    if (token.kind != TokenKind::word || !lexer.at("(")) continue;
    if (const Function* callee = find(token.text)) {
      bytes += callee->bytes;
    } else if (token.text == function.name.text) {
      reject(module_,
             {ErrorCode::invalid_program, token.where,
              in_quotes(token.text) + " calls itself, and there is no recursion", "write it as a loop."});
    } else if (!find_call(token.text) && !is_reserved(token.text) && !scope_.type_named(token.text) &&
               token.text != "in" && token.text != "step" && token.text != "transpose") {
      const std::string best = nearest(token.text, names());
      reject(module_,
             {ErrorCode::unknown_name, token.where, "unknown function " + in_quotes(token.text),
              foreign_advice(token.text, WordRole::function)
                  .value_or(
                      best.empty()
                          ? "define it above: a function calls only earlier ones, so there is no recursion."
                          : "did you mean " + in_quotes(best) + "?")});
    }
  }
  lexer.close(open);
  function.bytes = std::min(function.bytes + bytes, max_expanded_bytes + 1);
}

Function* Functions::find(std::string_view name) {
  const auto found = by_name_.find(name);
  return found == by_name_.end() || (!reading_.empty() && found->second->number >= reading_.back())
             ? nullptr
             : found->second;
}

std::vector<std::string> Functions::names() const {
  std::vector<std::string> known;
  known.reserve(by_name_.size());
  for (const auto& [name, function] : by_name_) known.emplace_back(name);
  for (const OpInfo& row : all_ops()) {
    if (row.form >= Form::function) known.emplace_back(row.name);
  }
  return known;
}

Expr Functions::call(Function& function, const std::vector<CallArgument>& arguments, Span where, Use use) {
  const std::string name = in_quotes(function.name.text);
  if (arguments.size() != function.parameters.size()) {
    const Symbol declared{.name = std::string(function.name.text), .where = function.name.where};
    reject(module_,
           {ErrorCode::type_mismatch, where,
            fmt::format("{} takes {}, but is given {}", name,
                        counted(function.parameters.size(), "argument", "arguments"), arguments.size()),
            "give it one for each parameter.", &declared});
  }
  if (reading_.empty()) bytes_ += function.bytes;
  if (bytes_ > max_expanded_bytes) {
    reject(module_,
           {ErrorCode::limit_exceeded, where,
            fmt::format("with this call of {}, the functions expand past the limit of 16 MiB of text", name),
            "each call is a copy of its function: use a loop in place of repeated calls."});
  }
  std::vector<InlinedCall>& calls = *module_.sources[function.name.where.file].calls;
  calls.push_back({function.name.text, where});
  const auto number = static_cast<std::uint32_t>(calls.size());
  function.was_read = true;

  Scope scope(scope_, function.mark);
  Binder binder(module_, function, scope);
  for (std::size_t i = 0; i < arguments.size(); ++i) binder.bind(function.parameters[i], arguments[i]);
  Expansion& expansion = binder.expansion;
  expansion.result = read_body(function, function.body, function.result, scope, number, expansion.body);
  if (!expansion.result && (use != Use::statement || !function.derivatives.empty()))
    reject(module_, {ErrorCode::type_mismatch, where, name + " gives no value",
                     "call it as a statement, or have it `return` a value."});
  if (use == Use::size) return inliner_.as_expression(expansion, binder.values, where);
  if (!function.derivatives.empty()) apply_derivatives(function, scope, number, where, expansion);
  return inliner_.call(std::move(expansion), std::move(binder.values), where);
}

Expr Functions::read_body(const Function& function, const Lexer& body, std::optional<DType> type,
                          Scope& scope, std::uint32_t call, Block& out) {
  Lexer lexer = body.in_call(call);
  reading_.push_back(function.number);
  Block block = inliner_.inline_calls(parse_function_body(module_, lexer, scope, *this, type));
  reading_.pop_back();
  std::ranges::copy_if(block, std::back_inserter(shared_),
                       [](const Stmt& stmt) { return stmt.kind == StmtKind::shared; });
  std::erase_if(block, [](const Stmt& stmt) { return stmt.kind == StmtKind::shared; });
  Expr result = remove_returns(block, function.name.text);
  std::ranges::move(block, std::back_inserter(out));
  return result;
}

/// The result becomes with_gradient(result, x * detach(dx) + y * detach(dy) + ...).
void Functions::apply_derivatives(const Function& function, Scope& scope, std::uint32_t call, Span where,
                                  Expansion& expansion) {
  const auto refuse = [&](const std::string& problem, const std::string& fix) {
    reject(module_, {ErrorCode::invalid_program, where,
                     fmt::format("`{}` has a `derivative`, but {}", function.name.text, problem), fix});
  };
  const DType type = expansion.result->type;
  if (type != f32 && type != f64)
    refuse("gives neither f32 nor f64", "remove it, or cast the result outside the function.");
  std::unordered_set<const Symbol*> own;
  walk(expansion.body, [&](const Stmt& stmt) {
    if (stmt.declares()) own.insert(stmt.symbol.get());
    walk_exprs(stmt, [&](const Expr& node) {
      if (is_float(node->type) && (is_collective(node->op) || (node->symbol && node->symbol->is_array() &&
                                                               !own.contains(node->symbol.get()))))
        refuse("depends on more floats than its parameters",
               "load or combine them in the caller, and pass the values.");
    });
  });
  Expr surrogate;
  for (const SymbolRef& parameter : expansion.parameters) {
    if (!is_float(parameter->type)) continue;
    const auto body = function.derivatives.find(parameter->name);
    if (body == function.derivatives.end())
      refuse(fmt::format("none by `{}`", parameter->name),
             fmt::format("add `derivative {}({}) {{ ... }}`, which may return 0.", function.name.text,
                         parameter->name));
    const Expr slope = read_body(function, body->second, type, scope, call, expansion.body);
    const Expr term = cast(type, ref(parameter)) * apply(Op::detach, {slope});
    surrogate = surrogate ? surrogate + term : term;
  }
  if (!surrogate) return;
  const SymbolRef result = make_symbol({SymbolKind::value, "", type, where});
  expansion.body.push_back(
      {StmtKind::let, where, result, {apply(Op::with_gradient, {expansion.result, surrogate}, where)}});
  expansion.result = ref(result, where);
}

Block Functions::inline_into(Block body) {
  body = inliner_.inline_calls(std::move(body));
  body.insert(body.begin(), shared_.begin(), shared_.end());
  shared_.clear();
  return body;
}

void Functions::check_the_rest() {
  constexpr std::uint32_t any_size = 64;
  std::uint64_t budget = max_expanded_bytes / 16;
  for (std::size_t i = all_.size(); i-- > 0;) {
    Function& function = all_[i];
    const auto is_typed = [](const Function::Parameter& parameter) { return parameter.type.has_value(); };
    if (function.was_read || function.bytes > budget || !std::ranges::all_of(function.parameters, is_typed))
      continue;
    budget -= function.bytes;
    std::vector<CallArgument> stand_ins;
    for (const Function::Parameter& parameter : function.parameters) {
      Symbol array{SymbolKind::buffer, std::string(parameter.name.text), *parameter.type};
      for (const auto& dim : parameter.dims.value_or(decltype(parameter.dims)::value_type()))
        array.dims.push_back(constant(u32, dim.index() == 0 ? any_size : std::get<std::uint64_t>(dim)));
      stand_ins.push_back({constant(*parameter.type, any_size), {}});
      if (parameter.dims) stand_ins.back().value = make_symbol(std::move(array));
    }
    bytes_ = 0;
    call(function, stand_ins, {}, Use::statement);
  }
}

}  // namespace kiln::ir
