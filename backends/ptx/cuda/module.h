#pragma once

#include <string>
#include <vector>

#include "backends/ptx/cuda/context.h"
#include "ir/launch/plan.h"

namespace kiln::cuda {

/// A program's PTX, as the driver has compiled it for the card.
class Module {
 public:
  struct Entry {
    Function function = nullptr;
    std::uint32_t threads = 0;
    std::uint32_t dynamic_shared_bytes = 0;
  };

  /// Throws `unsupported` if the program needs more than the card has.
  Module(ContextRef context, ir::Plan plan, const ptx::Architecture& architecture, const std::string& text);
  Module(const Module&) = delete;
  Module& operator=(const Module&) = delete;
  ~Module();

  const ContextRef& context() const { return context_; }
  const ir::Plan& plan() const { return plan_; }
  const Entry& entry(std::size_t kernel) const { return entries_[kernel]; }
  /// What the kernels take this buffer's address to be a multiple of.
  std::size_t alignment(std::size_t binding) const { return alignments_[binding]; }

 private:
  void load(const std::string& text);
  void find_entries();

  ContextRef context_;
  ir::Plan plan_;
  std::vector<Entry> entries_;
  std::vector<std::size_t> alignments_;
  ModuleHandle handle_ = nullptr;
};

}  // namespace kiln::cuda
