#pragma once

#include <memory>
#include <string>

namespace llvm::orc {
class LLJIT;
}

namespace kiln::cpu {

/// An object file, linked into this process for as long as this lives.
class LoadedObject {
 public:
  explicit LoadedObject(const std::string& object);
  LoadedObject(const LoadedObject&) = delete;
  LoadedObject& operator=(const LoadedObject&) = delete;
  ~LoadedObject();

  void* address_of(const std::string& symbol) const;

 private:
  std::unique_ptr<llvm::orc::LLJIT> jit_;
};

}  // namespace kiln::cpu
