#pragma once

#include <map>
#include <set>
#include <string>

#include "backends/export/lower_formulas.h"

namespace kiln::exporting {

/// Formulas as C. Each float is a `volatile`, so that the caller's compiler fuses and reorders nothing.
class CFormulas {
 public:
  /// `name` starts the names of the helpers. `params` has the C expression for each param.
  CFormulas(std::string name, const Formulas& formulas, std::map<std::string, std::string> params);

  /// The declarations of the values, for the top of a function.
  const std::string& statements() const { return statements_; }
  /// A variable that they declare, or a literal.
  std::string operand(const ir::Expr& value) const;
  /// A statement that gives `place` the bits of `value`, with no float literal to be rounded.
  std::string assignment(const std::string& place, Scalar value);

  /// What all the text so far needs ahead of it.
  std::string helpers() const;
  bool needs_math() const { return needs_math_; }

 private:
  std::string expression(const ir::Expr& value);
  std::string cast(DType to, DType from, const std::string& x);
  std::string on_floats(const ir::Expr& value, const std::vector<std::string>& x);
  std::string on_integers(const ir::Expr& value, const std::vector<std::string>& x);
  std::string literal(Scalar value);
  std::string helper(const std::string& which, const std::string& argument);

  std::string name_;
  const Formulas& formulas_;
  std::map<std::string, std::string> params_;
  std::string statements_;
  std::set<std::string> helpers_;
  bool needs_math_ = false;
};

/// `text` with `name` in the place of each `NAME`.
std::string with_name(std::string_view text, std::string_view name);

}  // namespace kiln::exporting
