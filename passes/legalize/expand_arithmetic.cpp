#include "ir/core/operators.h"
#include "ir/core/rewriter.h"
#include "passes/legalize/casts.h"
#include "passes/legalize/tiles/product.h"
#include "passes/passes.h"
#include "passes/support/helpers.h"

namespace kiln::passes {

using namespace ir;

namespace {

/// An integer division by any divisor, from one by a divisor that every target defines.
class Division {
 public:
  Division(Expr dividend, Expr divisor) : x_(std::move(dividend)), d_(std::move(divisor)), safe_(d_) {
    const bool is_safe =
        is_constant(d_) && d_->bits != 0 && !(is_signed(d_->type) && as_constant(d_)->to_int() == -1);
    if (!is_safe) {
      special_ = is_signed(d_->type) ? eq(d_, 0) | eq(d_, -1) : eq(d_, 0);
      safe_ = select(special_, 1, d_);
    }
    raw_ = x_ / safe_;
  }

  /// For 0 and -1 the quotient is the wrapping product. `raw_` is then the dividend.
  Expr quotient() const {
    return special_ ? select(special_, is_signed(d_->type) ? raw_ * d_ : d_, raw_) : raw_;
  }
  Expr remainder() const { return x_ % safe_; }
  Expr remainder_from_quotient() const { return x_ - raw_ * safe_; }

  Expr ceiling() const {
    const Expr rest = remainder_from_quotient();
    const Expr rounded_down = is_signed(d_->type) ? ne(rest, 0) & ((rest ^ d_) >= 0) : ne(rest, 0);
    return quotient() + cast(d_->type, rounded_down);
  }

 private:
  Expr x_;
  Expr d_;
  Expr safe_;
  Expr special_;  // Null where the divisor is a safe constant.
  Expr raw_;
};

Expr float_extreme(Op op, const Expr& a, const Expr& b) {
  Expr result = select(op == Op::min ? a < b : a > b, a, b);  // `b` if either is NaN.
  const auto may_be_zero = [](const Expr& x) { return !is_constant(x) || as_constant(x)->to_double() == 0; };
  if (may_be_zero(a) && may_be_zero(b)) {
    const DType word = word_for(a->type);
    const Expr merged = call(op == Op::min ? Op::bit_or : Op::bit_and, {bitcast(word, a), bitcast(word, b)});
    result = select(eq(a, b), bitcast(a->type, merged), result);
  }
  return select(ne(a, a), a, result);
}

Expr popcount_by_words(const Expr& x) {
  if (size_of(x->type) == 4) return call(Op::popcount, {x});
  return cast(x->type, popcount_by_words(cast(u32, x)) + popcount_by_words(cast(u32, x >> 32)));
}

Expr clz_by_popcount(const Expr& x) {
  Expr smeared = cast(word_for(x->type), x);
  for (unsigned shift = 1; shift < width_of(x->type); shift *= 2) smeared = smeared | (smeared >> shift);
  return cast(x->type, popcount_by_words(~smeared));
}

Expr mul_hi_by_words(const Expr& a, const Expr& b) {
  if (is_signed(a->type)) {
    const Expr high = cast(i64, mul_hi_by_words(cast(u64, a), cast(u64, b)));
    return high - select(a < 0, b, 0) - select(b < 0, a, 0);
  }
  const auto low = [](const Expr& x) { return x & 0xffff'ffffU; };
  const auto high = [](const Expr& x) { return x >> 32; };
  const Expr first = high(a) * low(b) + high(low(a) * low(b));
  const Expr second = low(a) * high(b) + low(first);
  return high(a) * high(b) + high(first) + high(second);
}

Expr dot4_by_bytes(const Expr& dot) {
  const auto byte = [&](unsigned operand, unsigned which) {
    const Expr& word = dot->args[operand];
    if (has_signed_bytes(dot->op, operand)) return bitcast(i32, word << (24 - 8 * which)) >> 24;
    return bitcast(i32, (word >> 8 * which) & 0xffU);
  };
  Expr sum = byte(0, 0) * byte(1, 0);
  for (unsigned which = 1; which < 4; ++which) sum = sum + byte(0, which) * byte(1, which);
  return sum;
}

class ArithmeticExpander : public Rewriter {
 public:
  explicit ArithmeticExpander(Arithmetic arithmetic)
      : portable_(arithmetic != Arithmetic::llvm), has_dot4_(arithmetic != Arithmetic::portable) {}

 private:
  void on_kernel(const Kernel& kernel) override {
    rounds_to_bf16_ = tiles::multiplies_floats_in_warps(kernel);
    inline_block(kernel.body);
  }

  Expr on_expr(const Expr& expr) override {
    Expr expanded = expand(expr);
    if (!expanded && portable_) expanded = expand_portably(expr);
    return expanded ? atom(expanded) : expr;
  }

  // These two give null for an operation that stays as it is.

  Expr expand(const Expr& expr) const {
    const std::vector<Expr>& args = expr->args;
    const bool integer = is_integer(expr->type);
    switch (expr->op) {
      case Op::cast:
        if (rounds_to_bf16_ && expr->type == bf16 && args[0]->type == f32) return expr;
        return expand_cast(expr->type, args[0], !portable_);
      case Op::isnan: return ne(args[0], args[0]);
      case Op::clamp: return extreme(Op::min, extreme(Op::max, args[0], args[1]), args[2]);
      case Op::abs: return !integer ? Expr() : is_signed(expr->type) ? max(args[0], -args[0]) : args[0];
      case Op::shl:
      case Op::shr: return call(expr->op, {args[0], fold_constants(args[1] & (width_of(expr->type) - 1))});
      case Op::div: return integer ? Division(args[0], args[1]).quotient() : Expr();
      case Op::ceil_div: return Division(args[0], args[1]).ceiling();
      case Op::rem: {
        const Division division(args[0], args[1]);
        // NVIDIA's Vulkan driver keeps the high word of a u64 `%` whose divisor it knows to be a power of
        // two.
        return portable_ && expr->type != u32 ? division.remainder_from_quotient() : division.remainder();
      }
      default: return {};
    }
  }

  Expr expand_portably(const Expr& expr) const {
    const std::vector<Expr>& args = expr->args;
    switch (expr->op) {
      case Op::min:
      case Op::max: return extreme(expr->op, args[0], args[1]);
      case Op::trunc: return select(args[0] < 0, call(Op::ceil, {args[0]}), call(Op::floor, {args[0]}));
      case Op::clz: return clz_by_popcount(args[0]);
      case Op::popcount: return popcount_by_words(args[0]);
      case Op::mul_hi: return size_of(expr->type) == 8 ? mul_hi_by_words(args[0], args[1]) : Expr();
      default: return is_dot4(expr->op) && !has_dot4_ ? dot4_by_bytes(expr) : Expr();
    }
  }

  Expr extreme(Op op, const Expr& a, const Expr& b) const {
    return portable_ && is_float(a->type) ? float_extreme(op, a, b) : call(op, {a, b});
  }

  bool portable_;
  bool has_dot4_;
  bool rounds_to_bf16_ = false;
};

}  // namespace

Module expand_arithmetic(const Module& module, Arithmetic arithmetic) {
  return ArithmeticExpander(arithmetic).run(module);
}

}  // namespace kiln::passes
