#pragma once

#include <memory>
#include <string>

#include "backends/mlir/unit.h"

namespace llvm {
class LLVMContext;
class Module;
class TargetMachine;
}  // namespace llvm

namespace kiln::codegen {

/// LLVM's code generator for one processor. It never fuses a product with a sum.
class Machine {
 public:
  /// Throws `usage` if LLVM does not know the processor. `features` is like "+avx2,-sse4a".
  Machine(const std::string& triple, const std::string& processor, const std::string& features);
  Machine(Machine&&) noexcept;
  Machine& operator=(Machine&&) noexcept;
  ~Machine();

  /// An x86-64 or AArch64 processor, by name; without one, exactly the one that this process runs on.
  static Machine host(const std::string& processor = {});

  /// The oldest processor of this one's architecture.
  Machine baseline() const;

  std::string processor() const;
  /// What it has or lacks beyond what its name says, as the constructor takes it.
  std::string features() const;
  /// Whether it has a feature, such as "avx2". One that its architecture does not know is absent.
  bool has(const std::string& feature) const;
  /// A feature that code for this machine may use and `other` lacks, or "".
  std::string feature_missing_from(const Machine& other) const;
  llvm::TargetMachine& llvm() const { return *machine_; }

 private:
  std::unique_ptr<llvm::TargetMachine> machine_;
};

/// A module of LLVM IR, on its way to one machine, which must outlive it.
class LlvmModule {
 public:
  /// Verifies `unit` and translates it. Translations for dialects other than `llvm` must be registered on
  /// its context already.
  LlvmModule(const Unit& unit, const Machine& machine);
  LlvmModule(const LlvmModule&) = delete;
  LlvmModule& operator=(const LlvmModule&) = delete;
  ~LlvmModule();

  /// Runs passes, written as for `opt -passes`: "default<O2>".
  void optimize(const std::string& pipeline);
  std::string to_text() const;
  // Generating code changes the module: call one of these, once.
  std::string to_assembly();
  std::string to_object();

 private:
  std::string generate(bool object);

  const Machine& machine_;
  std::shared_ptr<const SourceLines> lines_;
  std::unique_ptr<llvm::LLVMContext> context_;
  std::unique_ptr<llvm::Module> module_;
};

}  // namespace kiln::codegen
