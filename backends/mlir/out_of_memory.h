#pragma once

namespace kiln::codegen {

/// LLVM cannot unwind, so when its allocator fails it aborts the process. This has it call `handler` instead,
/// which must not return. It holds for the whole process: only a tool's `main` may ask for it.
void on_out_of_memory(void (*handler)());

}  // namespace kiln::codegen
