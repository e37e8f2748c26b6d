#pragma once

#include <functional>
#include <string>
#include <unordered_map>
#include <vector>

#include "ir/core/module.h"

namespace kiln::ir {

/// Appends statements to a block, one operation to a `let`. Every expression that it is given goes through
/// `atom`, so the caller may build any graph with ir/core/operators.h.
class Emitter {
 public:
  using Body = std::function<void()>;

  /// Runs `body` and returns what it emitted. Everything else is called inside one of these.
  Block block(const Body& body);

  /// Emits a `let` for each node of `expr` that is not an atom, and returns the atom that holds its value.
  /// Evaluation is eager, so a load under `?:` is not guarded. A node is emitted once while its `let` is in
  /// scope: to read a variable or an element again, make a new node, or call `read`.
  Expr atom(const Expr& expr, const std::string& name = {});
  /// Names the `let` that `atom` made last, if that is `value` and has no name.
  void name_latest(const Expr& value, const std::string& name);

  /// Appends a statement as it is.
  void emit(Stmt stmt);

  SymbolRef var(const std::string& name, const Expr& initial);
  /// The variable's present value.
  Expr read(const SymbolRef& variable);
  Expr read(const SymbolRef& array, std::vector<Expr> indices);
  void assign(const SymbolRef& variable, const Expr& value);
  void assign(const SymbolRef& array, const std::vector<Expr>& indices, const Expr& value);
  void if_(const Expr& condition, const Body& then, const Body& otherwise = {}, Hint hint = Hint::none);
  void for_(const Expr& lo, const Expr& hi, const Expr& step, const std::function<void(const Expr&)>& body,
            const std::string& name = "i", Hint hint = Hint::none);
  void barrier();

  /// Where new statements, and nodes without a place of their own, say they come from.
  Span where() const { return where_; }
  void set_where(Span where) { where_ = where; }

 private:
  struct Bound {
    Expr node;  // Keeps the key's address from being reused.
    Expr atom;
  };
  std::vector<Block> open_;
  std::unordered_map<const Node*, Bound> bound_;
  std::vector<const Node*> bound_order_;
  SymbolRef latest_;
  Span where_;
};

}  // namespace kiln::ir
