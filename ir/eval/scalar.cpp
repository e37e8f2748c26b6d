#include <kiln/scalar.h>

#include <charconv>
#include <cmath>

#include <fmt/core.h>

#include "ir/eval/lanes.h"
#include "ir/support/float_mode.h"

namespace kiln {

namespace {

double parse(const std::string& text) {
  double value = 0;
  std::from_chars(text.data(), text.data() + text.size(), value);
  return value;
}

/// The number with the fewest decimal digits that rounds to the finite float `value`.
double shortest(Scalar value) {
  const double exact = value.to_double();
  if (value.type() == f64) return exact;
  const auto rounds_back = [&](double near) { return Scalar(near).cast(value.type()) == value; };
  if (value.type() == f32) {
    // A reader that goes by way of a double rounds twice, which nine digits always survive.
    const double near = parse(fmt::format("{}", static_cast<float>(exact)));
    return rounds_back(near) ? near : parse(fmt::format("{:.9g}", exact));
  }
  for (int digits = 1;; ++digits) {
    const double near = parse(fmt::format("{:.{}g}", exact, digits));
    if (rounds_back(near)) return near;
  }
}

}  // namespace

Scalar Scalar::from_bits(DType type, std::uint64_t bits) {
  if (type == boolean) return {bits != 0};
  Scalar scalar;
  scalar.type_ = type;
  scalar.bits_ = bits & (~std::uint64_t{0} >> (64 - 8 * size_of(type)));
  return scalar;
}

Scalar Scalar::cast(DType type) const {
  static_assert(std::endian::native == std::endian::little, "a value lies in the first bytes of its bits");
  if (type == type_) return *this;
  const ir::DefaultFloatMode mode;
  std::uint64_t bits = 0;
  ir::lane_function(ir::Op::cast, type, type_)(
      reinterpret_cast<std::byte*>(&bits), reinterpret_cast<const std::byte*>(&bits_), nullptr, nullptr, 1);
  return from_bits(type, bits);
}

std::string Scalar::to_string() const {
  const ir::DefaultFloatMode mode;
  if (type_ == boolean) return bits_ != 0 ? "true" : "false";
  if (is_integer(type_)) return is_signed(type_) ? std::to_string(to_int()) : std::to_string(bits_);
  const double value = to_double();
  if (std::isnan(value)) return "nan";
  if (std::isinf(value)) return value < 0 ? "-inf" : "inf";
  const std::string text = fmt::format("{}", shortest(*this));
  return text.find_first_of(".e") == std::string::npos ? text + ".0" : text;
}

}  // namespace kiln
