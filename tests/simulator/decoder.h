#pragma once

#include <bit>
#include <cmath>
#include <initializer_list>
#include <map>
#include <optional>
#include <type_traits>
#include <unordered_map>
#include <utility>

#include "tests/simulator/machine.h"

namespace simulator {

struct Type {
  char kind;  ///< 'b', 'u', 's', 'f', or 'p' for a predicate.
  unsigned bits;
};
inline constexpr Type pred = {'p', 1};
inline constexpr Type b32 = {'b', 32};

/// "u32", without its dot.
std::optional<Type> type_named(std::string_view name);
/// Decimal or hexadecimal, and perhaps negative.
std::uint64_t integer_literal(std::string_view text);

struct Operand {
  enum class Kind : std::uint8_t { word, negated, pair, vector, address, slot };
  Kind kind = Kind::word;
  std::vector<std::string_view> words = {};
  std::int64_t offset = 0;  ///< Of an address.
  Slot slot = 0;            ///< Already decoded.
};

struct Statement {
  std::uint32_t line = 0;
  std::optional<Operand> guard;
  std::string_view opcode;
  std::vector<std::string_view> modifiers;
  std::vector<Operand> operands;
};

/// Turns one kernel's statements into instructions.
class Decoder {
 public:
  Decoder(Kernel& kernel, int target, bool is_specific, bool allows_inexact)
      : kernel_(kernel),
        target_(target),
        is_specific_(is_specific),
        allows_inexact_(allows_inexact),
        carry_(kernel.slots++) {}

  /// With a count, `name` is the prefix of that many numbered registers.
  void declare_register(std::string_view name, Type type, std::optional<std::uint64_t> count);
  void declare_param(std::string_view name, Type type);
  /// It takes room only if it is used.
  void declare_variable(std::string_view name, Space space, Variable variable);
  void declare_label(std::string_view name);
  void declare_table(std::string_view name, std::vector<std::string_view> labels);
  void decode(Statement statement);
  void finish();

  // The rest is for decoding the present statement. A modifier that nothing takes is refused.

  std::string_view opcode() const { return statement_.opcode; }
  bool has(std::string_view modifier) const;
  bool take(std::string_view modifier);
  /// Its position among the choices.
  std::optional<unsigned> take_one(std::initializer_list<std::string_view> choices);
  /// The last modifier, which must be a type of one of these kinds.
  Type take_type(std::string_view kinds);
  /// The last modifier, whatever it is.
  std::string_view take_last();
  bool is_float() const;
  bool allows_inexact() const { return allows_inexact_; }

  /// 80 for an instruction that came with sm_80.
  void expect_target(int oldest) const;
  bool is_for_sm_90a() const { return is_specific_ && target_ == 90; }
  void expect_operands(std::size_t count) const;
  const std::vector<Operand>& operands() const { return statement_.operands; }
  /// A register must be as wide as the type; loads, stores and conversions also allow a wider one.
  Slot source(const Operand& operand, Type type, bool may_be_wider = false);
  Slot result(const Operand& operand, Type type, bool may_be_wider = false);
  /// The base of an address in that space.
  Slot address(const Operand& operand, Space space);
  /// The same, with its offset added.
  Slot whole_address(const Operand& operand, Space space);
  Slot constant(std::uint64_t bits) { return input(Input::Kind::constant, bits); }
  Slot carry() const { return carry_; }
  /// It lasts for this statement.
  Slot temporary();

  Instruction& emit(Action action, std::initializer_list<Slot> slots);
  /// For a statement that is a result and its sources, of these types. `mode` follows them, if it is given.
  void emit_plain(Action action, Type result, std::initializer_list<Type> sources,
                  std::optional<std::uint64_t> mode = {});
  void emit_jump(Flow flow, const Operand& target, Slot index = 0);

 private:
  struct Register {
    Type type;
    Slot slot;
  };
  struct Named {
    Space space;
    Variable variable;
    std::uint64_t address = 0;
  };

