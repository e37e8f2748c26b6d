#include <kiln/attributes.h>

#include <optional>

#include <fmt/core.h>
#include <kiln/error.h>
#include <kiln/scalar.h>

#include "ir/core/names.h"
#include "ir/core/reject.h"
#include "ir/support/float_mode.h"
#include "ir/support/messages.h"
#include "ir/support/shape.h"
#include "ops/core/text.h"

namespace kiln {

namespace {

using Integers = std::vector<std::int64_t>;

std::optional<Integers> read_list(std::string_view text) {
  const std::optional<std::vector<std::string_view>> items = ops::split_list(text);
  if (!items) return std::nullopt;
  Integers values;
  for (const std::string_view item : *items) {
    const std::optional<std::int64_t> value = ops::read_number<std::int64_t>(item);
    if (!value) return std::nullopt;
    values.push_back(*value);
  }
  return values;
}

[[noreturn]] void reject_kind(std::string_view name, const Attribute& given, std::string_view wanted) {
  throw Error(
      ErrorCode::invalid_argument,
      fmt::format("the attribute `{}` must be {}, but is {}", name, wanted, ir::in_quotes(given.to_string())),
      fmt::format("give {}.", wanted));
}

template <class T>
T get(std::string_view name, const Attribute& attribute, std::string_view wanted) {
  if (const T* value = std::get_if<T>(&attribute.value())) return *value;
  reject_kind(name, attribute, wanted);
}

}  // namespace

Attribute Attribute::parse(std::string_view text) {
  const ir::DefaultFloatMode mode;
  if (text == "true" || text == "false") return text == "true";
  if (const auto integer = ops::read_number<std::int64_t>(text)) return *integer;
  if (const auto number = ops::read_number<double>(text)) return *number;
  if (ir::is_identifier(text)) return std::string(text);
  if (const auto list = read_list(text)) return *list;
  throw Error(ErrorCode::invalid_argument, ir::in_quotes(text) + " is not the value of an attribute",
              "give a number, `true` or `false`, a word, or a list of integers such as [2,1].");
}

std::string Attribute::to_string() const {
  switch (kind()) {
    case Kind::flag: return std::get<bool>(value_) ? "true" : "false";
    case Kind::integer: return std::to_string(std::get<std::int64_t>(value_));
    case Kind::number: return Scalar(std::get<double>(value_)).to_string();
    case Kind::word: return std::get<std::string>(value_);
    case Kind::integers: break;
  }
  std::string text = ir::format_shape(std::get<Integers>(value_));
  std::erase(text, ' ');
  return text;
}

const Attribute& Attributes::at(std::string_view name) const {
  if (const auto found = entries_.find(name); found != entries_.end()) return found->second;
  throw Error(ErrorCode::missing_argument, "the attribute " + ir::in_quotes(name) + " is not given",
              "give it a value.");
}

bool Attributes::flag(std::string_view name) const { return get<bool>(name, at(name), "true or false"); }

std::int64_t Attributes::integer(std::string_view name) const {
  return get<std::int64_t>(name, at(name), "an integer");
}

double Attributes::number(std::string_view name) const {
  const ir::DefaultFloatMode mode;
  if (at(name).kind() == Attribute::Kind::integer) return static_cast<double>(integer(name));
  return get<double>(name, at(name), "a number");
}

std::string Attributes::word(std::string_view name) const {
  return get<std::string>(name, at(name), "a word");
}

Integers Attributes::integers(std::string_view name) const {
  if (at(name).kind() == Attribute::Kind::integer) return {integer(name)};
  return get<Integers>(name, at(name), "an integer or a list of integers");
}

Integers Attributes::integers(std::string_view name, std::size_t count) const {
  Integers values = integers(name);
  if (values.size() == 1) values.resize(count, std::int64_t{values[0]});
  if (values.size() != count) reject_kind(name, at(name), fmt::format("one integer or a list of {}", count));
  return values;
}

}  // namespace kiln
