#pragma once

#include <map>
#include <optional>
#include <tuple>
#include <unordered_map>
#include <unordered_set>
#include <utility>

#include "backends/spirv/builder.h"

namespace kiln::spirv {

/// Whether its invocations work together in subgroups, which must then be full.
bool uses_subgroups(const ir::Kernel& kernel);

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
  /// A pointer into a buffer, a view or a shared array.
  Value element(const ir::Symbol& array, Value index);

  /// Where a cooperative matrix lies in a shared array, from its first element and the elements to a row.
  struct Corner {
    Value pointer;
    std::uint32_t stride;
  };
  Corner corner(const ir::Symbol& shared, Value index, std::uint32_t stride);

  /// An array, as a vector access sees it.
  struct Vectors {
    Value array;
    Element element;
    unsigned packed = 1;  ///< The array's own elements in each component, the first in its lowest bits.
  };
  /// For an access to `lanes` elements, which is one or more of those vectors. Nothing, if it must be made of
  /// scalars.
  std::optional<Vectors> vectors(const ir::Symbol& array, unsigned lanes);

  /// What the array is declared to hold: integers for floats that are added to by compare-exchange.
  DType held_type(const ir::Symbol& array) const;

  KernelInterface interface() const { return interface_; }

 private:
  void find_accesses(const ir::Kernel& kernel);
  void lay_out_shared_memory(const ir::Kernel& kernel);
  std::uint64_t padded_shared_bytes(const ir::Kernel& kernel) const;
  unsigned width_of(const ir::Symbol& shared) const;
  /// The member of the push constants at that offset.
  Value pushed(std::size_t offset);
  Value spilled(DType type, std::uint32_t offset);
  Value find_id(ir::Op op, unsigned axis);
  Value find_local_id(unsigned axis);
  Value array_of(const ir::Symbol& symbol, Element element);
  Value declare(const ir::Symbol& root, Element element);

  Builder& b_;
  const ir::Plan& plan_;
  const ir::KernelPlan& kernel_;
  KernelInterface interface_;
  bool has_barrier_ = false;
  std::unordered_set<const ir::Symbol*> written_;       // Roots.
  std::unordered_set<const ir::Symbol*> held_as_bits_;  // Roots.
  std::unordered_set<const ir::Symbol*> has_atomics_;   // Roots.
  /// The lanes of each root's widest access, where that is a vector.
  std::unordered_map<const ir::Symbol*, unsigned> lanes_;
  std::unordered_map<const ir::Symbol*, std::uint32_t> uniform_offsets_;

  std::vector<Member> members_;  ///< Of the push constants, by their offsets.
  Value push_constants_;
  Value spilled_uniforms_;
  Value status_;
  Value zero_;
  std::map<std::pair<ir::Op, unsigned>, Value> ids_;
  std::unordered_map<const ir::Symbol*, Value> uniforms_;
  std::map<std::tuple<const ir::Symbol*, DType, unsigned>, Value> arrays_;
};

}  // namespace kiln::spirv
