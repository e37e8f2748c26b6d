#include "tools/cli/values.h"

#include <algorithm>
#include <filesystem>
#include <set>

#include <fmt/core.h>
#include <kiln/error.h>
#include <kiln/files.h>

#include "ir/runtime/layout.h"
#include "ir/text/parse.h"
#include "tools/cli/tensor_file.h"

namespace kiln::cli {

namespace {

constexpr std::string_view spaces = " \t\r\n";

std::string abridge(std::string_view text) {
  constexpr std::size_t longest = 40;
  return text.size() <= longest ? std::string(text) : std::string(text.substr(0, longest)) + "...";
}

class ListParser {
 public:
  ListParser(std::string_view text, DType type) : text_(text), type_(type) {}

  Tensor parse() {
    item(0);
    skip_spaces();
    if (at_ < text_.size()) fail("there is more after the end of the value");
    Tensor tensor(type_, shape_);
    for (std::size_t i = 0; i < values_.size(); ++i) tensor.set(i, values_[i]);
    return tensor;
  }

 private:
  static constexpr std::size_t deepest = 64;
  static constexpr std::int64_t unknown = -1;

  [[noreturn]] void fail(std::string_view problem, std::string fix = "") const {
    if (fix.empty()) fix = "write a list as [[1,2],[3,4]], in quotes if it has spaces.";
    throw Error(ErrorCode::invalid_argument, fmt::format("{}, at character {}", problem, at_ + 1),
                std::move(fix));
  }

  [[noreturn]] void ragged() const {
    fail("the list is ragged", "give all lists at one depth the same length.");
  }

  void skip_spaces() { at_ = std::min(text_.find_first_not_of(spaces, at_), text_.size()); }

  bool accept(char c) {
    skip_spaces();
    if (at_ == text_.size() || text_[at_] != c) return false;
    ++at_;
    return true;
  }

  void item(std::size_t depth) {
    if (accept('[')) {
      list(depth);
    } else {
      number(depth);
    }
  }

  void list(std::size_t depth) {
    if (depth == deepest) fail(fmt::format("the list nests deeper than the limit of {}", deepest));
    if (depth == shape_.size()) {
      if (!values_.empty()) ragged();
      shape_.push_back(unknown);
    }
    std::int64_t length = 0;
    for (bool more = !accept(']'); more; ++length) {
      item(depth + 1);
      const bool comma = accept(',');
      more = !accept(']');
      if (more && (!comma || at_ == text_.size())) fail("expected `,` or `]`");
    }
    if (shape_[depth] != unknown && shape_[depth] != length) ragged();
    shape_[depth] = length;
  }

  void number(std::size_t depth) {
    const std::size_t end = std::min(text_.find_first_of(",[] \t\r\n", at_), text_.size());
    const std::string_view word = text_.substr(at_, end - at_);
    if (word.empty()) fail("expected a number");
    if (depth != shape_.size()) ragged();
    const bool is_bit = type_ == boolean && (word == "0" || word == "1");
    values_.push_back(is_bit ? Scalar(word == "1") : ir::parse_number(word, type_));
    at_ = end;
  }

  std::string_view text_;
  DType type_;
  std::size_t at_ = 0;
  Shape shape_;
  std::vector<Scalar> values_;
};

std::optional<Tensor> file_value(const Setting& setting) {
  const std::string& value = setting.value;
  for (const std::string extension : {".safetensors", ".json", ".npz", ".gguf"}) {
    if (const std::size_t at = value.find(extension + ":"); at != std::string::npos) {
      const std::size_t end = at + extension.size();
      return TensorFile(value.substr(0, end)).read(value.substr(end + 1));
    }
    if (value.ends_with(extension)) return TensorFile(value).read(setting.name);
  }
  // Another kind of file is opened too, to say what it is. A file that is named like a number is not.
  std::error_code ignored;
  const bool other_file = value.find_first_not_of("0123456789+-.e") != std::string::npos &&
                          value.find_first_of("./") != std::string::npos &&
                          std::filesystem::exists(value, ignored);
  if (value.ends_with(".npy") || other_file) return read_npy(value);
  const std::string ahead_of_key = value.substr(0, value.rfind(':'));
  if (ahead_of_key.find('.') != std::string::npos && ahead_of_key != value &&
      std::filesystem::exists(ahead_of_key, ignored))
    return TensorFile(ahead_of_key).read(value.substr(ahead_of_key.size() + 1));
  return std::nullopt;
}

}  // namespace

std::vector<Setting> parse_settings(const std::vector<std::string>& words) {
  std::vector<Setting> settings;
  std::set<std::string> names;
  for (const std::string& word : words) {
    const std::size_t equals = word.find('=');
    if (equals == 0 || equals == std::string::npos || equals + 1 == word.size()) {
      throw Error(ErrorCode::usage, fmt::format("`{}` is not NAME=VALUE", abridge(word)),
                  "write it with no spaces, as in x=[1,2], or put all of it in quotes.");
    }
    settings.push_back({word.substr(0, equals), word.substr(equals + 1)});
    if (!names.insert(settings.back().name).second) {
      throw Error(ErrorCode::duplicate_name, fmt::format("`{}` is given twice", settings.back().name),
                  "give it once.");
    }
  }
  return settings;
}

Tensor parse_list(std::string_view text, DType type) { return ListParser(text, type).parse(); }

Tensor tensor_value(const Setting& setting, DType list_type) {
  if (const std::optional<Tensor> tensor = file_value(setting)) return *tensor;
  std::string_view list = setting.value;
  if (is_tensor_type(list)) needs_values(setting.name);
  const std::size_t colon = list.find(':');
  const auto own_type = colon == std::string_view::npos ? std::nullopt : dtype_named(list.substr(0, colon));
  if (own_type) list.remove_prefix(colon + 1);
  try {
    return parse_list(list, own_type.value_or(list_type));
  } catch (const Error& error) {
    Diagnostic diagnostic = error.diagnostic();
    diagnostic.message =
        fmt::format("in `{}={}`: {}", setting.name, abridge(setting.value), diagnostic.message);
    throw Error(std::move(diagnostic));
  }
}

Scalar scalar_value(const Setting& setting, DType type) {
  const Tensor tensor = tensor_value(setting, type);
  if (tensor.size() == 1 && !setting.value.ends_with(']')) return tensor.get(0);
  throw Error(ErrorCode::type_mismatch,
              fmt::format("param `{}` is given a tensor of {}", setting.name,
                          ir::format_type(tensor.dtype(), tensor.shape())),
              "give it one number.");
}

bool is_tensor_type(std::string_view value) {
  const std::size_t bracket = value.find('[');
  return bracket != std::string_view::npos && dtype_named(value.substr(0, bracket)).has_value();
}

void needs_values(const std::string& name) {
  throw Error(ErrorCode::invalid_argument, fmt::format("`{}` is given a type, but needs values", name),
              "give a list such as [1,2] or f16:[1,2], a .npy file, or FILE.safetensors:KEY.");
}

}  // namespace kiln::cli
