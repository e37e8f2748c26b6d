#pragma once

// A function is kept as text, and is read again for each call with its parameters bound. So one that leaves
// its types open needs no mechanism of its own, and nothing after the parser knows of functions.

#include <deque>
#include <map>
#include <optional>
#include <string_view>
#include <variant>
#include <vector>

#include "ir/text/inliner.h"
#include "ir/text/scope.h"

namespace kiln::ir {

struct Function {
  struct Parameter {
    Token name;
    std::optional<DType> type = {};
    /// Of an array: for each dimension the name to bind to it, or the size that it must have.
    std::optional<std::vector<std::variant<Token, std::uint64_t>>> dims = {};
  };

  Token name;
  std::size_t number;  ///< Among the functions.
  std::size_t mark;    ///< Of the program's scope.
  Lexer body;
  std::vector<Parameter> parameters = {};
  std::optional<DType> result = {};
  std::map<std::string_view, Lexer> derivatives = {};  ///< By parameter.
  std::uint64_t bytes = 0;                             ///< Of text, with that of all its calls.
  bool was_read = false;
};

/// An array, a literal that has no type yet, or a value.
struct CallArgument {
  std::variant<SymbolRef, Literal, Expr> value;
  Span where;
};

class Functions {
 public:
  /// `scope` is the program's.
  Functions(const Module& module, const Scope& scope) : module_(module), scope_(scope), inliner_(module) {}

  /// Each reads what follows its keyword, `fn` or `derivative`.
  void define(Lexer& lexer);
  void define_derivative(Lexer& lexer);

  /// Null, unless the text being read may call it.
  Function* find(std::string_view name);
  std::vector<std::string> names() const;

  /// How a call's value is used.
  enum class Use : std::uint8_t { statement, value, size };
  Expr call(Function& function, const std::vector<CallArgument>& arguments, Span where, Use use);
  /// Gives a kernel's body without its calls.
  Block inline_into(Block body);

  /// Finds the mistakes in functions that nothing has called, as far as their types are known.
  void check_the_rest();

  /// Levels of nesting, counted through the calls that are being read.
  int expression_depth = 0;
  int block_depth = 0;

 private:
  class Binder;

  Function::Parameter parameter(Lexer& lexer);
  /// Moves past a body, and adds to the function's bytes.
  void skip_body(Lexer& lexer, Function& function);
  Expr read_body(const Function& function, const Lexer& body, std::optional<DType> type, Scope& scope,
                 std::uint32_t call, Block& out);
  void apply_derivatives(const Function& function, Scope& scope, std::uint32_t call, Span where,
                         Expansion& expansion);

  const Module& module_;
  const Scope& scope_;
  Inliner inliner_;
  std::deque<Function> all_;
  std::map<std::string_view, Function*> by_name_;
  std::vector<std::size_t> reading_;  ///< The numbers of the functions whose bodies are being read.
  Block shared_;                      ///< The shared arrays of the functions that this kernel calls.
  std::uint64_t bytes_ = 0;
};

}  // namespace kiln::ir
