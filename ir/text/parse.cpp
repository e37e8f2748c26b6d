#include "ir/text/parse.h"

#include <algorithm>
#include <new>

#include <fmt/core.h>

#include "ir/core/reject.h"
#include "ir/core/syntax.h"
#include "ir/core/typing.h"
#include "ir/core/validate.h"
#include "ir/support/float_mode.h"
#include "ir/support/messages.h"
#include "ir/text/imports.h"
#include "ir/text/statement_parser.h"

namespace kiln::ir {

namespace {

/// What the parsers of a text and of its imports share.
struct Unit {
  Module& module;
  const ParseOptions& options;
  Scope scope{module};
  Functions functions{module, scope};
  Imports imports{module, options.allow_imports};
  std::vector<std::string> overridable = {};
};

/// Reads one file, but for the bodies of its kernels and functions.
class ProgramParser {
 public:
  ProgramParser(Unit& unit, std::uint32_t file)
      : unit_(unit),
        module_(unit.module),
        options_(unit.options),
        lexer_(module_, file),
        scope_(unit.scope),
        expressions_(module_, lexer_, scope_, unit.functions) {}

  void run() {
    definitions();
    if (!lexer_.accept("program"))
      lexer_.unexpected("`program`", "write the text as `program name { ... }`.");
    module_.name = expressions_.new_name().text;
    parse_braces(lexer_, [&] { declaration(); });
    while (lexer_.at(TokenKind::newline) || lexer_.at(";")) lexer_.take();
    if (!lexer_.at(TokenKind::end)) {
      lexer_.unexpected("the end of the text",
                        "a file holds one program: remove this, or a `}` that closes it early.");
    }
  }

 private:
  using ReadMeaning = std::function<Meaning(ExpressionParser&)>;

  /// What stands ahead of `program`, and is all of an imported file.
  void definitions() {
    lexer_.skip_newlines();
    if (lexer_.accept("version")) version();
    while (definition()) {
      if (!lexer_.at(TokenKind::newline) && !lexer_.at(";") && !lexer_.at(TokenKind::end) &&
          !lexer_.after("}"))
        lexer_.unexpected("the end of the line", "remove this, or start a new line with it.");
      while (lexer_.at(TokenKind::newline) || lexer_.at(";")) lexer_.take();
    }
  }

  /// False if none comes next.
  bool definition() {
    if (lexer_.accept("const")) {
      constant_declaration();
    } else if (lexer_.accept("type")) {
      type_declaration();
    } else if (lexer_.accept("fn")) {
      unit_.functions.define(lexer_);
    } else if (lexer_.accept("derivative")) {
      unit_.functions.define_derivative(lexer_);
    } else if (lexer_.accept("import")) {
      unit_.imports.follow(lexer_, [&](std::uint32_t file) { ProgramParser(unit_, file).imported(); });
    } else {
      return false;
    }
    return true;
  }

  void imported() {
    definitions();
    if (!lexer_.at(TokenKind::end))
      lexer_.unexpected("`fn`, `const`, `type` or `import`",
                        "an imported file holds only those: move what is shared into one of its own.");
  }

  /// The number is judged before it is taken, since what follows it may be beyond this lexer.
  void version() {
    const Token number = lexer_.peek();
    const bool is_whole = number.text.find_first_not_of("0123456789") == std::string_view::npos;
    if (!lexer_.at(TokenKind::number) || !is_whole || number.text.starts_with('0'))
      lexer_.unexpected("a version of the language", "write `version 1`, or leave the line out.");
    if (number.text != "1") {
      reject(module_,
             {ErrorCode::invalid_file, number.where,
              fmt::format("the text is in version {} of the language, and this kiln knows only version 1",
                          in_quotes(number.text)),
              "use a later release of kiln."});
    }
    lexer_.take();
    while (lexer_.at(TokenKind::newline) || lexer_.at(";")) lexer_.take();
  }

  void declaration() {
    const Span start = lexer_.peek().where;
    if (definition()) return;
    if (lexer_.accept("kernel")) return kernel();
    Decl decl = launch_declaration();
    decl.where = lexer_.since(start);
    check_declaration(module_, decl);
    module_.decls.push_back(std::move(decl));
  }

  /// One of those that the Module keeps.
  Decl launch_declaration() {
    if (lexer_.accept("param")) return param();
    if (lexer_.accept("let")) return let();
    if (lexer_.accept("require")) return require();
    if (lexer_.accept("buffer")) return buffer();
    if (lexer_.accept("view")) return view();
    lexer_.unexpected("a declaration",
                      suggest(lexer_.peek().text, {"const", "type", "param", "let", "require", "buffer",
                                                   "view", "kernel", "fn", "import"}));
  }

