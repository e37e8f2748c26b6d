#include "ir/text/statement_parser.h"

#include <algorithm>

#include <fmt/core.h>

#include "ir/core/names.h"
#include "ir/core/reject.h"
#include "ir/core/tiles.h"
#include "ir/core/typing.h"
#include "ir/support/messages.h"
#include "ir/text/foreign_words.h"

namespace kiln::ir {

namespace {

/// The `+` of "+=".
std::optional<Op> compound_operator(std::string_view text) {
  if (!text.ends_with('=')) return std::nullopt;
  const std::optional<Op> op = find_op(Form::infix, text.substr(0, text.size() - 1));
  return op && !is_comparison(*op) ? op : std::nullopt;
}

class StatementParser {
 public:
  StatementParser(const Module& module, Lexer& lexer, Scope& scope, Functions& functions)
      : module_(module),
        lexer_(lexer),
        scope_(scope),
        functions_(functions),
        expressions_(module, lexer, scope, functions, true) {}

  Block function_body(std::optional<DType> result) {
    function_depth_ = depth_ + 1;
    const Span start = lexer_.peek().where;
    Block body = block();
    const auto has_value = [](const MaybeTyped& value) { return static_cast<bool>(value.node); };
    if (!result && std::ranges::none_of(returned_, has_value)) return body;
    if (!always_returns(body) || returned_.empty() || !std::ranges::all_of(returned_, has_value)) {
      reject(module_,
             {ErrorCode::invalid_program, start, "this function gives a value, but can end without one",
              "end each path with `return` and a value."});
    }
    std::size_t next = 0;
    give_values(body, result.value_or(common_type(returned_)), next);
    return body;
  }

  Block block() {
    if (depth_++ > limits::nesting) reject_nesting(module_, "blocks", lexer_.peek().where);
    const std::size_t mark = scope_.mark();
    Block body;
    parse_braces(lexer_, [&] {
      body.push_back(statement());
      if (!is_call(body.back())) check_statement(module_, body.back());
    });
    scope_.leave(mark);
    --depth_;
    return body;
  }

 private:
  static bool is_call(const Stmt& stmt) {
    return stmt.kind == StmtKind::evaluate && stmt.value()->op == Op::ref;
  }

  void give_values(Block& body, DType type, std::size_t& next) {
    for (Stmt& stmt : body) {
      for (Block& nested : stmt.blocks) give_values(nested, type, next);
      if (stmt.kind != StmtKind::return_) continue;
      stmt.exprs = {expressions_.with_type(returned_[next++], type)};
      if (stmt.value()->type == type) continue;
      reject(module_, {ErrorCode::type_mismatch, stmt.value()->where,
                       fmt::format("this function gives {}, but this is {}", name_of(type),
                                   name_of(stmt.value()->type)),
                       fmt::format("nothing converts implicitly: cast it, as in `{}(x)`.", name_of(type))});
    }
  }

  Stmt leave(StmtKind kind, Span start) {
    if (function_depth_ > 0 && kind == StmtKind::return_) {
      const bool is_bare = lexer_.at(TokenKind::newline) || lexer_.at(";") || lexer_.at("}");
      returned_.push_back(is_bare ? MaybeTyped() : expressions_.open_value());
    } else if (function_depth_ > 0 && loops_ == 0) {
      reject(module_, {ErrorCode::invalid_program, start, "this is not inside a loop of the function",
                       "to leave the function, use `return`."});
    }
    return {.kind = kind, .where = start};
  }

  Block loop_body() {
    ++loops_;
    Block body = block();
    --loops_;
    return body;
  }

  Stmt statement() {
    if (!lexer_.at(TokenKind::word)) {
      lexer_.unexpected("a statement",
                        "to continue a line, break it after an operator, or inside parentheses.");
    }
    const Span start = lexer_.peek().where;
    if (lexer_.accept("let")) return local(StmtKind::let, SymbolKind::value, start);
    if (lexer_.accept("var")) return local(StmtKind::var, SymbolKind::variable, start);
    if (lexer_.accept("shared")) return shared(start);
    if (lexer_.accept("if")) return branches(start);
    if (lexer_.at("for") || lexer_.at("unroll")) return for_loop(start);
    if (lexer_.accept("while")) return while_loop(start);
    if (lexer_.accept("break")) return leave(StmtKind::break_, start);
    if (lexer_.accept("continue")) return leave(StmtKind::continue_, start);
    if (lexer_.accept("return")) return leave(StmtKind::return_, start);
    if (lexer_.accept("barrier")) return barrier(start);
    if (lexer_.accept("assert")) return assertion(start);
    if (lexer_.accept("print")) return print(start);
    if (lexer_.accept("region")) return region(start);
    if (lexer_.at("else")) lexer_.unexpected("a statement", "put `else` right after the `}` of an `if`.");
    if (accept_before_word("tile")) return tile(start);
    if (accept_before_word("parallel")) return parallel_loop(start);
    return effect(start);
  }

