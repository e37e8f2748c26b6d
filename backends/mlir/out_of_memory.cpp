#include "backends/mlir/out_of_memory.h"

#include <llvm/Support/ErrorHandling.h>

namespace kiln::codegen {

void on_out_of_memory(void (*handler)()) {
  llvm::install_bad_alloc_error_handler(
      [](void* data, const char*, bool) { reinterpret_cast<void (*)()>(data)(); },
      reinterpret_cast<void*>(handler));
}

}  // namespace kiln::codegen
