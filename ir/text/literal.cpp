#include "ir/text/literal.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <compare>
#include <limits>

#include <fmt/core.h>

#include "ir/core/names.h"
#include "ir/core/reject.h"
#include "ir/support/float_mode.h"
#include "ir/text/parse.h"

namespace kiln::ir {

namespace {

constexpr double infinity = std::numeric_limits<double>::infinity();

/// 0.digits times 10^point, with no zero at either end of `digits`. Members are in order of significance.
struct Decimal {
  std::int64_t point = std::numeric_limits<std::int64_t>::min();
  std::string digits;

  std::strong_ordering operator<=>(const Decimal&) const = default;
};

std::string_view take_digits(std::string_view& text) {
  const std::string_view digits(text.begin(), std::ranges::find_if_not(text, is_digit));
  text.remove_prefix(digits.size());
  return digits;
}

bool take(std::string_view& text, std::string_view one_of) {
  if (text.empty() || one_of.find(text.front()) == std::string_view::npos) return false;
  text.remove_prefix(1);
  return true;
}

std::optional<Decimal> to_decimal(std::string_view text) {
  std::string digits(take_digits(text));
  auto point = static_cast<std::int64_t>(digits.size());
  if (take(text, ".")) digits += take_digits(text);
  if (digits.empty()) return std::nullopt;
  if (take(text, "eE")) {
    const bool negative = text.starts_with('-');
    take(text, "+-");
    const std::string_view written = take_digits(text);
    if (written.empty()) return std::nullopt;
    std::int64_t exponent = 0;
    for (const char digit : written)
      exponent = std::min(exponent * 10 + (digit - '0'), std::int64_t{1} << 40);
    point += negative ? -exponent : exponent;
  }
  if (!text.empty()) return std::nullopt;
  const std::size_t first = digits.find_first_not_of('0');
  if (first == std::string::npos) return Decimal{};
  return Decimal{point - static_cast<std::int64_t>(first),
                 digits.substr(first, digits.find_last_not_of('0') + 1 - first)};
}

/// Rounding to a double and then to a narrower type goes wrong only if the first lands on a tie of the
/// second.
double off_the_tie(double nearest, const Decimal& exact) {
  constexpr std::uint64_t below_any_tie = (std::uint64_t{1} << 28) - 1;
  if (std::isinf(nearest) || (std::bit_cast<std::uint64_t>(nearest) & below_any_tie) != 0) return nearest;
  constexpr int all_digits = 767;  // No double has more.
  std::array<char, all_digits + 16> text{};
  const char* end = std::to_chars(text.data(), text.data() + text.size(), nearest,
                                  std::chars_format::scientific, all_digits)
                        .ptr;
  const auto order = exact <=> *to_decimal({text.data(), end});
  return std::is_eq(order) ? nearest : std::nextafter(nearest, std::is_gt(order) ? infinity : 0);
}

std::uint64_t sign_bit(DType type) { return std::uint64_t{1} << (8 * size_of(type) - 1); }

}  // namespace

Literal::Literal(Scalar value) {
  const DefaultFloatMode mode;
  if (value.type() != f64) {
    const bool negative = value.type() == i64 && value.to_int() < 0;
    *this = *read(std::to_string(negative ? -value.bits() : value.bits()));
    negative_ = negative;
    return;
  }
  is_float_ = true;
  negative_ = std::signbit(value.to_double());
  nearest_ = sticky_ = std::abs(value.to_double());
  finite_ = std::isfinite(nearest_);
  past_64_bits_ = nearest_ >= 0x1p64;
  whole_ = Scalar(nearest_).cast(u64).bits();
}

std::optional<Literal> Literal::read(std::string_view text) {
  if (text == "inf") return Literal(Scalar(infinity));
  if (text == "nan") return Literal(Scalar(std::numeric_limits<double>::quiet_NaN()));
  if (!text.starts_with("0x") && !text.starts_with("0X")) return read_decimal(text);
  std::uint64_t value = 0;
  const char* end = text.data() + text.size();
  const auto [stop, error] = std::from_chars(text.data() + 2, end, value, 16);
  if (error != std::errc() || stop != end) return std::nullopt;
  return read_decimal(std::to_string(value));
}

std::optional<Literal> Literal::read_decimal(std::string_view text) {
  const DefaultFloatMode mode;
  const std::optional<Decimal> exact = to_decimal(text);
  if (!exact) return std::nullopt;
  Literal literal;
  literal.is_float_ = !std::ranges::all_of(text, is_digit);
  if (std::from_chars(text.data(), text.data() + text.size(), literal.nearest_).ec != std::errc()) {
    literal.nearest_ = exact->point > 0 ? infinity : 0;
  }
  const bool is_exact = !literal.is_float_ && literal.nearest_ < 0x1p53;
  literal.sticky_ = is_exact ? literal.nearest_ : off_the_tie(literal.nearest_, *exact);
  const auto written = std::ssize(exact->digits);
  // After 64 more zeros nothing changes modulo 2^64.
  for (std::int64_t i = 0; i < std::min(exact->point, written + 64); ++i) {
    const int digit = i < written ? exact->digits[static_cast<std::size_t>(i)] - '0' : 0;
    literal.past_64_bits_ |= __builtin_mul_overflow(literal.whole_, 10, &literal.whole_);
    literal.past_64_bits_ |= __builtin_add_overflow(literal.whole_, digit, &literal.whole_);
  }
  return literal;
}

Literal Literal::negated() const {
  Literal result = *this;
  result.negative_ = !negative_;
  return result;
}

Literal Literal::as_float() const {
  Literal result = *this;
  result.is_float_ = true;
  return result;
}

std::uint64_t Literal::reach(DType type) const {
  if (is_signed(type)) return sign_bit(type) - (negative_ ? 0 : 1);
  return negative_ ? 0 : 2 * sign_bit(type) - 1;
}

Scalar Literal::cast(DType type) const {
  const DefaultFloatMode mode;
  if (type == boolean) return sticky_ != 0;
  if (kiln::is_float(type)) {
    const Scalar magnitude = Scalar(type == f64 ? nearest_ : sticky_).cast(type);
    return Scalar::from_bits(type, magnitude.bits() | (negative_ ? sign_bit(type) : 0));
  }
  const bool saturates = is_float_ && (past_64_bits_ || whole_ > reach(type));
  const std::uint64_t magnitude = saturates ? reach(type) : whole_;
  return Scalar::from_bits(type, negative_ ? -magnitude : magnitude);
}

std::optional<Scalar> Literal::fit(DType type) const {
  if (type == boolean) return std::nullopt;
  const Scalar value = cast(type);
  const bool fits = is_integer(type) ? !is_float_ && !past_64_bits_ && whole_ <= reach(type)
                                     : !finite_ || std::isfinite(value.to_double());
  return fits ? std::optional(value) : std::nullopt;
}

std::string Literal::how_to_fit(DType type) const {
  if (type == boolean) return "write `true` or `false`.";
  if (kiln::is_float(type)) return "use a smaller number or a wider type, or write `inf`.";
  if (is_float_) return "write a whole number, with no point or exponent, or compute in a float type.";
  const Literal zero;
  return fmt::format("use a number from {}{} to {}, or another type.", is_signed(type) ? "-" : "",
                     zero.negated().reach(type), zero.reach(type));
}

Scalar parse_number(std::string_view text, DType type) {
  if (type == boolean && (text == "true" || text == "false")) return text == "true";
  std::string_view digits = text;
  take(digits, "+-");
  std::optional<Literal> literal = Literal::read(digits);
  if (!literal) {
    throw Error(ErrorCode::invalid_argument,
                fmt::format("{} is not a value of type {}", in_quotes(text), name_of(type)),
                type == boolean    ? "write `true` or `false`."
                : is_integer(type) ? "write a whole number, such as 7 or 0xff."
                                   : "write a number, such as 2, -1.5, 1e-5, inf or nan.");
  }
  if (text.starts_with('-')) literal = literal->negated();
  if (const std::optional<Scalar> value = literal->fit(type)) return *value;
  throw Error(ErrorCode::invalid_argument, fmt::format("{} does not fit {}", in_quotes(text), name_of(type)),
              literal->how_to_fit(type));
}

}  // namespace kiln::ir
