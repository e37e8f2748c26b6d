#pragma once

#include <array>
#include <cmath>
#include <cstdint>
#include <functional>
#include <memory>
#include <set>
#include <string>

#include "backends/spirv/shader.h"
#include "ir/runtime/driver.h"

namespace kiln::vulkan {

/// What a device can do, as it reports it and as we know its driver.
struct Capabilities {
  std::string description;
  std::set<spirv::Feature> features;
  spirv::Profile profile;

  std::array<std::uint32_t, 3> max_groups = {};  ///< In one dispatch.
  std::array<std::uint32_t, 3> max_workgroup = {};
  std::uint32_t subgroup_size = 0;
  bool has_shuffles = false;  ///< In compute shaders.
  std::uint32_t cores = 0;    ///< 0 if it does not say.
  std::uint32_t max_invocations = 0;
  std::uint32_t max_shared_bytes = 0;
  std::uint32_t max_bindings = 0;  ///< For one kernel.
  int max_nesting = 0;
  std::uint64_t max_binding_bytes = 0;
  std::uint64_t max_allocation_bytes = 0;
  std::uint32_t max_allocations = 0;
  std::uint64_t binding_alignment = 0;
  std::uint64_t atom_bytes = 0;  ///< The unit in which memory that is not coherent is flushed.

  /// The operations to put in one submission, since a driver's watchdog times each as a whole.
  double submission_work = HUGE_VAL;
  std::uint32_t busy_invocations = 0;  ///< So many keep it busy, and a dispatch is cut no finer.

  bool has_statistics = false;  ///< Its driver tells of a pipeline's registers.
  int clock_bits = 0;           ///< Of a timestamp; 0 if the queue has none.
  double tick_ns = 0;

  /// The device works on the host's memory, so tensors may need no staging.
  bool unified_memory = false;
  /// It runs on the host's processor, whose arithmetic a few samples show in full.
  bool is_lavapipe = false;
};

Target target_of(const Capabilities& device);

/// Opens a device by its place in `usable_devices`. `restrict` may lower its capabilities, so that it stands
/// in for a lesser one.
std::shared_ptr<detail::Driver> open_driver(const std::function<void(Capabilities&)>& restrict,
                                            std::size_t index = 0);

}  // namespace kiln::vulkan
