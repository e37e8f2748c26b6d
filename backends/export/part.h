#pragma once

// What a back end gives to an export. The header and the manifest are both written from it.

#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "ir/launch/plan.h"

namespace kiln::exporting {

/// A function of the object file.
struct Function {
  std::string symbol;
};
/// A binding that a kernel does not have.
struct NoBinding {};

using Numbers = std::vector<std::uint32_t>;

/// A member of a kernel's description, in C and in JSON alike.
struct Fact {
  std::string name;
  std::variant<std::uint64_t, Numbers, Function, NoBinding> value;
};

struct KernelPart {
  std::string entry;
  std::vector<Fact> facts;  ///< In the order of Part::kernel_members.
  /// For each of KernelPlan::buffers, the most bytes that the code can address. Empty for no limit.
  std::vector<std::uint64_t> max_bytes = {};
};

struct Part {
  std::string backend;
  std::string extension;  ///< Of the file that holds `code`.
  std::string code;
  std::string processor;
  ir::Plan plan;
  std::vector<KernelPart> kernels = {};
  /// C for what the back end adds to a kernel's description. It is frozen, since two headers share it.
  std::string kernel_members = {};
  /// C comments that say how a step is launched, and any declarations. `NAME` stands for the export's.
  std::string launching = {};
  std::vector<std::string> features = {};  ///< What the device must have.
  /// The CPU's: memory that each thread needs.
  std::uint64_t workspace_bytes = 0;
  /// The CPU's: a dispatch whose buffers take this much stores its results past the caches. 0 for never.
  std::uint64_t streaming_bytes = 0;
  /// The CPU's: what to say on a processor that cannot run the code.
  std::optional<Diagnostic> refusal = {};

  /// It follows the plan's faults.
  std::uint32_t refusal_code() const { return static_cast<std::uint32_t>(plan.faults.size() + 1); }
};

}  // namespace kiln::exporting
