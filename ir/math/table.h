#pragma once

// The math functions. A row gives the parser, the printer and the type checks a function of f32 or f64, and
// the reference and every back end its meaning.

#include <array>
#include <span>
#include <string_view>

#include "ir/math/functions.h"

namespace kiln::ir::math {

using Operands = std::span<const Expr>;

struct Function {
  Op op;
  std::string_view name;
  int arity;
  Expr (*definition)(Emitter& out, Operands x);
};

inline constexpr auto table = std::to_array<Function>({
    {Op::exp, "exp", 1, [](Emitter&, Operands x) { return exp(x[0]); }},
    {Op::exp2, "exp2", 1, [](Emitter&, Operands x) { return exp2(x[0]); }},
    {Op::expm1, "expm1", 1, [](Emitter&, Operands x) { return expm1(x[0]); }},
    {Op::log, "log", 1, [](Emitter&, Operands x) { return log(x[0]); }},
    {Op::log2, "log2", 1, [](Emitter&, Operands x) { return log2(x[0]); }},
    {Op::log1p, "log1p", 1, [](Emitter&, Operands x) { return log1p(x[0]); }},
    {Op::sin, "sin", 1, [](Emitter& out, Operands x) { return sin(out, x[0]); }},
    {Op::cos, "cos", 1, [](Emitter& out, Operands x) { return cos(out, x[0]); }},
    {Op::tanh, "tanh", 1, [](Emitter&, Operands x) { return tanh(x[0]); }},
    {Op::erf, "erf", 1, [](Emitter&, Operands x) { return erf(x[0]); }},
    {Op::pow, "pow", 2, [](Emitter&, Operands x) { return pow(x[0], x[1]); }},
    {Op::rsqrt, "rsqrt", 1, [](Emitter&, Operands x) { return 1 / apply(Op::sqrt, {x[0]}); }},
});

}  // namespace kiln::ir::math
