#pragma once

#include <functional>
#include <string>
#include <vector>

#include <kiln/tensor.h>

namespace kiln::cli {

/// A file of named tensors: safetensors, the index of a sharded checkpoint, GGUF, or NumPy's `.npz`.
class TensorFile {
 public:
  explicit TensorFile(const std::string& path);

  const std::vector<std::string>& names() const { return names_; }
  bool contains(const std::string& name) const;
  Tensor read(const std::string& name) const;

 private:
  std::string path_;
  std::vector<std::string> names_;  ///< Sorted.
  std::function<Tensor(const std::string&)> read_;
};

}  // namespace kiln::cli
