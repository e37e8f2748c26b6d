// Floating point. The host's is IEEE 754's, rounding to nearest even, and that is the only mode known here.

#include <algorithm>
#include <bit>
#include <cmath>

#include "tests/simulator/decoder.h"

namespace simulator {

namespace {

using std::uint16_t;
using std::uint64_t;

/// The ISA leaves the sign and payload of a computed NaN open, even for `neg` and `abs`.
float computed(float value) {
  return std::isnan(value) ? std::bit_cast<float>(static_cast<std::uint32_t>(junk) | 0x7fc0'0000) : value;
}
double computed(double value) {
  return std::isnan(value) ? std::bit_cast<double>(junk | 0x7ff8'0000'0000'0000) : value;
}

double from_half(uint16_t bits) {
  const int exponent = bits >> 10 & 31;
  const int fraction = bits & 1023;
  double value = std::ldexp(exponent == 0 ? fraction : fraction + 1024, std::max(exponent, 1) - 25);
  if (exponent == 31) value = fraction == 0 ? HUGE_VAL : std::nan("");
  return (bits & 0x8000) != 0 ? -value : value;
}

uint16_t to_half(double value) {
  if (std::isnan(value)) return static_cast<uint16_t>(junk | 0x7e00);
  const int sign = std::signbit(value) ? 0x8000 : 0;
  const double size = std::abs(value);
  if (size >= 65520) return static_cast<uint16_t>(sign | 0x7c00);
  // The count of units in the last place includes the hidden bit, and may carry into the exponent.
  const int exponent = size < 0x1p-14 ? -14 : std::ilogb(size);
  const auto units = static_cast<int>(std::nearbyint(std::ldexp(size, 10 - exponent)));
  return static_cast<uint16_t>(sign | ((exponent + 14) * 1024 + units));
}

uint16_t to_bfloat(float value) {
  if (std::isnan(value)) return static_cast<uint16_t>(junk | 0x7fc0);
  const auto bits = std::bit_cast<std::uint32_t>(value);
  return static_cast<uint16_t>((bits + 0x7fff + (bits >> 16 & 1)) >> 16);
}

/// The operand as an f64, which holds every float exactly.
Slot widened(Decoder& d, const Operand& operand, Type type) {
  const Slot slot = d.source(operand, type);
  if (type.bits == 64) return slot;
  const Action widen = type.bits == 32 ? each_lane([](float a) { return static_cast<double>(a); })
                                       : each_lane([](uint16_t a) { return from_half(a); });
  return d.emit(widen, {d.temporary(), slot}).slots[0];
}

void narrow(Decoder& d, Slot result, Slot value, Type type) {
  d.emit(type.bits == 64   ? each_lane([](double a) { return computed(a); })
         : type.bits == 32 ? each_lane([](double a) { return computed(static_cast<float>(a)); })
                           : each_lane([](double a) { return to_half(a); }),
         {result, value});
}

template <class T>
T min_or_max(T a, T b, unsigned mode) {
  const bool is_max = (mode & 1) != 0;
  const bool keeps_nan = (mode & 2) != 0;
  if (std::isnan(a) || std::isnan(b)) return std::isnan(a) == keeps_nan ? a : b;
  const bool is_less = a < b || (a == b && std::signbit(a));
  return is_less == is_max ? b : a;
}

struct Operation {
  Action action = nullptr;
  std::size_t sources = 0;
  bool rounds = false;
};

template <class T>
Operation operation_named(std::string_view op) {
  if (op == "add") return {each_lane([](T a, T b) { return computed(a + b); }), 2, true};
  if (op == "sub") return {each_lane([](T a, T b) { return computed(a - b); }), 2, true};
  if (op == "mul") return {each_lane([](T a, T b) { return computed(a * b); }), 2, true};
  if (op == "div") return {each_lane([](T a, T b) { return computed(a / b); }), 2, true};
  if (op == "fma") return {each_lane([](T a, T b, T c) { return computed(std::fma(a, b, c)); }), 3, true};
  if (op == "sqrt") return {each_lane([](T a) { return computed(std::sqrt(a)); }), 1, true};
  if (op == "rcp") return {each_lane([](T a) { return computed(1 / a); }), 1, true};
  if (op == "neg") return {each_lane([](T a) { return computed(-a); }), 1};
  if (op == "abs") return {each_lane([](T a) { return computed(std::abs(a)); }), 1};
  if (op == "copysign") return {each_lane([](T a, T b) { return std::copysign(b, a); }), 2};
  if (op == "min" || op == "max")
    return {each_lane([](T a, T b, unsigned mode) { return computed(min_or_max(a, b, mode)); }), 2};
  return {};
}

/// In f32, on sources that are all f16 but the last.
bool compute_mixed(Decoder& d, Type half) {
  constexpr Type f32 = {'f', 32};
  const std::string_view op = d.opcode();
  if ((op != "add" && op != "sub" && op != "fma") || !d.take("rn")) return false;
  const Operation operation = operation_named<float>(op);
  d.expect_operands(operation.sources + 1);
  decltype(Instruction::slots) slots = {d.result(d.operands()[0], f32)};
  for (std::size_t i = 1; i < operation.sources; ++i) {
    slots[i] = widened(d, d.operands()[i], half);
    narrow(d, slots[i], slots[i], f32);
  }
  slots[operation.sources] = d.source(d.operands().back(), f32);
  d.emit(operation.action, {}).slots = slots;
  return true;
}

/// On f16 it is done in f64, where a sum or a product is exact, and then rounded.
bool compute(Decoder& d) {
  const std::string_view op = d.opcode();
  const Type type = d.take_type("f");
  if (type.bits == 16 && d.take("f32")) return compute_mixed(d, type);
  const Operation operation = type.bits == 32 ? operation_named<float>(op) : operation_named<double>(op);
  const bool is_half = type.bits == 16;
  if (operation.action == nullptr ||
      (is_half && operation.rounds && op != "add" && op != "sub" && op != "mul"))
    return false;
  if (operation.rounds && !d.take("rn")) {
    if (!d.allows_inexact()) refuse("the instruction does not round to nearest");
    d.take_one({"approx", "full"});
  }
  const bool chooses = op == "min" || op == "max";
  const unsigned mode = (op == "max" ? 1 : 0) + (chooses && type.bits < 64 && d.take("NaN") ? 2 : 0);
  const bool has_third = chooses && type.bits == 32 && d.operands().size() == 4;
  d.expect_operands(operation.sources + (has_third ? 2 : 1));

  const Slot result = d.result(d.operands()[0], type);
  decltype(Instruction::slots) slots = {is_half || has_third ? d.temporary() : result};
  for (std::size_t i = 1; i <= operation.sources; ++i)
    slots[i] = is_half ? widened(d, d.operands()[i], type) : d.source(d.operands()[i], type);
  if (chooses) slots[3] = d.constant(mode);
  d.emit(operation.action, {}).slots = slots;
  if (has_third) d.emit(operation.action, {result, slots[0], d.source(d.operands()[3], type), slots[3]});
  if (is_half) narrow(d, result, slots[0], type);
  return true;
}

void power_of_two(Decoder& d) {
  constexpr Type f32 = {'f', 32};
  if (!d.take("approx") || !d.take("f32")) refuse("the instruction is not known");
  const auto power = [](float a, bool flushes) { return flushes && a < -126 ? 0 : computed(std::exp2(a)); };
  d.emit_plain(each_lane(power), f32, {f32}, d.take("ftz") ? 1 : 0);
}

void compare(Decoder& d) {
  const Type type = d.take_type("f");
  // Each is the set of outcomes for which it holds: 1 is less, 2 is equal, 4 is greater and 8 is unordered.
  const std::optional<unsigned> holds = d.take_one(
      {"", "lt", "eq", "le", "gt", "ne", "ge", "num", "nan", "ltu", "equ", "leu", "gtu", "neu", "geu"});
  if (holds.value_or(0) == 0) refuse("the comparison is not known");
  const auto make = []<class T>(T) {
    return each_lane([](T a, T b, unsigned outcomes) {
      return (outcomes & (a < b ? 1 : a == b ? 2 : a > b ? 4 : 8)) != 0;
    });
  };
  if (type.bits == 32) return d.emit_plain(make(float{}), pred, {type, type}, *holds);
  d.expect_operands(3);
  const std::vector<Operand>& operands = d.operands();
  d.emit(make(double{}), {d.result(operands[0], pred), widened(d, operands[1], type),
                          widened(d, operands[2], type), d.constant(*holds)});
}

/// `value` is already whole. A NaN gives 0, but the top bit alone from f64 or to 64 bits.
uint64_t saturate(double value, int bits, bool is_signed, uint64_t for_nan) {
  if (std::isnan(value)) return for_nan;
  const int magnitude = is_signed ? bits - 1 : bits;
  const uint64_t largest = ~uint64_t{0} >> (64 - magnitude);
  const double bound = std::ldexp(1.0, magnitude);
  if (value >= bound) return largest;
  if (!is_signed) return value <= 0 ? 0 : static_cast<uint64_t>(value);
  return value <= -bound ? ~largest : static_cast<uint64_t>(static_cast<std::int64_t>(value));
}

void convert_from_integer(Decoder& d, Type to, Type from) {
  if (!d.take("rn")) refuse("the conversion does not round to nearest");
  const Slot whole = d.emit(extend(from), {d.temporary(), d.source(d.operands()[1], from, true)}).slots[0];
  // By way of f64, a 64-bit integer would be rounded twice; but it is too large for f16 either way.
  const auto make = [&]<class T>(T) {
    if (to.bits == 32) return each_lane([](T a) { return static_cast<float>(a); });
    return each_lane([](T a) { return static_cast<double>(a); });
  };
  const Slot result = d.result(d.operands()[0], to);
  d.emit(from.kind == 's' ? make(std::int64_t{}) : make(uint64_t{}), {result, whole});
  if (to.bits == 16) narrow(d, result, result, to);
}

/// The first source goes to the upper half.
void convert_pair(Decoder& d, Type from) {
  if (from.bits != 32 || !d.take("rn")) refuse("the conversion is not known");
  const auto pack = [](float high, float low) { return std::uint32_t{to_half(high)} << 16 | to_half(low); };
  d.emit_plain(each_lane(pack), b32, {from, from});
}

/// Only to and from f32, and from integers of up to 32 bits.
void convert_bfloat(Decoder& d) {
  constexpr Type b16 = {'b', 16};
  constexpr Type f32 = {'f', 32};
  d.expect_target(80);
  const std::string_view from = d.take_last();
  const std::string_view to = d.take_last();
  if (from == "bf16" && to == "f32")
    return d.emit_plain(each_lane([](uint16_t a) { return std::uint32_t{a} << 16; }), f32, {b16});
  if (!d.take("rn")) refuse("the conversion is not known");
  if (const std::optional<Type> whole = type_named(from);
      to == "bf16" && whole && whole->kind != 'f' && whole->bits <= 32) {
    d.expect_target(90);
    const Slot value =
        d.emit(extend(*whole), {d.temporary(), d.source(d.operands()[1], *whole, true)}).slots[0];
    const auto nearest = [](std::int64_t a) {
      const int dropped = a == 0 ? 0 : std::ilogb(static_cast<double>(a)) - 7;
      return to_bfloat(static_cast<float>(std::ldexp(std::nearbyint(std::ldexp(a, -dropped)), dropped)));
    };
    return void(d.emit(each_lane(nearest), {d.result(d.operands()[0], b16), value}));
  }
  if (from != "f32") refuse("the conversion is not known");
  if (to == "bf16") return d.emit_plain(each_lane([](float a) { return to_bfloat(a); }), b16, {f32});
  const auto pack = [](float high, float low) {
    return std::uint32_t{to_bfloat(high)} << 16 | to_bfloat(low);
  };
  d.emit_plain(each_lane(pack), b32, {f32, f32});
}

void convert(Decoder& d) {
  if (d.has("bf16") || d.has("bf16x2")) return convert_bfloat(d);
  const Type from = d.take_type("usf");
  if (from.kind == 'f' && d.take("f16x2")) return convert_pair(d, from);
  const Type to = d.take_type("usf");
  d.expect_operands(2);
  if (from.kind != 'f') return convert_from_integer(d, to, from);
  Slot value = widened(d, d.operands()[1], from);
  const bool may_make_whole = to.kind != 'f' || to.bits == from.bits;
  const std::optional<unsigned> mode =
      may_make_whole ? d.take_one({"rni", "rzi", "rmi", "rpi"}) : std::nullopt;
  if (mode) {
    const auto make_whole = [](double a, unsigned how) {
      return how == 0   ? std::nearbyint(a)
             : how == 1 ? std::trunc(a)
             : how == 2 ? std::floor(a)
                        : std::ceil(a);
    };
    value = d.emit(each_lane(make_whole), {d.temporary(), value, d.constant(*mode)}).slots[0];
  }
  if (to.kind == 'f') {
    if (to.bits < from.bits && !d.take("rn")) refuse("the conversion does not round to nearest");
    return narrow(d, d.result(d.operands()[0], to), value, to);
  }
  if (!mode) refuse("the conversion names no rounding");
  const uint64_t for_nan = from.bits == 64 || to.bits == 64 ? uint64_t{1} << (to.bits - 1) : 0;
  d.emit(each_lane([](double a, int bits, bool sign, uint64_t nan) { return saturate(a, bits, sign, nan); }),
         {d.result(d.operands()[0], to, true), value, d.constant(to.bits), d.constant(to.kind == 's' ? 1 : 0),
          d.constant(for_nan)});
}

}  // namespace

bool decode_float(Decoder& d) {
  if (!d.is_float()) return false;
  if (d.opcode() == "setp") {
    compare(d);
  } else if (d.opcode() == "cvt") {
    convert(d);
  } else if (d.opcode() == "ex2") {
    power_of_two(d);
  } else if (!compute(d)) {
    refuse("the instruction is not known");
  }
  return true;
}

}  // namespace simulator
