#pragma once

#include <memory>
#include <span>
#include <string>

namespace llvm::orc {
class LLJIT;
}

namespace kiln::cpu {

/// Object files, linked into this process for as long as this lives.
class LoadedObjects {
 public:
  explicit LoadedObjects(std::span<const std::string> files);
  LoadedObjects(const LoadedObjects&) = delete;
  LoadedObjects& operator=(const LoadedObjects&) = delete;
  ~LoadedObjects();

  void* address_of(const std::string& symbol) const;

 private:
  std::unique_ptr<llvm::orc::LLJIT> jit_;
};

}  // namespace kiln::cpu
