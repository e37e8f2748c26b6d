#pragma once

// Programs in `.kir` files, and tensors in NumPy's `.npy` files and in safetensors files.
// A write is whole or not at all: if it fails, what was at the path is left as it was.

#include <string>
#include <string_view>
#include <vector>

#include <kiln/arguments.h>
#include <kiln/detail/handle.h>
#include <kiln/program.h>
#include <kiln/tensor.h>

namespace kiln {

/// `parse` for the text in a file, which may import others. Messages call it by `path`, whatever
/// `options.file_name` is.
Program read_kir(const std::string& path, ParseOptions options = {});

/// Reads any format version, either byte order and Fortran order, into a dense host tensor.
Tensor read_npy(const std::string& path);
/// NumPy has no bf16, so that type is refused.
void write_npy(const std::string& path, const Tensor& tensor);
/// Writes each tensor to `folder`/NAME.npy, and makes the folder if it is missing.
void write_npy_folder(const std::string& folder, const TensorMap& tensors);

/// An open safetensors file, or a sharded checkpoint by its index, `model.safetensors.index.json`. Opening
/// reads and checks only the headers.
class SafetensorsFile {
 public:
  explicit SafetensorsFile(const std::string& path);

  /// In the order of their data. They include tensors of types that kiln lacks, which cannot be read.
  std::vector<std::string> names() const;
  bool contains(std::string_view name) const;
  /// Reads this one tensor's bytes, and no others.
  Tensor read(std::string_view name) const;
  /// The tensor where it lies in the file, unless it is misaligned there and so must be read. Changes to it
  /// do not reach the file, and the file must not change while it lives.
  Tensor map(std::string_view name) const;

 private:
  struct State;
  detail::Handle<const State> state_;
};

TensorMap read_safetensors(const std::string& path);
void write_safetensors(const std::string& path, const TensorMap& tensors);

}  // namespace kiln
