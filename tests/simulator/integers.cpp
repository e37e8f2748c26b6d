// Integer arithmetic and logic.

#include <algorithm>

#include "tests/simulator/decoder.h"

namespace simulator {

namespace {

using std::uint32_t;
using std::uint64_t;
__extension__ using Wide = unsigned __int128;

Type take_arithmetic_type(Decoder& d, std::string_view kinds) {
  const Type type = d.take_type(kinds);
  if (type.bits == 8) refuse("the type is too narrow");
  return type;
}

// Whoever reads a result ignores the bits above its type, so what wraps is done once, in 64 bits.

void multiply(Decoder& d, bool adds) {
  const std::optional<unsigned> part = d.take_one({"lo", "hi", "wide"});
  const Type type = take_arithmetic_type(d, "us");
  const Type result = {type.kind, part == 2U ? 2 * type.bits : type.bits};
  if (!part || result.bits > 64) refuse("the part of the product is not known");
  const auto whole = []<class T>(T) {
    return each_lane([](T a, T b, uint64_t c) { return to_bits(a) * to_bits(b) + c; });
  };
  const auto high = []<class T>(T) {
    return each_lane([](T a, T b, uint64_t c) {
      return static_cast<uint64_t>(static_cast<Wide>(a) * static_cast<Wide>(b) >> (sizeof(T) * 8)) + c;
    });
  };
  const Action action = part == 1U ? for_integer(type, high) : for_integer(type, whole);
  if (adds) return d.emit_plain(action, result, {type, type, result});
  d.emit_plain(action, result, {type, type}, 0);
}

/// Its mode is whether it gives the remainder. The ISA does not say what a zero divisor gives.
template <class T>
Action divide() {
  return each_lane([](T a, T b, bool remainder) {
    if (b == 0) return junk;
    if (std::is_signed_v<T> && b == static_cast<T>(-1)) return remainder ? 0 : 0 - to_bits(a);
    return to_bits(static_cast<T>(remainder ? a % b : a / b));
  });
}

void min_or_max(Decoder& d, bool is_max) {
  const bool is_relu = d.take("relu");
  const Type type = take_arithmetic_type(d, is_relu ? "s" : "us");
  const auto make = []<class T>(T) {
    return each_lane([](T a, T b, unsigned mode) {
      const T result = (mode & 1) != 0 ? std::max(a, b) : std::min(a, b);
      return (mode & 2) != 0 ? std::max(result, T{0}) : result;
    });
  };
  d.emit_plain(for_integer(type, make), type, {type, type}, (is_max ? 1 : 0) + (is_relu ? 2 : 0));
}

/// `addc` and `subc` take in the thread's carry flag, and `.cc` sets it. In a subtraction it is the borrow.
void add_with_carry(Decoder& d) {
  const bool sets_flag = d.take("cc");
  const Type type = d.take_type("us");
  if (type.bits < 32) refuse("the type is too narrow");
  d.expect_operands(3);
  const auto make = []<class T>(T) {
    return each_lane([](T a, T b, bool flag, unsigned mode) {
      const Wide whole = (mode & 1) != 0 ? Wide{a} - b - flag : Wide{a} + b + flag;
      return static_cast<uint64_t>((mode & 2) != 0 ? whole >> (sizeof(T) * 8) & 1 : whole);
    });
  };
  const Action action = type.bits == 32 ? make(uint32_t{}) : make(uint64_t{});
  const Slot a = d.source(d.operands()[1], type);
  const Slot b = d.source(d.operands()[2], type);
  const Slot flag = d.opcode().ends_with('c') ? d.carry() : d.constant(0);
  const unsigned mode = d.opcode().starts_with("sub") ? 1 : 0;
  const Slot value = d.emit(action, {d.temporary(), a, b, flag, d.constant(mode)}).slots[0];
  if (sets_flag) d.emit(action, {d.carry(), a, b, flag, d.constant(mode + 2)});
  d.emit(extend(type), {d.result(d.operands()[0], type), value});
}

void dot_product_of_bytes(Decoder& d) {
  const Type b = d.take_type("us");
  const Type a = d.take_type("us");
  if (a.bits != 32 || b.bits != 32) refuse("the instruction has no such type");
  const auto dot = [](uint32_t x, uint32_t y, uint32_t sum, unsigned signs) {
    const auto byte = [](uint32_t bits, bool is_signed) {
      return (bits & 0xff) - (is_signed ? (bits & 0x80) << 1 : 0);
    };
    for (unsigned shift = 0; shift < 32; shift += 8)
      sum += byte(x >> shift, (signs & 1) != 0) * byte(y >> shift, (signs & 2) != 0);
    return sum;
  };
  d.emit_plain(each_lane(dot), b32, {a, b, b32}, (a.kind == 's' ? 1 : 0) + (b.kind == 's' ? 2 : 0));
}

bool decode_arithmetic(Decoder& d) {
  const std::string_view op = d.opcode();
  if (op == "addc" || op == "subc" || ((op == "add" || op == "sub") && d.has("cc"))) {
    add_with_carry(d);
  } else if (op == "add" || op == "sub") {
    const Type type = take_arithmetic_type(d, "us");
    d.emit_plain(op == "add" ? each_lane([](uint64_t a, uint64_t b) { return a + b; })
                             : each_lane([](uint64_t a, uint64_t b) { return a - b; }),
                 type, {type, type});
  } else if (op == "mul" || op == "mad") {
    multiply(d, op == "mad");
  } else if (op == "dp4a") {
    dot_product_of_bytes(d);
  } else if (op == "div" || op == "rem") {
    const Type type = d.take_type("us");
    d.emit_plain(for_integer(type, []<class T>(T) { return divide<T>(); }), type, {type, type}, op == "rem");
  } else if (op == "min" || op == "max") {
    min_or_max(d, op == "max");
  } else if (op == "neg") {
    const Type type = take_arithmetic_type(d, "s");
    d.emit_plain(each_lane([](uint64_t a) { return 0 - a; }), type, {type});
  } else if (op == "abs") {
    const Type type = take_arithmetic_type(d, "s");
    const auto magnitude = [](uint64_t a, unsigned bits) { return (a >> (bits - 1) & 1) != 0 ? 0 - a : a; };
    d.emit_plain(each_lane(magnitude), type, {type}, type.bits);
  } else {
    return false;
  }
  return true;
}

bool decode_logic(Decoder& d) {
  const std::string_view op = d.opcode();
  if (op == "and" || op == "or" || op == "xor") {
    const Type type = take_arithmetic_type(d, "pb");
    const auto make = [&]<class T>(T) {
      if (op == "and") return each_lane([](T a, T b) { return static_cast<T>(a & b); });
      if (op == "or") return each_lane([](T a, T b) { return static_cast<T>(a | b); });
      return each_lane([](T a, T b) { return static_cast<T>(a ^ b); });
    };
    d.emit_plain(type.kind == 'p' ? make(bool{}) : make(uint64_t{}), type, {type, type});
  } else if (op == "not") {
    const Type type = take_arithmetic_type(d, "pb");
    d.emit_plain(
        type.kind == 'p' ? each_lane([](bool a) { return !a; }) : each_lane([](uint64_t a) { return ~a; }),
        type, {type});
  } else if (op == "shl") {
    // A count is not taken modulo the width: one that is past it shifts everything out.
    const Type type = take_arithmetic_type(d, "b");
    d.emit_plain(each_lane([](uint64_t a, uint32_t count) { return count < 64 ? a << count : 0; }), type,
                 {type, b32});
  } else if (op == "shr") {
    const Type type = d.take_type("bus");
    const auto make = []<class T>(T) {
      return each_lane([](T a, uint32_t count) {
        constexpr uint32_t top = sizeof(T) * 8 - 1;
        return static_cast<T>(a >> std::min(count, top) >> (count > top ? 1 : 0));
      });
    };
    d.emit_plain(for_integer(type, make), type, {type, b32});
  } else {
    return false;
  }
  return true;
}

void compare(Decoder& d) {
  const Type type = d.take_type("bus");
  // Each is the set of outcomes for which it holds: 1 is less, 2 is equal and 4 is greater.
  std::optional<unsigned> holds = type.kind == 'b' ? d.take_one({"", "", "eq", "", "", "ne"})
                                                   : d.take_one({"", "lt", "eq", "le", "gt", "ne", "ge"});
  if (!holds && type.kind == 'u') holds = d.take_one({"", "lo", "", "ls", "hi", "", "hs"});
  if (holds.value_or(0) == 0) refuse("the comparison is not known");
  const auto make = []<class T>(T) {
    return each_lane([](T a, T b, unsigned outcomes) { return (outcomes >> ((a >= b) + (a > b)) & 1) != 0; });
  };
  d.emit_plain(for_integer(type, make), pred, {type, type}, *holds);
}

void convert(Decoder& d) {
  const Type from = d.take_type("us");
  const Type to = d.take_type("us");
  d.expect_operands(2);
  Slot source = d.source(d.operands()[1], from, true);
  const Slot result = d.result(d.operands()[0], to, true);
  if (to.bits > from.bits) source = d.emit(extend(from), {result, source}).slots[0];
  // A register that is wider than the result's type is filled out as that type says.
  if (to.bits <= from.bits || (to.kind == 'u' && from.kind == 's')) d.emit(extend(to), {result, source});
}

}  // namespace

bool decode_integer(Decoder& d) {
  if (d.opcode() == "setp") {
    compare(d);
  } else if (d.opcode() == "cvt") {
    convert(d);
  } else {
    return decode_arithmetic(d) || decode_logic(d);
  }
  return true;
}

}  // namespace simulator