  void constant_declaration() {
    const Token name = expressions_.new_name();
    std::optional<DType> type;
    if (lexer_.accept(":")) type = expressions_.type();
    lexer_.expect("=");
    bool wrapped = false;
    const ReadMeaning read = [&](ExpressionParser& parser) {
      Meaning value = type ? Meaning(*as_constant(parser.typed_constant(*type, "a constant")))
                           : parser.untyped_constant();
      wrapped = parser.wrapped();
      return value;
    };
    std::optional<Meaning> given =
        override_for(name, read, "give a number, `true`, `false`, or an expression over earlier constants.");
    if (!given) {
      Meaning written = read(expressions_);
      return scope_.declare(name, std::move(written), wrapped);
    }
    // `scale=2` for `const scale = 1.5` must not turn `scale / 4` into an integer division.
    const bool was_float = is_float(expressions_.skip_constant());
    if (const auto* literal = std::get_if<Literal>(&*given); literal != nullptr && was_float) {
      given = literal->as_float();
    }
    scope_.declare(name, *given, wrapped);
  }

  void type_declaration() {
    const Token name = expressions_.new_name();
    lexer_.expect("=");
    const DType written = expressions_.type();
    const ReadMeaning read = [](ExpressionParser& parser) { return parser.type(); };
    scope_.declare(name,
                   override_for(name, read, "give a type, such as f32, f16, bf16 or u32.").value_or(written));
  }

  /// Reads the caller's text for `name`, if there is any, as if it stood in the declaration.
  std::optional<Meaning> override_for(const Token& name, const ReadMeaning& read,
                                      const std::string& fix) const {
    unit_.overridable.emplace_back(name.text);
    const auto found = options_.overrides.find(std::string(name.text));
    if (found == options_.overrides.end()) return std::nullopt;
    try {
      const Module holder{.name = {}, .sources = {make_source(found->first, found->second)}};
      Lexer lexer(holder, 0);
      Functions none(holder, scope_);
      ExpressionParser parser(holder, lexer, scope_, none);
      Meaning meaning = read(parser);
      if (!lexer.at(TokenKind::end)) lexer.unexpected("the end of the value", "give one value.");
      return meaning;
    } catch (const Error& error) {
      reject(module_, {ErrorCode::invalid_argument, name.where,
                       fmt::format("{} cannot be {}: {}", in_quotes(name.text), in_quotes(found->second),
                                   error.diagnostic().message),
                       error.code() == ErrorCode::type_mismatch ? error.diagnostic().fix : fix});
    }
  }

  Decl declare(DeclKind kind, const Token& name, Symbol symbol, Expr value = {}, bool wrapped = false) {
    symbol.name = name.text;
    symbol.where = name.where;
    Decl decl{.kind = kind, .symbol = make_symbol(std::move(symbol)), .value = std::move(value)};
    scope_.declare(name, decl.symbol, wrapped);
    return decl;
  }

  Decl param() {
    const Token name = expressions_.new_name();
    if (!lexer_.accept(":")) lexer_.unexpected("`:`", "give the param a type, as in `param n: u32`.");
    const DType type = expressions_.type();
    const Expr fallback =
        lexer_.accept("=") ? expressions_.typed_constant(type, "a param's default") : Expr();
    return declare(DeclKind::param, name, {.kind = SymbolKind::uniform, .name = {}, .type = type}, fallback);
  }

  Decl let() {
    const Token name = expressions_.new_name();
    std::optional<DType> type;
    if (lexer_.accept(":")) type = expressions_.type();
    lexer_.expect("=");
    const Expr value = expressions_.value(type);
    return declare(DeclKind::let, name,
                   {.kind = SymbolKind::uniform, .name = {}, .type = type.value_or(value->type)}, value,
                   expressions_.wrapped());
  }

  Decl require() {
    Decl decl{.kind = DeclKind::require, .value = expressions_.value(boolean)};
    if (!lexer_.accept(",")) lexer_.unexpected("`,`", "add a message: `require c, \"what is needed\"`.");
    decl.text = lexer_.expect_string("a message");
    return decl;
  }

  void array_type(Symbol& symbol) {
    symbol.type = expressions_.type();
    if (!lexer_.at("["))
      lexer_.unexpected("`[`", "give its dimensions, as in `f32[n]`; `f32[]` is a scalar.");
    symbol.dims = expressions_.sizes("[");
  }

  Token buffer_name() {
    const Token name = lexer_.expect(TokenKind::word, "a name");
    check_buffer_name(module_, name.text, name.where);
    if (lexer_.at(".")) lexer_.unexpected("`:`", "put a name that has dots between two backquotes.");
    return name;
  }

  Decl buffer() {
    const Token name = buffer_name();
    lexer_.expect(":");
    const auto access = std::ranges::find(access_names, lexer_.peek().text);
    if (access == access_names.end()) {
      lexer_.unexpected("the buffer's access",
                        suggest(lexer_.peek().text, {access_names.begin(), access_names.end()}));
    }
    lexer_.take();
    Symbol symbol{.kind = SymbolKind::buffer,
                  .name = {},
                  .access = static_cast<BufferAccess>(access - access_names.begin())};
    const Span word = lexer_.peek().where;
    symbol.is_constant = lexer_.accept("const");
    if (symbol.is_constant && symbol.access != BufferAccess::read) {
      reject(module_, {ErrorCode::syntax, word, "only a `read` buffer can be constant",
                       "write `read const`, or leave `const` out."});
    }
    array_type(symbol);
    const Expr fill =
        lexer_.accept("=") ? expressions_.typed_constant(symbol.type, "a buffer's fill") : Expr();
    return declare(DeclKind::buffer, name, std::move(symbol), fill);
  }

