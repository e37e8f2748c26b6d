#include "backends/ptx/cuda/memory.h"

#include <fmt/core.h>

namespace kiln::cuda {

DeviceMemory::DeviceMemory(ContextRef context, std::shared_ptr<detail::Driver> owner, std::size_t bytes)
    : context_(std::move(context)), owner_(std::move(owner)), size_(bytes) {
  if (bytes == 0) return;
  const Api& api = context_->api();
  const Context::Current current(*context_);
  Result result = api.cuMemAlloc_v2(&address_, bytes);
  if (result == Result::success) {
    result = api.cuMemsetD8Async(address_, 0, bytes, context_->stream());
    if (result == Result::success) return;
    api.cuMemFree_v2(address_);
  }
  api.check(result, fmt::format("allocate {} bytes", bytes));
}

DeviceMemory::~DeviceMemory() {
  if (size_ > 0) context_->release([this] { context_->api().cuMemFree_v2(address_); });
}

// A copy must be on our stream to be ordered with its launches, and must be over before the caller's memory
// is handed back.

void DeviceMemory::read(std::size_t offset, std::span<std::byte> into) const {
  if (into.empty()) return;
  const Api& api = context_->api();
  const Context::Current current(*context_);
  const std::scoped_lock lock(context_->queue_mutex());
  api.check(api.cuMemcpyDtoHAsync_v2(into.data(), address_ + offset, into.size(), context_->stream()),
            "copy from the GPU");
  context_->finish();
}

void DeviceMemory::write(std::size_t offset, std::span<const std::byte> from) {
  if (from.empty()) return;
  const Api& api = context_->api();
  const Context::Current current(*context_);
  const std::scoped_lock lock(context_->queue_mutex());
  api.check(api.cuMemcpyHtoDAsync_v2(address_ + offset, from.data(), from.size(), context_->stream()),
            "copy to the GPU");
  context_->finish();
}

Address address_of(const detail::Region& region) {
  return dynamic_cast<const DeviceMemory&>(*region.memory).address() + region.offset;
}

}  // namespace kiln::cuda