  /// For the words that are not reserved, and may be a program's own names.
  bool accept_before_word(std::string_view word) {
    Lexer ahead = lexer_;
    return ahead.accept(word) && ahead.at(TokenKind::word) && lexer_.accept(word);
  }

  void declare(Stmt& stmt, const Token& name, Symbol symbol) {
    symbol.name = name.text;
    symbol.where = name.where;
    stmt.symbol = make_symbol(std::move(symbol));
    scope_.declare(name, stmt.symbol);
  }

  Stmt local(StmtKind kind, SymbolKind symbol_kind, Span start) {
    const Token name = expressions_.new_name();
    Symbol symbol{.kind = symbol_kind, .name = {}};
    std::optional<DType> type;
    if (lexer_.accept(":")) type = expressions_.type();
    if (type && kind == StmtKind::var && lexer_.at("[")) {
      symbol.kind = SymbolKind::private_array;
      symbol.dims = expressions_.fixed_sizes("[", "the size of a private array");
    }
    if (!lexer_.accept("=")) {
      lexer_.unexpected("`=`", lexer_.at("[") ? "declare a private array as `var a: f32[4] = 0`."
                                              : "give it a first value, as in `= 0`.");
    }
    Stmt stmt{.kind = kind, .exprs = {expressions_.value(type)}};
    stmt.where = lexer_.since(start);
    symbol.type = type.value_or(stmt.value()->type);
    declare(stmt, name, std::move(symbol));
    return stmt;
  }

  Stmt shared(Span start) {
    if (function_depth_ > 0 && depth_ > function_depth_)
      reject(module_, {ErrorCode::invalid_program, start, "a shared array is declared inside a block",
                       "move the declaration to the function's top level."});
    const Token name = expressions_.new_name();
    lexer_.expect(":");
    Symbol symbol{.kind = SymbolKind::shared_array, .name = {}, .type = expressions_.type()};
    if (!lexer_.at("[")) lexer_.unexpected("`[`", "give its size, as in `f32[64]`; `f32[]` is one element.");
    symbol.dims = expressions_.fixed_sizes("[", "the size of a shared array");
    if (lexer_.at("=")) {
      lexer_.unexpected("the end of the statement",
                        "a shared array has no first value: store to it, then put a `barrier`.");
    }
    Stmt stmt{.kind = StmtKind::shared, .where = lexer_.since(start)};
    declare(stmt, name, std::move(symbol));
    return stmt;
  }

  Stmt tile(Span start) {
    const Token name = expressions_.new_name();
    lexer_.expect(":");
    Symbol symbol{.kind = SymbolKind::tile, .name = {}, .type = expressions_.type()};
    if (!lexer_.at("[")) lexer_.unexpected("`[`", "give its size, as in `f32[64, 64]`.");
    symbol.dims = expressions_.fixed_sizes("[", "the size of a tile");
    if (!lexer_.accept("=")) lexer_.unexpected("`=`", "give it a first value, as in `= 0`.");
    Stmt stmt{.kind = StmtKind::var, .exprs = {expressions_.value(symbol.type)}};
    stmt.where = lexer_.since(start);
    declare(stmt, name, std::move(symbol));
    return stmt;
  }

  /// `i in 0..n`
  Stmt parallel_counter(Span start) {
    const Token name = expressions_.new_name();
    lexer_.expect("in");
    if (!lexer_.accept("0") || !lexer_.accept(".."))
      lexer_.unexpected("`0..`", "a `parallel for` counts from 0 up to a constant, as in `i in 0..64`.");
    Stmt stmt{.kind = StmtKind::for_,
              .exprs = {constant(0U), expressions_.fixed_size("the end of a `parallel for`"), constant(1U)},
              .hint = Hint::parallel};
    stmt.where = lexer_.since(start);
    declare(stmt, name, {.kind = SymbolKind::counter, .name = {}});
    return stmt;
  }

