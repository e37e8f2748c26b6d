#pragma once

// The expressions of random programs, as marked text (shrink.h).

#include <cstdint>
#include <initializer_list>
#include <map>
#include <random>
#include <string>
#include <vector>

#include <kiln/device.h>

namespace kiln::test {

/// Seeded choices, the same with every compiler and standard library.
class Dice {
 public:
  explicit Dice(std::uint64_t seed)
      : engine_(seed), favourite_(pick<DType>({u32, i32, i32, u64, i64, f32, f32, f32, f64})) {}

  std::uint64_t bits() { return engine_(); }
  int between(int least, int most) { return least + static_cast<int>(bits() % (most - least + 1)); }
  std::string number(int least, int most) { return std::to_string(between(least, most)); }
  bool percent(int chance) { return between(1, 100) <= chance; }
  template <class T>
  T pick(const std::vector<T>& items) {
    return items[bits() % items.size()];
  }
  std::string word(const std::vector<std::string>& words) { return pick(words); }

  DType favourite_type() const { return favourite_; }
  DType any_type();
  DType number_type();
  DType integer_type();
  /// Mostly small and ordinary, and now and then at an edge of the type.
  Scalar value(DType type);

 private:
  std::mt19937_64 engine_;
  DType favourite_;  ///< Rewrites match chains of operations on one type, which an even mix seldom makes.
};

/// `pattern` with `#0`, `#1`, ... replaced. Unlike a call's arguments, the parts are evaluated in order.
std::string fill(std::string_view pattern, std::initializer_list<std::string> parts);
std::string spell(DType type);

struct NamedValue {
  std::string name;
  DType type = u32;
  bool uniform = false;  ///< The same throughout the workgroup.
  bool assignable = false;
  std::string below = {};  ///< A dimension that it is a valid index of.
};

/// An array that can be used here without a race.
struct NamedArray {
  std::string name;
  DType type = u32;
  std::vector<std::string> dims = {};  ///< u32 expressions, none of them 0.
  bool uniform = false;                ///< Whether the whole workgroup sees the same contents.
  bool assignable = false;
  bool takes_atomics = false;
  std::vector<std::string> own = {};  ///< The index that keeps an invocation to its own part, or "" for any.
  std::string guard = {};             ///< Whether it has such a part; empty for always.
  bool is_input = false;              ///< It holds the caller's bits, and nothing that was computed.

  /// "name: read f32[n, 2]", if `access` is "read ".
  std::string declaration(const std::string& access = "") const;
};

/// What an expression must keep to.
struct Demand {
  int depth = 3;
  bool uniform = false;
  bool atomics = false;      ///< Whether they are allowed.
  bool collectives = false;  ///< Likewise.

  Demand deeper() const { return {depth - 1, uniform, atomics, collectives}; }
  Demand conditional() const { return {depth - 1, uniform}; }
};

class RandomExpressions {
 public:
  /// The value of the param `room`: more than any sum that `roomy_index` makes.
  static constexpr int room = 4200;

  RandomExpressions(Dice& dice, Numerics numerics) : dice_(dice), numerics_(numerics) {}

  // What is in scope.
  std::vector<NamedValue> values;
  std::vector<NamedArray> arrays;
  int invocations = 1;
  int length = 1;  ///< The statements at a kernel's top level.
  int budget = 0;  ///< The statements that it may yet have at any depth, before it stops nesting.

  Arguments arguments;
  std::map<std::string, int> sizes;  ///< The value of each name that is used as a dimension.
  /// Adds random contents for a buffer to the arguments.
  void give(const NamedArray& buffer);
  /// Whether the device keeps to IEEE 754 in everything.
  bool is_exact() const {
    return numerics_.fused_fma && numerics_.keeps_subnormals && numerics_.exact_division;
  }

  std::string any(DType type, Demand demand);
  std::string literal(DType type);
  /// A u32 of the kind that indices are made of, which may wrap. It has no marks, so it can be repeated.
  std::string affine(bool uniform, int depth = 2);
  std::string collective(DType type, Demand demand);
  /// An index in bounds, of any integer type.
  std::string index(const std::string& dim, Demand demand);
  /// An element in bounds, given the array's guard.
  std::string element(const NamedArray& array, Demand demand);
  /// A u32 that depends on all the bits of a named value, but not on which NaN it is.
  static std::string digest(const NamedValue& value);
  /// `text`, with subnormals rounded away if the device may flush them.
  std::string tame(DType type, const std::string& text) const;

 private:
  std::string roomy_index(bool uniform);
  std::string compound(DType type, Demand demand);
  std::string leaf(DType type, Demand demand);
  std::string condition(Demand demand);
  std::string operation(DType type, Demand demand);
  std::string load(DType type, Demand demand);
  std::string sign_trick(const NamedArray& input, Demand demand);
  std::string reinterpretation(DType type, Demand demand);
  std::string atomic(DType type, Demand demand);
  std::string converted(DType to, DType from, const std::string& text) const;

  Dice& dice_;
  Numerics numerics_;
};

}  // namespace kiln::test
