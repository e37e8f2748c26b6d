#include "backends/cpu/jit.h"

#include <llvm/ExecutionEngine/Orc/LLJIT.h>

#include <kiln/error.h>

namespace kiln::cpu {

namespace {

void check(llvm::Error error) {
  if (!error) return;
  throw Error(ErrorCode::unavailable,
              "compiled code could not be loaded: " + llvm::toString(std::move(error)),
              "allow this process to map executable memory, or use another back end.");
}

template <class T>
T checked(llvm::Expected<T> expected) {
  check(expected.takeError());
  return std::move(*expected);
}

}  // namespace

LoadedObjects::LoadedObjects(std::span<const std::string> files)
    : jit_(checked(llvm::orc::LLJITBuilder().setPlatformSetUp(llvm::orc::setUpInactivePlatform).create())) {
  for (const std::string& file : files)
    check(jit_->addObjectFile(llvm::MemoryBuffer::getMemBufferCopy(file)));
}

LoadedObjects::~LoadedObjects() = default;

void* LoadedObjects::address_of(const std::string& symbol) const {
  return checked(jit_->lookup(symbol)).toPtr<void*>();
}

}  // namespace kiln::cpu