  Stmt parallel_loop(Span start) {
    lexer_.expect("for");
    const std::size_t mark = scope_.mark();
    Stmt rows = parallel_counter(start);
    Stmt* innermost = &rows;
    if (lexer_.accept(",")) innermost = &rows.blocks.emplace_back().emplace_back(parallel_counter(start));
    if (lexer_.at(",")) lexer_.unexpected("`{`", "a `parallel for` has one or two counters.");
    innermost->blocks.push_back(loop_body());
    scope_.leave(mark);
    return rows;
  }

  /// `a`, `a[stage]`, or `transpose(...)` of either.
  Expr operand() {
    const Span start = lexer_.peek().where;
    Lexer ahead = lexer_;
    const bool transposed = ahead.accept("transpose") && ahead.accept("(");
    if (transposed) lexer_ = ahead;
    const SymbolRef& array = scope_.symbol(lexer_.expect(TokenKind::word, "a tile or a shared array"));
    std::vector<Expr> leading = lexer_.at("[") ? expressions_.subscripts() : std::vector<Expr>();
    if (transposed) lexer_.expect(")");
    return slice(array, std::move(leading), transposed, lexer_.since(start));
  }

  Expr tile_call(Op op) {
    const Span start = lexer_.take().where;
    const Token open = lexer_.expect("(");
    const SymbolRef& target = scope_.symbol(lexer_.expect(TokenKind::word, "a tile"));
    std::vector<Expr> slices;
    while (std::ssize(slices) < info(op).arity) {
      if (!lexer_.accept(","))
        lexer_.unexpected("`,`", op == Op::tile_product
                                     ? "write `tile_product(sums, a, b)`."
                                     : fmt::format("write `{}(rows, tile)`.", info(op).name));
      slices.push_back(operand());
    }
    lexer_.close(open);
    return tile_operation(op, target, std::move(slices), lexer_.since(start));
  }

  Stmt branches(Span start) {
    Stmt stmt{.kind = StmtKind::if_};
    do {
      stmt.exprs.push_back(expressions_.value(boolean));
      if (stmt.blocks.empty()) stmt.where = lexer_.since(start);
      stmt.blocks.push_back(block());
      if (!accept_else()) return stmt;
    } while (lexer_.accept("if"));
    stmt.blocks.push_back(block());
    return stmt;
  }

  bool accept_else() {
    Lexer ahead = lexer_;
    ahead.skip_newlines();
    if (!ahead.accept("else")) return false;
    ahead.skip_newlines();
    lexer_ = ahead;
    return true;
  }

  Stmt for_loop(Span start) {
    Stmt stmt{.kind = StmtKind::for_, .hint = lexer_.accept("unroll") ? Hint::unroll : Hint::none};
    lexer_.expect("for");
    if (lexer_.at("(")) lexer_.unexpected("a name", "write a loop as `for i in 0..n { ... }`.");
    const Token name = expressions_.new_name();
    lexer_.expect("in");
    stmt.exprs = expressions_.range();
    stmt.where = lexer_.since(start);
    const std::size_t mark = scope_.mark();
    declare(stmt, name, {.kind = SymbolKind::counter, .name = {}, .type = stmt.exprs[0]->type});
    stmt.blocks.emplace_back();
    check_statement(module_, stmt);  // Before the body, where a counter of the wrong type would mislead.
    stmt.blocks[0] = loop_body();
    scope_.leave(mark);
    return stmt;
  }

  Stmt while_loop(Span start) {
    Stmt stmt{.kind = StmtKind::while_, .exprs = {expressions_.value(boolean)}};
    stmt.where = lexer_.since(start);
    stmt.blocks.push_back(loop_body());
    return stmt;
  }

  Stmt barrier(Span start) const {
    if (lexer_.at("(")) lexer_.unexpected("the end of the statement", "write `barrier` with no parentheses.");
    return {.kind = StmtKind::barrier, .where = start};
  }

  Stmt assertion(Span start) {
    Stmt stmt{.kind = StmtKind::assert_, .exprs = {expressions_.value(boolean)}};
    if (!lexer_.accept(",")) lexer_.unexpected("`,`", "add a message: `assert c, \"what went wrong\"`.");
    stmt.text = lexer_.expect_string("a message");
    stmt.where = lexer_.since(start);
    return stmt;
  }

  Stmt print(Span start) {
    Stmt stmt{.kind = StmtKind::print, .text = lexer_.expect_string("a label")};
    while (lexer_.accept(",")) stmt.exprs.push_back(expressions_.value());
    stmt.where = lexer_.since(start);
    return stmt;
  }

  Stmt region(Span start) {
    Stmt stmt{.kind = StmtKind::region, .text = lexer_.expect_string("the region's name")};
    stmt.where = lexer_.since(start);
    stmt.blocks.push_back(block());
    return stmt;
  }

