#include "ir/eval/arithmetic.h"

#include <array>
#include <cmath>
#include <map>
#include <unordered_map>

#include "ir/eval/lanes.h"
#include "ir/math/math.h"
#include "ir/support/float_mode.h"
#include "ir/support/messages.h"

namespace kiln::ir {

namespace {

/// A math function's definition, ready to be run on numbers.
class Definition {
 public:
  Definition(Op op, DType type) {
    for (int i = 0; i < info(op).arity; ++i) {
      parameters_.push_back(ref(make_symbol({SymbolKind::value, "", type})));
      declare(*parameters_.back()->symbol);
    }
    Emitter out;
    body_ = out.block([&] { result_ = emit_math(out, op, parameters_); });
    walk(body_, [&](const Stmt& stmt) {
      if (stmt.declares()) declare(*stmt.symbol);
    });
  }

  Scalar operator()(std::span<const Scalar> operands) const {
    Values values(operands.begin(), operands.end());
    values.resize(slots_.size());
    run(body_, values);
    return value_of(result_, values);
  }

 private:
  using Values = std::vector<Scalar>;

  void declare(const Symbol& symbol) { slots_.emplace(&symbol, slots_.size()); }

  // A definition has one operation to a statement, so this does not recurse deeply.
  Scalar value_of(const Expr& expr, const Values& values) const {
    if (expr->op == Op::constant) return Scalar::from_bits(expr->type, expr->bits);
    if (expr->op == Op::ref) return values[slots_.at(expr->symbol.get())];
    std::array<Scalar, 3> operands;
    for (std::size_t i = 0; i < expr->args.size(); ++i) operands.at(i) = value_of(expr->args[i], values);
    return compute(expr->op, expr->type, {operands.data(), expr->args.size()});
  }

  void run(const Block& block, Values& values) const {
    for (const Stmt& stmt : block) {
      if (stmt.kind == StmtKind::if_) {
        std::size_t arm = 0;
        while (arm < stmt.exprs.size() && value_of(stmt.exprs[arm], values).bits() == 0) ++arm;
        if (arm < stmt.blocks.size()) run(stmt.blocks[arm], values);
      } else if (stmt.kind == StmtKind::let || stmt.kind == StmtKind::var || stmt.kind == StmtKind::assign) {
        values[slots_.at(stmt.symbol.get())] = value_of(stmt.value(), values);
      } else {
        bug("a math function's definition holds a statement that is not a let, var, assignment or if");
      }
    }
  }

  std::vector<Expr> parameters_;
  Block body_;
  Expr result_;
  std::unordered_map<const Symbol*, std::size_t> slots_;
};

const Definition& definition_of(Op op, DType type) {
  static const auto definitions = [] {
    std::map<std::pair<Op, DType>, Definition> all;
    for (const OpInfo& row : all_ops()) {
      if (row.form != Form::math) continue;
      for (const DType each : {f32, f64}) all.try_emplace({row.op, each}, row.op, each);
    }
    return all;
  }();
  return definitions.at({op, type});
}

bool is_negative(Scalar integer) { return is_signed(integer.type()) && integer.to_int() < 0; }

}  // namespace

Scalar compute(Op op, DType type, std::span<const Scalar> operands) {
  const DefaultFloatMode mode;
  if (info(op).form == Form::math) return definition_of(op, type)(operands);
  std::array<std::uint64_t, 4> bits = {};
  for (std::size_t i = 0; i < operands.size(); ++i) bits.at(i + 1) = operands[i].bits();
  const auto at = [&](std::size_t i) { return reinterpret_cast<std::byte*>(&bits[i]); };
  lane_function(op, type, operands.back().type())(at(0), at(1), at(2), at(3), 1);
  return Scalar::from_bits(type, bits[0]);
}

Expr fold_constants(const Expr& expr) {
  if (expr->args.empty() || touches_state(expr)) return expr;
  std::array<Scalar, 3> operands;
  for (std::size_t i = 0; i < expr->args.size(); ++i) {
    if (expr->args[i]->op != Op::constant) return expr;
    operands.at(i) = *as_constant(expr->args[i]);
  }
  return constant(compute(expr->op, expr->type, {operands.data(), expr->args.size()}), expr->where);
}

std::optional<Scalar> fit(Scalar value, DType type) {
  if (value.type() == type) return value;
  if (value.type() == boolean || type == boolean) return std::nullopt;
  const Scalar result = value.cast(type);
  if (is_float(type)) {
    if (std::isinf(result.to_double()) && !std::isinf(value.to_double())) return std::nullopt;
    return result;
  }
  if (is_float(value.type())) return std::nullopt;
  if (result.to_int() != value.to_int() || is_negative(result) != is_negative(value)) return std::nullopt;
  return result;
}

}  // namespace kiln::ir
