#include "backends/mlir/masked_stores.h"

#include <llvm/IR/IRBuilder.h>
#include <llvm/IR/InlineAsm.h>
#include <llvm/IR/InstIterator.h>

namespace kiln::codegen {

void hide_constant_store_masks(llvm::Function& function) {
  for (llvm::Instruction& instruction : llvm::instructions(function)) {
    auto* store = llvm::dyn_cast<llvm::CallInst>(&instruction);
    if (store == nullptr || store->getIntrinsicID() != llvm::Intrinsic::masked_store) continue;
    llvm::Use& mask = store->getArgOperandUse(store->arg_size() - 1);
    if (!llvm::isa<llvm::Constant>(mask) || !store->getArgOperand(0)->getType()->isIntOrIntVectorTy())
      continue;
    llvm::IRBuilder<> b(store);
    // A strip has at most 64 lanes.
    llvm::Type* word = b.getInt64Ty();
    llvm::Type* bits = b.getIntNTy(llvm::cast<llvm::FixedVectorType>(mask->getType())->getNumElements());
    auto* identity = llvm::InlineAsm::get(llvm::FunctionType::get(word, {word}, false), "", "=r,0", false);
    llvm::Value* hidden = b.CreateCall(identity, {b.CreateZExt(b.CreateBitCast(mask, bits), word)});
    mask.set(b.CreateBitCast(b.CreateTrunc(hidden, bits), mask->getType()));
  }
}

}  // namespace kiln::codegen
