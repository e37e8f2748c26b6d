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
  /// Debuggers and `perf` are told of the code if it has line information, or if `perf` started the process.
  LoadedObjects(std::span<const std::string> files, bool has_line_info);
  LoadedObjects(const LoadedObjects&) = delete;
  LoadedObjects& operator=(const LoadedObjects&) = delete;
  ~LoadedObjects();

  void* address_of(const std::string& symbol) const;

 private:
  std::unique_ptr<llvm::orc::LLJIT> jit_;
};

}  // namespace kiln::cpu
