#pragma once

// Ops that are one expression, applied at each position. This defines `silu` and `silu_backward`:
//
//   registry.add(pointwise("silu", "x * sigmoid(x)", [](Expr x) { return x * sigmoid(x); }));

#include <cstddef>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include <kiln/op.h>

namespace kiln {

namespace detail {

/// How many Exprs, from one to three, `F` takes ahead of `Rest`; 0 if it takes no such number.
template <class F, class... Rest>
inline constexpr std::size_t arity = std::is_invocable_v<const F&, Expr, Rest...>               ? 1
                                     : std::is_invocable_v<const F&, Expr, Expr, Rest...>       ? 2
                                     : std::is_invocable_v<const F&, Expr, Expr, Expr, Rest...> ? 3
                                                                                                : 0;

}  // namespace detail

/// A function of one to three Exprs, and then perhaps of `const Attributes&`, that gives an Expr.
class Formula {
 public:
  template <class F>
    requires(!std::is_same_v<F, Formula>)
  Formula(F function) {
    // Plain operands are tried first, so that a generic lambda is not handed the attributes as one.
    if constexpr (detail::arity<F> > 0) {
      wrap(std::move(function), std::make_index_sequence<detail::arity<F>>());
    } else {
      constexpr std::size_t count = detail::arity<F, const Attributes&>;
      static_assert(count > 0, "a formula takes one to three Exprs, then perhaps Attributes");
      wrap(std::move(function), std::make_index_sequence<count>());
    }
  }

  std::size_t arity() const { return arity_; }
  Expr operator()(const std::vector<Expr>& operands, const Attributes& attributes) const {
    return function_(operands, attributes);
  }

 private:
  template <class F, std::size_t... I>
  void wrap(F function, std::index_sequence<I...> /*positions*/) {
    arity_ = sizeof...(I);
    function_ = [function = std::move(function)](const std::vector<Expr>& x,
                                                 [[maybe_unused]] const Attributes& attributes) -> Expr {
      if constexpr (std::is_invocable_v<const F&, decltype(x.at(I))...>) {
        return function(x.at(I)...);
      } else {
        return function(x.at(I)..., attributes);
      }
    };
  }

  std::size_t arity_ = 0;
  std::function<Expr(const std::vector<Expr>&, const Attributes&)> function_;
};

/// A pointwise op and its backward, for f16, bf16, f32 and f64, to hand to Registry::add.
/// Its operands are `input`, or `lhs` and `rhs`, which broadcast. The formula sees half types as f32.
class Pointwise {
 public:
  /// A number that the formula reads from its Attributes.
  Pointwise attribute(const std::string& name, double default_value, const std::string& summary = {}) const;
  /// An attribute of any kind.
  Pointwise attribute(const AttributeInfo& info) const;
  /// Lets the forward take integer types. `formula` sees those of under 32 bits as i32 or u32.
  Pointwise integers(const Formula& formula) const;
  /// Replaces the gradient that is derived for one operand. `formula` takes the operands, then `grad_out`.
  Pointwise gradient(const std::string& operand, const Formula& formula) const;
  /// Serves both ops: give `grad_out` beside the operands, and expect the gradients beside `out`.
  Pointwise fixture(const Fixture& fixture) const;
  Pointwise tolerance(const Tolerance& tolerance) const;

  operator std::vector<OpDef>() const;

 private:
  friend Pointwise pointwise(const std::string&, const std::string&, const Formula&);
  Pointwise(OpDef forward, Formula formula) : forward_(std::move(forward)), formula_(std::move(formula)) {}

  OpDef forward_;
  Formula formula_;
  std::optional<Formula> integers_;
  std::map<std::string, Formula> gradients_;
};

/// `formula` takes one operand or two.
Pointwise pointwise(const std::string& id, const std::string& summary, const Formula& formula);

/// 1 / (1 + exp(-x)), written so that neither it nor its derivative overflows.
Expr sigmoid(const Expr& x);

}  // namespace kiln
