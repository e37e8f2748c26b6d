#pragma once

#include <map>
#include <unordered_map>
#include <unordered_set>
#include <utility>

#include "backends/spirv/builder.h"

namespace kiln::spirv {

/// What one kernel gets from outside itself: ids, uniforms, buffers, shared memory and the status word.
/// Each is declared at its first use.
class Resources {
 public:
  Resources(Builder& builder, const ir::Plan& plan, std::size_t kernel);

  Value id(ir::Op op, unsigned axis);
  Value uniform(const ir::Symbol& symbol);
  /// LaunchHeader::zero.
  Value zero();
  /// A pointer to the status word.
  Value status();
  /// A buffer, a view or a shared array.
  Value array(const ir::Symbol& symbol);
  /// What the array is declared to hold: integers for floats that are added to by compare-exchange.
  DType held_type(const ir::Symbol& array) const;

  KernelInterface interface() const { return interface_; }

 private:
  void find_writes(const ir::Kernel& kernel);
  /// The member of the push constants at that offset.
  Value pushed(std::size_t offset);
  Value spilled(DType type, std::uint32_t offset);
  Value find_id(ir::Op op, unsigned axis);
  Value declare(const ir::Symbol& array);

  Builder& b_;
  const ir::Plan& plan_;
  const ir::KernelPlan& kernel_;
  KernelInterface interface_;
  bool has_barrier_ = false;
  std::unordered_set<const ir::Symbol*> written_;       // Roots.
  std::unordered_set<const ir::Symbol*> held_as_bits_;  // Roots.
  std::unordered_map<const ir::Symbol*, std::uint32_t> uniform_offsets_;

  std::vector<Member> members_;  ///< Of the push constants, by their offsets.
  Value push_constants_;
  Value spilled_uniforms_;
  Value status_;
  Value zero_;
  std::map<std::pair<ir::Op, unsigned>, Value> ids_;
  std::unordered_map<const ir::Symbol*, Value> uniforms_;
  std::map<std::pair<const ir::Symbol*, DType>, Value> arrays_;
};

}  // namespace kiln::spirv
