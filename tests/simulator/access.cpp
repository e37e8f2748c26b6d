// Loads, stores and atomics.

#include <algorithm>
#include <cmath>

#include "tests/simulator/decoder.h"
#include "tests/simulator/place.h"

namespace simulator {

namespace {

template <class T>
void load(const Instruction& in, Warp& warp, Mask mask) {
  for_lanes(mask, [&](unsigned lane) {
    const Place place(in, warp, lane, in.elements * sizeof(T));
    for (std::size_t i = 0; i < in.elements; ++i)
      warp.registers[in.slots[i + 1]][lane] = to_bits(place.load<T>(i));
  });
}

template <class T>
void store(const Instruction& in, Warp& warp, Mask mask) {
  for_lanes(mask, [&](unsigned lane) {
    const Place place(in, warp, lane, in.elements * sizeof(T));
    for (std::size_t i = 0; i < in.elements; ++i)
      place.store(i, from_bits<T>(warp.registers[in.slots[i + 1]][lane]));
  });
}

enum class Atomic : std::uint8_t { bit_and, bit_or, bit_xor, exchange, compare, add, min, max, float_add };

/// On global memory it flushes subnormal operands and results to zero.
std::uint32_t atomic_sum(std::uint64_t a, std::uint64_t b, bool is_shared) {
  const auto flush = [&](float x) {
    return !is_shared && std::fpclassify(x) == FP_SUBNORMAL ? std::copysign(0.0F, x) : x;
  };
  return static_cast<std::uint32_t>(to_bits(flush(flush(from_bits<float>(a)) + flush(from_bits<float>(b)))));
}

/// Its slots are the address, the result and the operands, and `target` is the operation.
template <class T>
void atomic(const Instruction& in, Warp& warp, Mask mask) {
  for_lanes(mask, [&](unsigned lane) {
    const Place place(in, warp, lane, sizeof(T));
    const T old = place.load<T>(0, true);
    const T b = from_bits<T>(warp.registers[in.slots[2]][lane]);
    T value = b;
    switch (static_cast<Atomic>(in.target)) {
      case Atomic::bit_and: value = old & b; break;
      case Atomic::bit_or: value = old | b; break;
      case Atomic::bit_xor: value = old ^ b; break;
      case Atomic::exchange: break;
      case Atomic::compare: value = old == b ? from_bits<T>(warp.registers[in.slots[3]][lane]) : old; break;
      case Atomic::add: value = from_bits<T>(to_bits(old) + to_bits(b)); break;
      case Atomic::min: value = std::min(old, b); break;
      case Atomic::max: value = std::max(old, b); break;
      case Atomic::float_add:
        value = from_bits<T>(sizeof(T) == 8
                                 ? to_bits(from_bits<double>(to_bits(old)) + from_bits<double>(to_bits(b)))
                                 : atomic_sum(to_bits(old), to_bits(b), place.is_shared()));
        break;
    }
    place.store(0, value, true);
    warp.registers[in.slots[1]][lane] = to_bits(old);
  });
}

Space take_space(Decoder& d) {
  const std::optional<unsigned> named = d.take_one({"global", "shared", "local"});
  return named ? static_cast<Space>(*named + 1) : Space::generic;
}

/// Threads run one at a time, so any order and scope is kept. But that of a block is not enough for global
/// memory.
void take_ordering(Decoder& d, Space space) {
  d.take_one({"weak", "volatile", "relaxed", "acquire", "release", "acq_rel"});
  if (!d.take_one({"gpu", "sys"}) && space == Space::shared) d.take("cta");
}

Action transfer(Type type, bool is_load) {
  if (!is_load) type.kind = 'u';
  if (type.bits == 8)
    return !is_load ? store<std::uint8_t> : type.kind == 's' ? load<std::int8_t> : load<std::uint8_t>;
  return for_integer(type, [&]<class T>(T) { return is_load ? load<T> : store<std::make_unsigned_t<T>>; });
}

void load_or_store(Decoder& d, bool is_load) {
  const Type type = d.take_type("busf");
  d.expect_operands(2);
  const Operand& address = d.operands()[is_load ? 1 : 0];
  const Operand& data = d.operands()[is_load ? 0 : 1];
  const Space space = is_load && d.take("param") ? Space::param : take_space(d);
  if (!is_load || space != Space::global || !d.take("nc")) take_ordering(d, space);
  const std::optional<unsigned> vector = d.take_one({"v2", "v4"});
  const unsigned elements = vector ? 2U << *vector : 1;
  if (data.words.size() != elements || elements * type.bits > 128) refuse("the vector has the wrong length");
  decltype(Instruction::slots) slots = {d.address(address, space)};
  for (unsigned i = 0; i < elements; ++i) {
    const Operand element = {.words = {data.words[i]}};
    slots[i + 1] = is_load ? d.result(element, type, true) : d.source(element, type, true);
  }
  Instruction& in = d.emit(transfer(type, is_load), {});
  in.slots = slots;
  in.space = space;
  in.elements = static_cast<std::uint8_t>(elements);
  in.offset = address.offset;
}

void read_modify_write(Decoder& d, bool has_result) {
  const std::optional<unsigned> named = d.take_one({"and", "or", "xor", "exch", "cas", "add", "min", "max"});
  if (!named) refuse("the atomic operation is not known");
  auto operation = static_cast<Atomic>(*named);
  const Type type = d.take_type(operation < Atomic::add ? "b" : operation == Atomic::add ? "usf" : "us");
  if (type.kind == 'f') operation = Atomic::float_add;
  const Space space = take_space(d);
  take_ordering(d, space);
  const bool is_double = type.kind == 'f' && type.bits == 64;
  if ((type.bits != 32 && !is_double) || space == Space::local)
    refuse("the atomic's type or space is not known");
  const std::size_t first = has_result ? 1 : 0;
  d.expect_operands(first + (operation == Atomic::compare ? 3 : 2));
  const std::vector<Operand>& operands = d.operands();
  Instruction& in = d.emit(is_double          ? atomic<std::uint64_t>
                           : type.kind == 's' ? atomic<std::int32_t>
                                              : atomic<std::uint32_t>,
                           {d.address(operands[first], space), has_result ? d.result(operands[0], type) : 0,
                            d.source(operands[first + 1], type), d.source(operands.back(), type)});
  in.space = space;
  in.target = static_cast<std::uint32_t>(operation);
  in.offset = operands[first].offset;
}

void convert_address(Decoder& d) {
  const Type type = d.take_type("u");
  const bool is_from_generic = d.take("to");
  const Space space = take_space(d);
  if (type.bits != 64 || space == Space::generic) refuse("the address's type or space is not known");
  const std::uint64_t window = space == Space::global   ? 0
                               : space == Space::shared ? shared_window
                                                        : local_window;
  d.emit_plain(each_lane([](std::uint64_t address, std::uint64_t base) { return address + base; }), type,
               {type}, is_from_generic ? 0 - (window << window_shift) : window << window_shift);
}

}  // namespace

bool decode_access(Decoder& d) {
  const std::string_view op = d.opcode();
  if (op == "ld" || op == "st") {
    load_or_store(d, op == "ld");
  } else if (op == "atom" || op == "red") {
    read_modify_write(d, op == "atom");
  } else if (op == "cvta") {
    convert_address(d);
  } else {
    return false;
  }
  return true;
}

}  // namespace simulator
