#pragma once

#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include <kiln/detail/handle.h>
#include <kiln/scalar.h>
#include <kiln/tensor.h>

namespace kiln {

/// An open GGUF file of version 2 or 3. Opening reads and checks only the header.
class GgufFile {
 public:
  /// A list of numbers is a tensor of rank 1.
  using Value = std::variant<Scalar, std::string, Tensor, std::vector<std::string>>;

  explicit GgufFile(const std::string& path);

  /// A list of lists is left out.
  const std::map<std::string, Value, std::less<>>& metadata() const;

  /// In alphabetical order. They include tensors of formats that kiln lacks, which cannot be read.
  std::vector<std::string> names() const;
  bool contains(std::string_view name) const;
  /// A type's name, such as "f16", or the `format` that `dequantize` takes, such as "q4_k".
  std::string format(std::string_view name) const;
  /// Maps this tensor, with its axes in row-major order. A quantised one is u8, and its last axis counts
  /// bytes. Changes to it do not reach the file, and the file must not change while it lives.
  Tensor read(std::string_view name) const;

 private:
  struct State;
  detail::Handle<const State> state_;
};

}  // namespace kiln
