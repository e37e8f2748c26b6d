#pragma once

// Puts the bodies of functions in the place of their calls.

#include <string_view>
#include <unordered_map>

#include "ir/core/module.h"

namespace kiln::ir {

/// A function's body, as it was read for one call.
struct Expansion {
  std::string_view function;
  std::vector<SymbolRef> parameters = {};  ///< Values, which the body does not declare.
  Block body = {};                         ///< It has no calls, and no `return`.
  Expr result = {};                        ///< A name that the body declares, or null.
};

class Inliner {
 public:
  explicit Inliner(const Module& module) : module_(module) {}

  /// A node that stands for the call until `inline_calls`. It is a `ref`, with an operand for each parameter.
  Expr call(Expansion expansion, std::vector<Expr> arguments, Span where);
  /// Atomics, workgroup operations and calls with effects run first, left to right. Any other call runs only
  /// where its value is needed.
  Block inline_calls(Block block);

  /// The call's value as one expression, for a size or a constant. Throws unless the body only computes.
  Expr as_expression(const Expansion& expansion, const std::vector<Expr>& arguments, Span where) const;

 private:
  class Statement;
  struct Call {
    Expansion expansion;
    bool has_effects;
    SymbolRef symbol;  ///< Kept, so that no other takes its address.
  };

  void inline_branches(Stmt stmt, Block& out);

  const Module& module_;
  std::unordered_map<const Symbol*, Call> calls_;
};

/// Whether no path runs past the end of the block.
bool always_returns(const Block& block);

/// Rewrites a function's body, in which a `return` may have a value, to run to its end. Gives the name of its
/// result, or null.
Expr remove_returns(Block& body, std::string_view function);

}  // namespace kiln::ir
