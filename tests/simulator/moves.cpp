// Instructions that move bits about, whatever they stand for.

#include <algorithm>

#include "tests/simulator/decoder.h"

namespace simulator {

namespace {

using std::uint32_t;
using std::uint64_t;

void move(Decoder& d) {
  const Type type = d.take_type("pbusf");
  d.expect_operands(2);
  const Operand& to = d.operands()[0];
  const Operand& from = d.operands()[1];
  const bool unpacks = to.kind == Operand::Kind::vector;
  if (!unpacks && from.kind != Operand::Kind::vector) return d.emit_plain(extend(type), type, {type});

  const std::vector<std::string_view>& words = (unpacks ? to : from).words;
  const Type part = {'b', type.bits / static_cast<unsigned>(words.size())};
  if (type.kind != 'b' || (words.size() != 2 && words.size() != 4) || part.bits < 8)
    refuse("the vector has the wrong length");
  if (unpacks) {
    for (std::size_t i = 0; i < words.size(); ++i) {
      d.emit(extract(part.bits),
             {d.result({.words = {words[i]}}, part), d.source(from, type), d.constant(i * part.bits)});
    }
    return;
  }
  Slot above = d.source({.words = {words.back()}}, part);
  for (std::size_t i = words.size() - 1; i-- > 0;) {
    const Slot result = i == 0 ? d.result(to, type) : d.temporary();
    above = d.emit(join(part.bits), {result, d.source({.words = {words[i]}}, part), above}).slots[0];
  }
}

/// Each nibble of the selector picks one of eight bytes, or with its top bit that byte's sign.
uint32_t permute(uint32_t low, uint32_t high, uint32_t selector) {
  const uint64_t bytes = uint64_t{high} << 32 | low;
  uint32_t result = 0;
  for (unsigned i = 0; i < 4; ++i) {
    const uint32_t nibble = selector >> (4 * i);
    const auto byte = static_cast<uint32_t>(bytes >> (8 * (nibble & 7)) & 0xff);
    result |= ((nibble & 8) != 0 ? (byte >> 7) * 0xff : byte) << (8 * i);
  }
  return result;
}

void funnel_shift(Decoder& d) {
  const std::optional<unsigned> direction = d.take_one({"l", "r"});
  const std::optional<unsigned> mode = d.take_one({"wrap", "clamp"});
  if (!direction || !mode || !d.take("b32")) refuse("the shift is not known");
  const auto shift = [](uint32_t low, uint32_t high, uint32_t count, uint32_t how) {
    const uint64_t both = uint64_t{high} << 32 | low;
    count = (how & 1) != 0 ? std::min(count, 32U) : count % 32;
    return static_cast<uint32_t>((how & 2) != 0 ? both >> count : both << count >> 32);
  };
  d.emit_plain(each_lane(shift), b32, {b32, b32, b32}, *direction * 2 + *mode);
}

/// Past the end of the source, and above the field, the bits are those of the field's sign, or zeros.
template <class T>
T extract_field(T source, uint32_t position, uint32_t length) {
  constexpr uint32_t top = sizeof(T) * 8 - 1;
  position &= 0xff;
  length &= 0xff;
  if (length == 0) return 0;
  const bool is_negative =
      std::is_signed_v<T> && (to_bits(source) >> std::min(position + length - 1, top) & 1) != 0;
  if (position > top) return static_cast<T>(is_negative ? -1 : 0);
  const uint64_t field = ~uint64_t{0} >> (64 - std::min(length, top + 1 - position));
  return static_cast<T>((to_bits(source) >> position & field) | (is_negative ? ~field : 0));
}

uint64_t insert_field(uint64_t field, uint64_t into, uint32_t position, uint32_t length) {
  position &= 0xff;
  length &= 0xff;
  if (length == 0 || position > 63) return into;
  const uint64_t mask = ~uint64_t{0} >> (64 - std::min(length, 64U)) << position;
  return (into & ~mask) | (field << position & mask);
}

Type take_wide_type(Decoder& d, std::string_view kinds) {
  const Type type = d.take_type(kinds);
  if (type.bits < 32) refuse("the type is too narrow");
  return type;
}

bool decode_bit_field(Decoder& d) {
  const std::string_view op = d.opcode();
  if (op == "bfe") {
    const Type type = take_wide_type(d, "us");
    const auto make = []<class T>(T) {
      return each_lane(
          [](T a, uint32_t position, uint32_t length) { return extract_field(a, position, length); });
    };
    d.emit_plain(for_integer(type, make), type, {type, b32, b32});
  } else if (op == "bfi") {
    const Type type = take_wide_type(d, "b");
    d.emit_plain(
        each_lane([](uint64_t a, uint64_t b, uint32_t c, uint32_t e) { return insert_field(a, b, c, e); }),
        type, {type, type, b32, b32});
  } else if (op == "popc" || op == "clz") {
    const Type type = take_wide_type(d, "b");
    const auto count = [](uint64_t a, int bits) { return std::popcount(a << (64 - bits)); };
    const auto zeros = [](uint64_t a, int bits) {
      return std::min(std::countl_zero(a << (64 - bits)), bits);
    };
    d.emit_plain(op == "popc" ? each_lane(count) : each_lane(zeros), b32, {type}, type.bits);
  } else if (op == "brev") {
    const Type type = take_wide_type(d, "b");
    const auto reverse = [](uint64_t a, unsigned bits) {
      uint64_t result = 0;
      for (unsigned i = 0; i < bits; ++i) result = result << 1 | (a >> i & 1);
      return result;
    };
    d.emit_plain(each_lane(reverse), type, {type}, type.bits);
  } else {
    return false;
  }
  return true;
}

template <class Make>
Action for_any_integer(Type type, Make make) {
  if (type.bits != 8) return for_integer(type, make);
  return type.kind == 's' ? make(std::int8_t{}) : make(std::uint8_t{});
}

}  // namespace

Action extract(unsigned bits) {
  return for_any_integer({'u', bits}, []<class T>(T) {
    return each_lane([](uint64_t a, unsigned position) { return static_cast<T>(a >> position); });
  });
}

Action join(unsigned bits) {
  if (bits == 8) return each_lane([](std::uint8_t low, uint64_t high) { return high << 8 | low; });
  if (bits == 16) return each_lane([](std::uint16_t low, uint64_t high) { return high << 16 | low; });
  return each_lane([](uint32_t low, uint64_t high) { return high << 32 | low; });
}

Action extend(Type type) {
  if (type.kind == 'p') return each_lane([](bool a) { return a; });
  return for_any_integer(type, []<class T>(T) { return each_lane([](T a) { return a; }); });
}

bool decode_move(Decoder& d) {
  const std::string_view op = d.opcode();
  if (op == "mov") {
    move(d);
  } else if (op == "selp") {
    const Type type = d.take_type("busf");
    d.emit_plain(each_lane([](uint64_t a, uint64_t b, bool c) { return c ? a : b; }), type,
                 {type, type, pred});
  } else if (op == "prmt" && d.take("b32")) {
    d.emit_plain(each_lane([](uint32_t a, uint32_t b, uint32_t c) { return permute(a, b, c); }), b32,
                 {b32, b32, b32});
  } else if (op == "shf") {
    funnel_shift(d);
  } else {
    return decode_bit_field(d);
  }
  return true;
}

}  // namespace simulator
