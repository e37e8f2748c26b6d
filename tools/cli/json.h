#pragma once

// JSON is built as text: a tensor's numbers must read back to the same bits of their own type.

#include <string>
#include <string_view>
#include <vector>

#include <kiln/error.h>
#include <kiln/tensor.h>

namespace kiln::cli {

/// Bytes that are not UTF-8 become U+FFFD.
std::string json_string(std::string_view text);
std::string json_strings(const std::vector<std::string>& texts);
/// Each item is JSON already.
std::string json_array(const std::vector<std::string>& items);
/// A number or a boolean, or one of the strings "nan", "inf" and "-inf".
std::string to_json(Scalar value);
std::string to_json(const Diagnostic& diagnostic);
std::string to_json(const Tensor& tensor, bool with_data);

class JsonObject {
 public:
  /// `json` is JSON already.
  JsonObject& add(std::string_view key, std::string_view json);
  JsonObject& add_string(std::string_view key, std::string_view text) { return add(key, json_string(text)); }
  std::string text() const { return "{" + members_ + "}"; }
  /// The object as a tool's whole output: one line, which ends with the format's version.
  std::string document() const { return "{" + members_ + R"(, "format_version": 1})" + "\n"; }

 private:
  std::string members_;
};

}  // namespace kiln::cli