  /// An assignment or a call.
  Stmt effect(Span start) {
    Lexer ahead = lexer_;
    const Token name = ahead.take();
    const bool is_function = functions_.find(name.text) != nullptr;
    const std::optional<Op> on_tiles = find_op(Form::tile, name.text);
    if (ahead.at("(") && (is_function || find_call(name.text))) {
      Stmt stmt{.kind = StmtKind::evaluate,
                .exprs = {is_function ? expressions_.call_statement()
                          : on_tiles  ? tile_call(*on_tiles)
                                      : expressions_.value()}};
      stmt.where = lexer_.since(start);
      return stmt;
    }
    if (scope_.find(name.text) != nullptr) return assignment();
    if (is_reserved(name.text)) {
      lexer_.unexpected("a statement",
                        "declare a value with `let` or `var`; only a `var` or an element can be "
                        "assigned.");
    }
    if (ahead.at("=") || ahead.at("[") || compound_operator(ahead.peek().text)) return assignment();
    reject_statement(name);
  }

  [[noreturn]] void reject_statement(const Token& word) const {
    for (const std::string_view outer :
         {"const", "type", "param", "require", "buffer", "view", "kernel", "import"}) {
      if (word.text != outer) continue;
      reject(module_, {ErrorCode::syntax, word.where, in_quotes(outer) + " may not stand inside a kernel",
                       "move it out of the kernel, or add the `}` that is missing before it."});
    }
    std::vector<std::string> known = {"let",    "var",     "shared", "if",    "else",
                                      "for",    "unroll",  "while",  "break", "continue",
                                      "return", "barrier", "assert", "print", "region"};
    for (std::string& name : functions_.names()) {
      if (is_atomic(find_call(name).value_or(Op::atomic_add)) || find_op(Form::tile, name))
        known.push_back(std::move(name));
    }
    lexer_.unexpected("a statement",
                      foreign_advice(word.text, WordRole::statement).value_or(suggest(word.text, known)));
  }

  Stmt assignment() {
    const Token name = lexer_.take();
    Stmt stmt{.kind = StmtKind::assign, .symbol = scope_.symbol(name)};
    if (lexer_.at("[")) {
      stmt.exprs = expressions_.subscripts();
      // With no indices the statement alone could not tell `x[] = 1` from `x = 1`.
      if (stmt.exprs.empty()) check_node(module_, load(stmt.symbol, {}, lexer_.since(name.where)));
    } else {
      check_node(module_, ref(stmt.symbol, name.where));
    }
    stmt.where = lexer_.since(name.where);
    stmt.compound = compound_operator(lexer_.peek().text);
    if (!stmt.compound && !lexer_.at("=")) {
      lexer_.unexpected("an assignment", "write `= value`, or an operator such as `+= 1`.");
    }
    lexer_.take();
    stmt.exprs.push_back(expressions_.value(stmt.symbol->type));
    return stmt;
  }

  const Module& module_;
  Lexer& lexer_;
  Scope& scope_;
  Functions& functions_;
  ExpressionParser expressions_;
  int& depth_ = functions_.block_depth;
  int function_depth_ = 0;  ///< Of a function's own block; 0 in a kernel.
  int loops_ = 0;
  std::vector<MaybeTyped> returned_;  ///< By each `return` so far.
};

}  // namespace

Block parse_body(const Module& module, Lexer& lexer, Scope& scope, Functions& functions) {
  return functions.inline_into(StatementParser(module, lexer, scope, functions).block());
}

Block parse_function_body(const Module& module, Lexer& lexer, Scope& scope, Functions& functions,
                          std::optional<DType> result) {
  return StatementParser(module, lexer, scope, functions).function_body(result);
}

void parse_braces(Lexer& lexer, const std::function<void()>& item) {
  const auto at_separator = [&] { return lexer.at(TokenKind::newline) || lexer.at(";"); };
  const auto at_end = [&] { return lexer.at("}") || lexer.at(TokenKind::end); };
  lexer.skip_newlines();
  if (lexer.at("=")) lexer.unexpected("`{`", "to compare, write `==`.");
  const Token open = lexer.expect("{");
  while (!at_end()) {
    if (at_separator()) {
      lexer.take();
      continue;
    }
    item();
    if (!at_separator() && !at_end() && !lexer.after("}")) {
      lexer.unexpected("the end of the statement",
                       "remove this, or start a new statement with a newline or `;`.");
    }
  }
  lexer.close(open);
}

}  // namespace kiln::ir
