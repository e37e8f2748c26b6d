#include "backends/cpu/jit.h"

#include <fcntl.h>
#include <unistd.h>

#include <cstdlib>

#include <fmt/core.h>
#include <llvm/ExecutionEngine/JITEventListener.h>
#include <llvm/ExecutionEngine/Orc/LLJIT.h>
#include <llvm/ExecutionEngine/Orc/RTDyldObjectLinkingLayer.h>
#include <llvm/ExecutionEngine/SectionMemoryManager.h>
#include <llvm/Object/SymbolSize.h>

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

/// Lists each function in /tmp/perf-PID.map, where `perf` looks for the names of code that has no file.
class PerfMap : public llvm::JITEventListener {
  void notifyObjectLoaded(ObjectKey /*key*/, const llvm::object::ObjectFile& object,
                          const llvm::RuntimeDyld::LoadedObjectInfo& loaded) override {
    const auto placed = loaded.getObjectForDebug(object);
    const int file = open(fmt::format("/tmp/perf-{}.map", getpid()).c_str(),
                          O_WRONLY | O_CREAT | O_APPEND | O_NOFOLLOW | O_CLOEXEC, 0600);
    if (file < 0) return;
    llvm::raw_fd_ostream out(file, true);
    for (const auto& [symbol, size] : llvm::object::computeSymbolSizes(*placed.getBinary())) {
      if (llvm::cantFail(symbol.getType()) != llvm::object::SymbolRef::ST_Function) continue;
      out << fmt::format("{:x} {:x} {}\n", llvm::cantFail(symbol.getAddress()), size,
                         llvm::cantFail(symbol.getName()).str());
    }
    out.close();
    out.clear_error();  // A full disk costs only the names.
  }
};

std::unique_ptr<llvm::orc::ObjectLayer> announcing_linker(llvm::orc::ExecutionSession& session) {
  auto linker = std::make_unique<llvm::orc::RTDyldObjectLinkingLayer>(session, [](const llvm::MemoryBuffer&) {
    return std::make_unique<llvm::SectionMemoryManager>(nullptr, true);
  });
  static auto* const names = new PerfMap();  // Code may be unloaded after static objects are destroyed.
  linker->registerJITEventListener(*names);
  linker->registerJITEventListener(*llvm::JITEventListener::createGDBRegistrationListener());
  // A jitdump file has the lines too. LLVM writes it into that folder.
  if (auto* const dump = std::getenv("JITDUMPDIR") != nullptr
                             ? llvm::JITEventListener::createPerfJITEventListener()
                             : nullptr)
    linker->registerJITEventListener(*dump);
  return linker;
}

}  // namespace

LoadedObjects::LoadedObjects(std::span<const std::string> files, bool has_line_info) {
  llvm::orc::LLJITBuilder builder;
  builder.setPlatformSetUp(llvm::orc::setUpInactivePlatform);
  // `perf` sets this variable for what it starts.
  if (has_line_info || std::getenv("PERF_BUILDID_DIR") != nullptr)
    builder.setObjectLinkingLayerCreator(announcing_linker);
  jit_ = checked(builder.create());
  for (const std::string& file : files)
    check(jit_->addObjectFile(llvm::MemoryBuffer::getMemBufferCopy(file)));
}

LoadedObjects::~LoadedObjects() = default;

void* LoadedObjects::address_of(const std::string& symbol) const {
  return checked(jit_->lookup(symbol)).toPtr<void*>();
}

}  // namespace kiln::cpu
