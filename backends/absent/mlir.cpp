#include "backends/mlir/out_of_memory.h"

namespace kiln::codegen {

void on_out_of_memory(void (*)()) {}

}  // namespace kiln::codegen
