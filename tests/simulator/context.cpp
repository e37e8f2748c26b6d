#include "tests/simulator/context.h"

#include <algorithm>
#include <map>
#include <memory>

namespace simulator {

namespace {

constexpr std::size_t kib = 1024;
constexpr std::size_t default_shared_limit = 48 * kib;

/// From the ISA's release history.
int newest_ptx(int driver_version) {
  const std::map<int, int> first_read_by = {{0, 65},     {11000, 70}, {11010, 71}, {11020, 72}, {11030, 73},
                                            {11040, 74}, {11050, 75}, {11060, 76}, {11070, 77}, {11080, 78},
                                            {12000, 80}, {12010, 81}, {12020, 82}, {12030, 83}, {12040, 84},
                                            {12050, 85}, {12070, 86}, {12080, 87}, {12090, 88}, {13000, 90}};
  return std::prev(first_read_by.upper_bound(driver_version))->second;
}

}  // namespace

std::size_t shared_limit_of(int capability) {
  if (capability < 80) return 64 * kib;
  if (capability == 80 || capability == 87) return 163 * kib;
  return capability >= 90 && capability < 120 ? 227 * kib : 99 * kib;
}

GraphNode& Graph::add(std::function<void()> work, std::span<const GraphNode* const> dependencies) {
  for (const GraphNode* each : dependencies) live(nodes, each);
  return nodes.emplace_back(GraphNode{std::move(work), {dependencies.begin(), dependencies.end()}});
}

std::vector<std::function<void()>> Graph::in_order() const {
  std::vector<const GraphNode*> order;
  for (const GraphNode& node : nodes) {
    const auto last_needed =
        std::find_first_of(order.rbegin(), order.rend(), node.dependencies.begin(), node.dependencies.end());
    order.insert(last_needed.base(), &node);
  }
  std::vector<std::function<void()>> work(order.size());
  std::ranges::transform(order, work.begin(), &GraphNode::work);
  return work;
}

Stream& Context::stream(Stream* handle) {
  return reinterpret_cast<std::uintptr_t>(handle) <= 1 ? default_stream : live(streams, handle);
}

void Context::forbid_in_capture() {
  for (Stream& stream : streams) {
    stream.is_capture_spoilt = stream.capture_start.has_value();
    require(!stream.capture_start, Status::capture_unsupported,
            "this is not allowed while a stream is captured");
  }
}

void Context::finish(Stream& stream) {
  forbid_in_capture();
  try {
    for (; !stream.queued.empty(); stream.queued.pop_front()) stream.queued.front()();
  } catch (const Fault& fault) {
    lost = fault;
    for (Stream& each : streams) each.queued.clear();
    default_stream.queued.clear();
    throw;
  }
}

LoadedModule& Context::load(std::string_view text, int driver_version, bool allows_inexact) {
  Module module = parse(text, allows_inexact);
  require(module.version <= newest_ptx(driver_version), Status::unsupported_ptx_version,
          "the PTX is newer than the driver");
  require(module.target <= capability, Status::invalid_ptx, "the PTX is for a newer card");
  require(!module.is_specific || module.target == capability, Status::invalid_ptx,
          "the PTX is for another card alone");
  LoadedModule loaded;
  for (Kernel& kernel : module.kernels) {
    const std::size_t shared = Layout(kernel.shared, 0).bytes();
    require(shared <= default_shared_limit, Status::invalid_ptx, "an entry declares too much shared memory");
    std::size_t params = 0;
    for (const Variable& each : kernel.params)
      params = (params + 2 * each.bytes - 1) / each.bytes * each.bytes;
    require(params <= 4 * kib, Status::invalid_ptx, "an entry has too many parameters");
    loaded.functions.push_back({nullptr, std::move(kernel), shared, default_shared_limit - shared});
  }
  LoadedModule& kept = modules.emplace_back(std::move(loaded));
  for (Function& each : kept.functions) each.module = &kept;
  return kept;
}

Function& Context::function(const Function* handle) {
  for (LoadedModule& module : modules) {
    for (Function& each : module.functions) {
      if (&each == handle) return each;
    }
  }
  throw Fault(Status::invalid_handle, "the function is in no module of the current context");
}

std::function<void()> Context::launch(Function& function, Launch launch, void* const* params) {
  const Kernel& kernel = function.kernel;
  constexpr Dim3 block_limits = {1024, 1024, 64};
  for (std::size_t axis = 0; axis < 3; ++axis) {
    require(launch.grid[axis] > 0 && launch.grid[axis] <= grid_limits[axis], Status::invalid_value,
            "the grid is empty or too large");
    require(launch.threads[axis] > 0 && launch.threads[axis] <= block_limits[axis], Status::invalid_value,
            "the block is empty or too large");
  }
  require(launch.threads[0] * launch.threads[1] * launch.threads[2] <= kernel.max_threads &&
              (kernel.required_threads == Dim3{} || kernel.required_threads == launch.threads),
          Status::invalid_value, "the block is not of a size that the entry allows");
  require(launch.dynamic_shared_bytes <= function.dynamic_shared_limit, Status::invalid_value,
          "the launch asks for more shared memory than the function's attribute allows");
  for (const Variable& each : kernel.params) {
    require(params != nullptr, Status::invalid_value, "the parameters are missing");
    const auto* value = static_cast<const std::byte*>(*params++);
    launch.params.insert(launch.params.end(), value, value + each.bytes);
  }
  launch.capability = capability;
  ++function.module->queued;
  const std::shared_ptr<LoadedModule> in_use(function.module, [](LoadedModule* module) { --module->queued; });
  return [this, &function, in_use, launch = std::move(launch)] { run(function.kernel, launch, memory); };
}

}  // namespace simulator
