#pragma once

#include <string>
#include <string_view>
#include <unordered_map>
#include <variant>
#include <vector>

#include "ir/text/lexer.h"
#include "ir/text/literal.h"

namespace kiln::ir {

/// What a name stands for: a symbol, a type, a typed constant or an untyped one.
using Meaning = std::variant<SymbolRef, DType, Scalar, Literal>;

/// The names that the parser can see.
class Scope {
 public:
  explicit Scope(const Module& module) : module_(module) {}
  /// A function's. It sees the names that `outer` had at `mark`, and may hide them.
  Scope(const Scope& outer, std::size_t mark) : module_(outer.module_), outer_(&outer), outer_mark_(mark) {}

  /// `wrapped` says that a constant overflowed on the way to its value, so that no size may depend on it.
  void declare(const Token& name, Meaning meaning, bool wrapped = false);
  /// Of a name in scope.
  bool is_wrapped(std::string_view name) const { return entry(name)->wrapped; }
  /// Null if it is not in scope.
  const Meaning* find(std::string_view name) const;
  /// Throws if it is not in scope.
  const Meaning& resolve(const Token& name) const;
  /// Throws unless it names a symbol.
  const SymbolRef& symbol(const Token& name) const;

  /// A built-in type, or one named by `type`.
  std::optional<DType> type_named(std::string_view name) const;
  std::vector<std::string> type_names() const;

  /// `leave(mark)` forgets the names declared since `mark()`.
  std::size_t mark() const { return order_.size(); }
  void leave(std::size_t mark);

 private:
  struct Entry {
    Meaning meaning;
    Span where;
    bool wrapped;
    std::size_t position;
  };
  const Entry* entry(std::string_view name) const;
  /// The latest first.
  std::vector<std::string> names() const;

  const Module& module_;
  const Scope* outer_ = nullptr;
  std::size_t outer_mark_ = 0;
  std::unordered_map<std::string_view, Entry> entries_;
  std::vector<std::string_view> order_;
};

}  // namespace kiln::ir
