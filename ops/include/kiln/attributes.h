#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <map>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

namespace kiln {

/// A setting of an op, fixed when its program is built.
class Attribute {
 public:
  enum class Kind : std::uint8_t { flag, integer, number, word, integers };
  /// The alternatives are in the order of Kind.
  using Value = std::variant<bool, std::int64_t, double, std::string, std::vector<std::int64_t>>;

  Attribute(bool flag) : value_(flag) {}
  template <std::integral T>
  Attribute(T integer) : value_(static_cast<std::int64_t>(integer)) {}
  Attribute(double number) : value_(number) {}
  Attribute(std::string word) : value_(std::move(word)) {}
  Attribute(const char* word) : value_(std::string(word)) {}
  Attribute(std::vector<std::int64_t> integers) : value_(std::move(integers)) {}
  Attribute(std::initializer_list<std::int64_t> integers) : value_(std::vector<std::int64_t>(integers)) {}

  /// Reads "true", "2", "1e-5", "mean" or "[2,1]".
  static Attribute parse(std::string_view text);
  /// Text that `parse` reads back.
  std::string to_string() const;

  Kind kind() const { return static_cast<Kind>(value_.index()); }
  const Value& value() const { return value_; }

 private:
  Value value_;
};

/// Attributes by name: {{"beta", 0.5}, {"reduction", "sum"}, {"stride", {2, 1}}}.
class Attributes {
 public:
  Attributes() = default;
  Attributes(std::initializer_list<std::pair<const std::string, Attribute>> entries) : entries_(entries) {}

  void set(const std::string& name, const Attribute& value) { entries_.insert_or_assign(name, value); }
  bool contains(std::string_view name) const { return entries_.contains(name); }

  /// Throws if the attribute is absent.
  Attribute::Kind kind(std::string_view name) const { return at(name).kind(); }

  // Each throws if the attribute is absent or of another kind. An integer will do for a number.
  bool flag(std::string_view name) const;
  std::int64_t integer(std::string_view name) const;
  double number(std::string_view name) const;
  std::string word(std::string_view name) const;
  /// One integer will do for a list of one.
  std::vector<std::int64_t> integers(std::string_view name) const;
  /// A list of exactly `count`; one integer stands for all of them.
  std::vector<std::int64_t> integers(std::string_view name, std::size_t count) const;

  auto begin() const { return entries_.begin(); }
  auto end() const { return entries_.end(); }

 private:
  const Attribute& at(std::string_view name) const;
  std::map<std::string, Attribute, std::less<>> entries_;
};

}  // namespace kiln