  void decode_scalar();
  void decode_packed();
  Slot input(Input::Kind kind, std::uint64_t value);
  const Register* find_register(std::string_view name);
  Slot checked_register(std::string_view name, Type type, bool may_be_wider);
  Slot address_of(Named& named);

  Kernel& kernel_;
  int target_;
  bool is_specific_;
  bool allows_inexact_;
  Slot carry_;
  Statement statement_;
  Slot guard_ = 0;
  std::vector<Slot> temporaries_;
  std::size_t temporaries_in_use_ = 0;
  std::unordered_map<std::string_view, Register> registers_;
  std::map<std::string_view, std::pair<Type, std::uint64_t>> families_;
  std::map<std::string_view, Named> variables_;
  std::map<std::string_view, std::uint32_t> labels_;
  std::map<std::string_view, std::vector<std::string_view>> tables_;
  std::map<std::pair<Input::Kind, std::uint64_t>, Slot> inputs_;
  std::vector<std::pair<std::size_t, std::string_view>> jumps_;
};

// Each returns false if the opcode is not one of its own.
bool decode_access(Decoder& d);
bool decode_async_copy(Decoder& d);
bool decode_matrix(Decoder& d);
bool decode_warpgroup(Decoder& d);
bool decode_control(Decoder& d);
bool decode_move(Decoder& d);
bool decode_float(Decoder& d);
bool decode_integer(Decoder& d);

/// The result is `bits` bits of the first operand, from the bit that the second names.
Action extract(unsigned bits);
/// The result is the first operand, with the second above its `bits` bits.
Action join(unsigned bits);
/// The result is the operand's value as this type.
Action extend(Type type);

template <class T>
T from_bits(std::uint64_t bits) {
  if constexpr (std::is_same_v<T, float>) {
    return std::bit_cast<float>(static_cast<std::uint32_t>(bits));
  } else if constexpr (std::is_same_v<T, double>) {
    return std::bit_cast<double>(bits);
  } else {
    return static_cast<T>(bits);
  }
}

/// The ISA does not say which NaN an f32 operation gives, so none keeps its operand's here.
template <class T>
std::uint64_t to_bits(T value) {
  if constexpr (std::is_same_v<T, float>) {
    return std::isnan(value) ? 0x7fff'ffff : std::bit_cast<std::uint32_t>(value);
  } else if constexpr (std::is_same_v<T, double>) {
    return std::bit_cast<std::uint64_t>(value);
  } else {
    return static_cast<std::uint64_t>(value);
  }
}

template <class Function, class... Operands, std::size_t... index>
void apply_to_lanes(const Instruction& in, Warp& warp, Mask mask, std::index_sequence<index...> /*each*/) {
  Lanes& result = warp.registers[in.slots[0]];
  const std::array<const Lanes*, sizeof...(index)> sources = {&warp.registers[in.slots[index + 1]]...};
  for_lanes(mask, [&](unsigned lane) {
    result[lane] = to_bits(Function{}(from_bits<Operands>((*sources[index])[lane])...));
  });
}

template <class Function, class Result, class... Operands>
Action action_of(Result (Function::* /*call*/)(Operands...) const) {
  return [](const Instruction& in, Warp& warp, Mask mask) {
    apply_to_lanes<Function, Operands...>(in, warp, mask, std::index_sequence_for<Operands...>{});
  };
}

/// The action that computes a lambda in each lane.
template <class Function>
Action each_lane(Function /*stateless*/) {
  return action_of(&Function::operator());
}

/// Calls `make` with a value of the C++ integer that has this type's width and sign. Arithmetic has no 8
/// bits.
template <class Make>
Action for_integer(Type type, Make make) {
  const bool is_signed = type.kind == 's';
  if (type.bits == 16) return is_signed ? make(std::int16_t{}) : make(std::uint16_t{});
  if (type.bits == 32) return is_signed ? make(std::int32_t{}) : make(std::uint32_t{});
  if (type.bits == 64) return is_signed ? make(std::int64_t{}) : make(std::uint64_t{});
  refuse("the type is too narrow");
}

}  // namespace simulator
