#include "backends/ptx/cuda/memory.h"

#include <bit>

#include <fmt/core.h>

namespace kiln::cuda {

namespace {

ExternalMemory allocate(const Context& context, std::size_t bytes) {
  Address address = 0;
  if (bytes > 0) {
    const Api& api = context.api();
    const Context::Current current(context);
    context.forbid_capture("allocate memory");
    Result result = api.cuMemAlloc_v2(&address, bytes);
    if (result == Result::success) {
      result = api.cuMemsetD8Async(address, 0, bytes, context.stream());
      if (result != Result::success) api.cuMemFree_v2(address);
    }
    api.check(result, fmt::format("allocate {} bytes", bytes));
  }
  return {std::bit_cast<void*>(address), bytes};
}

/// A copy must be on the context's stream to be ordered with its launches, and must be over before the
/// caller's memory is handed back.
template <class Queue>
void copy_now(const Context& context, std::size_t bytes, std::string_view doing, Queue queue) {
  if (bytes == 0) return;
  const Context::Current current(context);
  const std::scoped_lock lock(context.queue_mutex());
  context.forbid_capture(doing);
  context.api().check(queue(context.api(), context.stream()), doing);
  context.finish();
}

}  // namespace

DeviceMemory::DeviceMemory(const ContextRef& context, std::shared_ptr<detail::Driver> owner,
                           std::size_t bytes)
    : Memory(allocate(*context, bytes)), context_(context), owner_(std::move(owner)) {}

DeviceMemory::DeviceMemory(ContextRef context, std::shared_ptr<detail::Driver> owner,
                           const ExternalMemory& borrowed)
    : Memory(borrowed), context_(std::move(context)), owner_(std::move(owner)), is_borrowed_(true) {
  if (size() == 0) return;
  // A kernel that was given any other address would end all of the process's use of the card.
  const Api& api = context_->api();
  const Context::Current current(*context_);
  for (const Address end : {address(), address() + size() - 1}) {
    int ordinal = -1;
    Address in_this_context = 0;
    Result result = api.cuPointerGetAttribute(&in_this_context, pointer_device_address, end);
    if (result == Result::success) result = api.cuPointerGetAttribute(&ordinal, pointer_device_ordinal, end);
    if (result != Result::invalid_value) api.check(result, "borrow memory");
    if (ordinal == context_->card().ordinal) continue;
    throw Error(
        ErrorCode::device_mismatch,
        fmt::format("the {} bytes to borrow are not memory of {}", size(), context_->card().description),
        "give the address and size of an allocation in that card's context, or copy with `Device::upload`.");
  }
}

DeviceMemory::~DeviceMemory() {
  if (size() > 0 && !is_borrowed_) context_->release([this] { context_->api().cuMemFree_v2(address()); });
}

void DeviceMemory::read(std::size_t offset, std::span<std::byte> into) const {
  copy_now(*context_, into.size(), "copy from the GPU", [&](const Api& api, Stream stream) {
    return api.cuMemcpyDtoHAsync_v2(into.data(), address() + offset, into.size(), stream);
  });
}

void DeviceMemory::write(std::size_t offset, std::span<const std::byte> from) {
  copy_now(*context_, from.size(), "copy to the GPU", [&](const Api& api, Stream stream) {
    return api.cuMemcpyHtoDAsync_v2(address() + offset, from.data(), from.size(), stream);
  });
}

void DeviceMemory::copy(std::size_t offset, const detail::Region& from) {
  copy_now(*context_, from.bytes, "copy on the GPU", [&](const Api& api, Stream stream) {
    return api.cuMemcpyDtoDAsync_v2(address() + offset, address_of(from), from.bytes, stream);
  });
}

}  // namespace kiln::cuda
