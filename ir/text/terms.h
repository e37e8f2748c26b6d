#pragma once

#include <cstdint>
#include <optional>
#include <variant>
#include <vector>

#include "ir/core/module.h"
#include "ir/text/literal.h"

namespace kiln::ir {

/// A literal, or an operation over nothing but literals and other drafts: its type will come from its
/// context.
struct Draft {
  std::size_t index;
};

/// What the parser makes of an expression.
using Term = std::variant<Expr, Draft>;

/// What decides the type of a draft that has no context.
enum class Width : std::uint8_t {
  narrow,     ///< u32, i32 if a literal is negative, or f32.
  as_needed,  ///< For sizes and indices: the same, but 64 bits if a literal needs them.
  wide,       ///< For untyped constants: i64, u64 if a literal needs it, or f64.
};

/// Builds checked expressions from the leaves up, and gives literals their types.
class Terms {
 public:
  explicit Terms(const Module& module) : module_(module) {}

  Term literal(const Literal& value, Span where);
  /// An operator, function, `select` or collective. Operands that are not typed alike must be expressions.
  Term operation(Op op, std::vector<Term> operands, Span where, std::uint32_t run = 0);
  /// `Op::cast` or `Op::bitcast`.
  Expr conversion(Op op, DType type, const Term& operand, Span where);
  Expr checked(Expr expr) const;

  /// A draft takes `type`. An expression keeps its own, and the caller's check will say if that is wrong.
  Expr with_type(const Term& term, DType type) const;
  Expr without_context(const Term& term, Width width = Width::narrow) const;
  /// The type that `terms` share: that of the first expression, or else what their literals call for.
  DType common_type(std::span<const Term> terms, Width width = Width::narrow) const;
  /// Null unless the term is a literal and no more.
  const Literal* bare_literal(const Term& term) const;

  /// While this is set, whatever has no context is computed in 64 bits.
  void set_wide(bool wide) { wide_ = wide; }
  /// Frees every draft. None may be in use.
  void clear() { drafts_.clear(); }

 private:
  /// What the literals of a draft ask of its type.
  struct Needs {
    bool floating = false;
    bool sign = false;
    bool past_32_bits = false;
    bool past_i64 = false;

    void add(const Needs& other);
  };
  struct Entry {
    Op op = Op::constant;
    Span where = {};
    std::uint32_t run = 0;
    std::vector<Term> operands = {};
    Literal literal = {};
    Needs needs = {};
  };

  Term add(Entry entry);
  Needs needs_of(std::span<const Term> terms) const;
  DType type_for(const Needs& needs, Width width) const;
  Expr build(const Entry& entry, DType type, std::vector<Expr> args) const;

  const Module& module_;
  std::vector<Entry> drafts_;
  bool wide_ = false;
};

/// The value of an expression over constants. `role` is what messages call it: "a workgroup size".
Scalar evaluate_constant(const Module& module, const Expr& expr, std::string_view role);

}  // namespace kiln::ir
