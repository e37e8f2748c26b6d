#include "backends/export/c_formulas.h"

#include <array>

#include <fmt/core.h>

#include "backends/export/c_text.h"
#include "ir/core/operators.h"
#include "ir/support/messages.h"

namespace kiln::exporting {

using ir::Expr;
using ir::Op;

namespace {

struct Helper {
  std::string_view name;
  std::string_view text;
};

// Bytes are copied by hand, since <string.h> is not there on every platform, and C++ forbids a union.
constexpr std::string_view copy_helper = R"(
static inline void NAME_copy(void* to, const void* from, unsigned bytes) {
  while (bytes-- != 0) ((unsigned char*)to)[bytes] = ((const unsigned char*)from)[bytes];
}
)";

constexpr auto helper_texts = std::to_array<Helper>({
    {"f32", R"(
static inline float NAME_f32(uint32_t bits) {
  float value = 0;
  NAME_copy(&value, &bits, 4);
  return value;
}
)"},
    {"f64", R"(
static inline double NAME_f64(uint64_t bits) {
  double value = 0;
  NAME_copy(&value, &bits, 8);
  return value;
}
)"},
    {"bits32", R"(
static inline uint32_t NAME_bits32(float value) {
  uint32_t bits = 0;
  NAME_copy(&bits, &value, 4);
  return bits;
}
)"},
    {"bits64", R"(
static inline uint64_t NAME_bits64(double value) {
  uint64_t bits = 0;
  NAME_copy(&bits, &value, 8);
  return bits;
}
)"},
    {"popcount", R"(
static inline uint32_t NAME_popcount(uint32_t bits) {
  uint32_t count = 0;
  for (; bits != 0; bits &= bits - 1) ++count;
  return count;
}
)"},
    {"widen", R"(
static inline uint32_t NAME_widen(uint32_t half) {
  const uint32_t sign = (half & 0x8000u) << 16;
  uint32_t rest = half & 0x7fffu, bias = 112;
  if (rest == 0) return sign;
  if (rest >= 0x7c00u) return sign | 0x7f800000u | rest << 13;
  for (; rest < 0x400u; rest <<= 1) --bias;
  return sign | ((rest << 13) + (bias << 23));
}
)"},
    {"narrow", R"(
static inline uint16_t NAME_narrow(uint32_t single) {
  const uint32_t sign = single >> 16 & 0x8000u, rest = single & 0x7fffffffu, exponent = rest >> 23;
  const uint32_t shift = exponent < 113 ? 126 - exponent : 13;
  const uint32_t scaled = exponent < 113 ? (rest & 0x7fffffu) | 0x800000u : rest - (112u << 23);
  if (rest > 0x7f800000u) return (uint16_t)(sign | 0x7e00u | (rest >> 13 & 0x3ffu));
  if (exponent >= 143) return (uint16_t)(sign | 0x7c00u);
  if (exponent < 102) return (uint16_t)sign;
  return (uint16_t)(sign | (scaled + (1u << (shift - 1)) - 1 + (scaled >> shift & 1)) >> shift);
}
)"},
});

bool is_real(DType type) { return type == f32 || type == f64; }

[[noreturn]] void not_lowered(Op op) {
  ir::bug("`" + std::string(ir::info(op).name) + "` reached a C header");
}

}  // namespace

std::string with_name(std::string_view text, std::string_view name) {
  std::string result;
  for (std::size_t at = 0; (at = text.find("NAME")) != std::string_view::npos; text.remove_prefix(at + 4))
    result.append(text.substr(0, at)).append(name);
  return result.append(text);
}

CFormulas::CFormulas(std::string name, const Formulas& formulas, std::map<std::string, std::string> params)
    : name_(std::move(name)), formulas_(formulas), params_(std::move(params)) {
  for (const Expr& value : formulas.values()) {
    if (value->op == Op::constant && !is_real(value->type)) continue;
    statements_ += fmt::format("  const {}{} {} = {};\n", is_real(value->type) ? "volatile " : "",
                               c_type(value->type), operand(value), expression(value));
  }
}

std::string CFormulas::operand(const Expr& value) const {
  if (value->op == Op::constant && !is_real(value->type)) return c_number(*as_constant(value));
  return fmt::format("v{}", formulas_.position_of(value));
}

std::string CFormulas::assignment(const std::string& place, Scalar value) {
  return fmt::format("  {} = {};\n", place, literal(value));
}

