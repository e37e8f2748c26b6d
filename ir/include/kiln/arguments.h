#pragma once

#include <cstddef>
#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include <kiln/scalar.h>
#include <kiln/tensor.h>

namespace kiln {

class Program;

/// A value for a param, or a tensor for a buffer, by name.
///
/// A number is converted to its param's type, and must fit it as a literal would. A strided tensor is given
/// under the name of a view: its memory becomes the view's buffer, and each param that stands alone as a
/// dimension, a stride or the offset of the view, or as the length of the buffer, is inferred. If that
/// buffer is a result, it comes back under its own name, in the shape of the tensor that was given.
struct Argument {
  std::string name;
  std::variant<Scalar, Tensor> value;
};
using Arguments = std::vector<Argument>;

/// Named tensors, in a fixed order: a program's results as it declares them, or the contents of a file.
class TensorMap {
 public:
  using Entry = std::pair<std::string, Tensor>;

  TensorMap() = default;
  TensorMap(std::initializer_list<Entry> entries);

  /// Adds a tensor at the end, or replaces the one of that name.
  void set(std::string name, Tensor tensor);
  /// Throws if there is none of that name.
  const Tensor& operator[](std::string_view name) const&;
  Tensor operator[](std::string_view name) const&& { return (*this)[name]; }
  bool contains(std::string_view name) const;
  /// So that the contents of a file, or one program's results, can be given to a program as they are.
  operator Arguments() const;

  std::size_t size() const { return entries_.size(); }
  bool empty() const { return entries_.empty(); }
  auto begin() const { return entries_.begin(); }
  auto end() const { return entries_.end(); }

 private:
  friend struct detail::Access;
  std::vector<Entry> entries_;
  std::map<std::string, std::size_t, std::less<>> positions_;
};

/// `given`, and for each other buffer that the program reads, the tensor of its name in `available`. That may
/// hold more, so one map of weights serves several programs. Throws if a buffer is in neither.
Arguments arguments_for(const Program& program, const TensorMap& available, Arguments given = {});

}  // namespace kiln
