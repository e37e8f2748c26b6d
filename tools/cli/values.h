#pragma once

// The VALUE of NAME=VALUE.

#include <string>
#include <string_view>
#include <vector>

#include <kiln/tensor.h>

namespace kiln::cli {

struct Setting {
  std::string name;
  std::string value;
};

/// Splits each NAME=VALUE. Throws for any other word, and for a name that is given twice.
std::vector<Setting> parse_settings(const std::vector<std::string>& words);

/// A number or a nested list of numbers, each of which must fit `type`.
Tensor parse_list(std::string_view text, DType type);

/// A list of `list_type`, a list with its own type ("f16:[1,2]"), a `.npy` file, or `FILE.safetensors:KEY`.
/// Without a key, it is the setting's name.
Tensor tensor_value(const Setting& setting, DType list_type);

/// A number, or a file's one element.
Scalar scalar_value(const Setting& setting, DType type);

/// Whether the value is a type with dimensions and no data: "f32[rows,4]".
bool is_tensor_type(std::string_view value);
/// Throws: such a type was given where data is needed.
[[noreturn]] void needs_values(const std::string& name);

}  // namespace kiln::cli
