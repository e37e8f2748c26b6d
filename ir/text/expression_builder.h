#pragma once

#include <vector>

#include "ir/core/literals.h"
#include "ir/core/module.h"
#include "ir/text/literal.h"

namespace kiln::ir {

/// Builds the parser's expressions from the leaves up, and checks each node once it has a type.
class ExpressionBuilder {
 public:
  explicit ExpressionBuilder(const Module& module) : module_(module) {}

  MaybeTyped literal(const Literal& value, Span where);
  /// An operator, function, `select` or collective.
  MaybeTyped operation(Op op, const std::vector<MaybeTyped>& operands, Span where, std::uint32_t run = 0);
  /// `Op::cast` or `Op::bitcast`.
  Expr conversion(Op op, DType type, const MaybeTyped& operand, Span where);
  Expr checked(Expr expr) const;

  /// What has a type already keeps it, and the caller's check will say if that is wrong.
  Expr with_type(const MaybeTyped& value, DType type) const;
  Expr without_context(const MaybeTyped& value, Width width = Width::narrow) const;
  /// Null unless it is a literal and no more.
  const Literal* bare_literal(const MaybeTyped& value) const;

  /// While this is set, whatever has no context is computed in 64 bits.
  void set_wide(bool wide) { wide_ = wide; }
  /// Forgets the literals. No untyped expression may be in use.
  void clear() { literals_.clear(); }

 private:
  Width widened(Width width) const { return wide_ ? Width::wide : width; }

  const Module& module_;
  std::vector<Literal> literals_;  // An untyped constant's bits are its position here.
  bool wide_ = false;
};

}  // namespace kiln::ir
