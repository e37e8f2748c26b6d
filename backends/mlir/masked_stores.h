#pragma once

namespace llvm {
class Function;
}

namespace kiln::codegen {

/// Hides the constant masks of integer stores from the code generator. For AVX-512, LLVM 22 folds a narrowing
/// cast into such a store, and if one lane of a register is then active it stores the wide value, over the
/// elements that follow.
void hide_constant_store_masks(llvm::Function& function);

}  // namespace kiln::codegen
