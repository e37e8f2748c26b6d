#include "backends/cpu/exponential.h"

#include <numeric>
#include <unordered_map>

#include "backends/cpu/lanes.h"
#include "ir/math/functions.h"

namespace kiln::cpu {

namespace {

/// Computes expressions over one operand. What they share is computed once.
class Evaluator {
 public:
  Evaluator(LaneOps& ops, const ir::Expr& operand, const Lanes& value)
      : ops_(ops), values_{{operand.get(), value}} {}

  Lanes operator()(const ir::Expr& root) {
    const auto is_known = [&](const ir::Expr& expr) { return values_.contains(expr.get()); };
    for (const ir::Expr& expr : post_order(root, is_known)) {
      std::vector<Lanes> operands;
      for (const ir::Expr& arg : expr->args) operands.push_back(values_.at(arg.get()));
      values_[expr.get()] =
          operands.empty() ? ops_.constant(*as_constant(expr)) : ops_.compute(expr->op, expr->type, operands);
    }
    return values_.at(root.get());
  }

 private:
  LaneOps& ops_;
  std::unordered_map<const ir::Node*, Lanes> values_;
};

unsigned register_lanes(DType type) { return 64 / static_cast<unsigned>(size_of(type)); }

std::vector<int> run_of(unsigned first, unsigned count) {
  std::vector<int> picks(count);
  std::iota(picks.begin(), picks.end(), static_cast<int>(first));
  return picks;
}

/// value * 2^exponent, for `count` lanes from `first` on. The intrinsic takes exactly one register.
Value scale(LlvmBuilder& b, const Lanes& value, const Lanes& exponent, unsigned first, unsigned count) {
  if (count > register_lanes(value.type)) {
    const Value low = scale(b, value, exponent, first, count / 2);
    return b.shuffle(low, scale(b, value, exponent, first + count / 2, count / 2), run_of(0, count));
  }
  constexpr int usual_rounding = 4;
  const auto part = [&](const Lanes& all) { return b.shuffle(all.root, all.root, run_of(first, count)); };
  const Type type = b.vector(b.type(value.type), count);
  return b.intrinsic(
      value.type == f32 ? "llvm.x86.avx512.mask.scalef.ps.512" : "llvm.x86.avx512.mask.scalef.pd.512", type,
      {part(value), part(exponent), b.zero(type), b.number(b.integer(count), -1),
       b.constant(usual_rounding)});
}

}  // namespace

Lanes exponential(LaneOps& ops, ir::Op op, const Lanes& x) {
  const ir::Expr operand = ir::ref(ir::make_symbol({ir::SymbolKind::value, "x", x.type}));
  const ir::math::Unscaled parts =
      op == ir::Op::exp ? ir::math::unscaled_exp(operand) : ir::math::unscaled_exp2(operand);
  Evaluator evaluate(ops, operand, x);
  if (!x.varying || ops.width() < register_lanes(x.type)) return evaluate(scaled(parts));
  const Lanes underflows = evaluate(parts.underflows);
  const Lanes value = evaluate(parts.value);
  const Value product = scale(ops.builder(), value, evaluate(parts.exponent.value), 0, ops.width());
  return ops.compute(ir::Op::select, x.type,
                     {underflows, ops.constant(Scalar(0).cast(x.type)), LaneOps::varying(x.type, product)});
}

}  // namespace kiln::cpu