  Decl view() {
    const Token name = buffer_name();
    lexer_.expect(":");
    Symbol symbol{.kind = SymbolKind::view, .name = {}};
    array_type(symbol);
    lexer_.expect("of");
    symbol.base = scope_.symbol(lexer_.expect(TokenKind::word, "a buffer's name"));
    symbol.access = symbol.base->access;
    if (lexer_.accept("strides")) symbol.strides = expressions_.sizes("(");
    if (lexer_.accept("offset")) {
      const Token open = lexer_.expect("(");
      symbol.offset = expressions_.size();
      lexer_.close(open);
    }
    if (symbol.strides.empty() && lexer_.accept("strides")) symbol.strides = expressions_.sizes("(");
    return declare(DeclKind::view, name, std::move(symbol));
  }

  /// `word(x, y, z)`, with 1 for the axes that are left out.
  std::array<Expr, 3> axes(std::string_view word, const std::function<std::vector<Expr>()>& read) {
    lexer_.skip_newlines();
    const Span start = lexer_.peek().where;
    if (!lexer_.accept(word)) {
      lexer_.unexpected(in_quotes(word), "write it as `kernel name workgroup(64) groups(n) { ... }`.");
    }
    std::vector<Expr> sizes = read();
    if (sizes.empty() || sizes.size() > 3) {
      reject(module_, {ErrorCode::syntax, lexer_.since(start),
                       fmt::format("`{}` takes 1 to 3 sizes, but is given {}", word, sizes.size()),
                       "give x, and y and z if they are not 1."});
    }
    sizes.resize(3, constant(u32, 1));
    return {sizes[0], sizes[1], sizes[2]};
  }

  void kernel() {
    const Token name = expressions_.new_name();
    Kernel kernel{.name = std::string(name.text), .where = name.where};
    const auto sizes = axes("workgroup", [&] { return expressions_.fixed_sizes("(", "a workgroup's size"); });
    for (std::size_t axis = 0; axis < 3; ++axis)
      kernel.workgroup[axis] = static_cast<std::uint32_t>(sizes[axis]->bits);
    kernel.groups = axes("groups", [&] { return expressions_.sizes("("); });
    kernel.body = parse_body(module_, lexer_, scope_, unit_.functions);
    module_.kernels.push_back(std::move(kernel));
  }

  Unit& unit_;
  Module& module_;
  const ParseOptions& options_;
  Lexer lexer_;
  Scope& scope_;
  ExpressionParser expressions_;
};

void check_overrides(const std::vector<std::string>& known, const ParseOptions& options) {
  for (const auto& [name, value] : options.overrides) {
    if (std::ranges::find(known, name) != known.end()) continue;
    throw Error(ErrorCode::unknown_name, "the program has no `const` or `type` named " + in_quotes(name),
                suggest(name, known), {options.file_name});
  }
}

}  // namespace

std::vector<std::string> overridable_names(std::string_view text, const ParseOptions& options) {
  std::vector<std::string> names;
  try {
    Module holder{.name = {}, .sources = {make_source(options.file_name, text)}};
    Imports imports(holder, options.allow_imports);
    const std::function<void(std::uint32_t)> scan = [&](std::uint32_t file) {
      int depth = 0;
      bool at_start = true;
      for (Lexer lexer(holder, file); !lexer.at(TokenKind::end);) {
        const std::string_view token = lexer.take().text;
        if (at_start && depth <= 1 && (token == "const" || token == "type") && lexer.at(TokenKind::word))
          names.emplace_back(lexer.peek().text);
        if (at_start && token == "import" && lexer.at(TokenKind::string)) imports.follow(lexer, scan);
        depth += token == "{" ? 1 : token == "}" ? -1 : 0;
        at_start = token == "{" || token == "}" || token == ";" || token == "\n";
      }
    };
    scan(0);
  } catch (const Error&) {
    return names;
  }
  return names;
}

}  // namespace kiln::ir

namespace kiln {

Program parse(std::string_view text, const ParseOptions& options) {
  const ir::DefaultFloatMode mode;
  try {
    ir::Module module{.name = {}, .sources = {ir::make_source(options.file_name, text)}};
    ir::Unit unit{module, options};
    ir::ProgramParser(unit, 0).run();
    unit.functions.check_the_rest();
    ir::check_overrides(unit.overridable, options);
    ir::validate(module, ir::Origin::text);
    return ir::to_program(std::move(module));
  } catch (const std::bad_alloc&) {
    throw Error(ErrorCode::out_of_memory, "there is no room in memory for the program",
                "use loops in place of repeated statements, or a machine with more memory.",
                {options.file_name});
  }
}

}  // namespace kiln