std::string CFormulas::helpers() const {
  if (helpers_.empty()) return "";
  std::string text(copy_helper);
  for (const Helper& each : helper_texts) {
    if (helpers_.contains(std::string(each.name))) text += each.text;
  }
  return with_name(text, name_);
}

std::string CFormulas::helper(const std::string& which, const std::string& argument) {
  helpers_.insert(which);
  return fmt::format("{}_{}({})", name_, which, argument);
}

std::string CFormulas::literal(Scalar value) {
  return is_real(value.type()) ? helper(std::string(name_of(value.type())), c_number(value))
                               : c_number(value);
}

std::string CFormulas::expression(const Expr& value) {
  if (value->op == Op::constant) return literal(*as_constant(value));
  if (value->op == Op::ref) return params_.at(value->symbol->name);
  std::vector<std::string> x;
  for (const Expr& arg : value->args) x.push_back(operand(arg));
  const DType to = value->type;
  const DType from = value->args.back()->type;
  if (value->op == Op::select) return fmt::format("{} ? {} : {}", x[0], x[1], x[2]);
  if (value->op == Op::cast) return cast(to, from, x[0]);
  if (value->op == Op::bitcast) {
    const std::string bits = is_real(from) ? helper(from == f32 ? "bits32" : "bits64", x[0]) : x[0];
    if (!is_real(to)) return cast(is_float(to) ? u16 : to, u64, bits);
    return helper(std::string(name_of(to)), cast(ir::word_for(to), u64, bits));
  }
  if (ir::is_comparison(value->op)) return fmt::format("{} {} {}", x[0], ir::info(value->op).name, x[1]);
  return is_float(from) ? on_floats(value, x) : on_integers(value, x);
}

std::string CFormulas::cast(DType to, DType from, const std::string& x) {
  if (from == f16) return helper("f32", helper("widen", x));
  if (to == f16) return helper("narrow", helper("bits32", x));
  return fmt::format("({}){}", c_type(to), x);
}

std::string CFormulas::on_floats(const Expr& value, const std::vector<std::string>& x) {
  const Op op = value->op;
  const ir::OpInfo& row = ir::info(op);
  if (op == Op::neg) return "-" + x[0];
  if (row.form == ir::Form::infix) return fmt::format("{} {} {}", x[0], row.name, x[1]);
  if (op != Op::abs && op != Op::sqrt && op != Op::fma && op != Op::floor && op != Op::ceil &&
      op != Op::round)
    not_lowered(op);
  needs_math_ = true;
  return fmt::format("{}{}({})",
                     op == Op::abs     ? "fabs"
                     : op == Op::round ? "nearbyint"
                                       : row.name,
                     value->type == f32 ? "f" : "", op == Op::fma ? x[0] + ", " + x[1] + ", " + x[2] : x[0]);
}

std::string CFormulas::on_integers(const Expr& value, const std::vector<std::string>& x) {
  const DType type = value->type;
  const std::string_view sign = ir::info(value->op).name;
  // Only unsigned arithmetic may wrap.
  const auto as_word = [&](const std::string& a) {
    return is_signed(type) ? cast(ir::word_for(type), type, a) : a;
  };
  const auto back = [&](const std::string& word) {
    return is_signed(type) ? cast(type, type, "(" + word + ")") : word;
  };
  switch (value->op) {
    case Op::logical_not: return "!" + x[0];
    case Op::bit_not: return (type == boolean ? "!" : "~") + x[0];
    case Op::neg: return back("0u - " + as_word(x[0]));
    case Op::add:
    case Op::sub:
    case Op::mul:
    case Op::shl: return back(fmt::format("{} {} {}", as_word(x[0]), sign, as_word(x[1])));
    case Op::bit_and:
    case Op::bit_or:
    case Op::bit_xor:
    case Op::div:
    case Op::rem:
    case Op::shr: return fmt::format("{} {} {}", x[0], sign, x[1]);
    case Op::min: return fmt::format("{0} < {1} ? {0} : {1}", x[0], x[1]);
    case Op::max: return fmt::format("{0} > {1} ? {0} : {1}", x[0], x[1]);
    case Op::popcount: return back(helper("popcount", as_word(x[0])));
    case Op::mul_hi:
      return fmt::format("({0})(({1}){2} * {3} >> 32)", c_type(type), c_type(is_signed(type) ? i64 : u64),
                         x[0], x[1]);
    default: not_lowered(value->op);
  }
}

}  // namespace kiln::exporting
