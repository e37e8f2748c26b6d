#include "backends/spirv/vulkan/memory.h"

#include <algorithm>
#include <optional>

#include "backends/spirv/vulkan/commands.h"

namespace kiln::vulkan {

namespace {

constexpr std::size_t staging_bytes = std::size_t{8} << 20;

class DeviceMemory final : public detail::Memory {
 public:
  DeviceMemory(const ContextRef& context, std::shared_ptr<detail::Driver> owner, std::size_t bytes)
      : Memory(bytes), context_(context), owner_(std::move(owner)) {
    whole_ = buffer_.emplace(context, bytes, Place::device).whole();
    if (const Buffer* shared = mapped()) {
      shared->clear();
    } else {
      run([&](const Commands& commands) { commands.fill(whole_, 0); });
    }
  }

  DeviceMemory(ContextRef context, std::shared_ptr<detail::Driver> owner, const VulkanBuffer& host)
      : Memory(host.is_read_only
                   ? ExternalMemory(static_cast<const void*>(host.buffer), host.bytes, host.owner)
                   : ExternalMemory(static_cast<void*>(host.buffer), host.bytes, host.owner),
               host.offset),
        context_(std::move(context)),
        owner_(std::move(owner)),
        whole_{host.buffer, host.offset, host.bytes} {}

  detail::Driver* driver() const override { return owner_.get(); }
  Range range(std::size_t offset, std::size_t bytes) const { return part_of(whole_, offset, bytes); }

  void read(std::size_t offset, std::span<std::byte> into) const override {
    if (const Buffer* shared = mapped()) {
      context_->wait(context_->latest());
      return shared->read(offset, into);
    }
    in_pieces(into.size(), [&](const Buffer& staging, std::size_t done, std::size_t bytes) {
      run([&](const Commands& commands) { commands.copy(range(offset + done, bytes), staging.whole()); });
      staging.read(0, into.subspan(done, bytes));
    });
  }

  void write(std::size_t offset, std::span<const std::byte> from) override {
    if (const Buffer* shared = mapped()) {
      context_->wait(context_->latest());
      return shared->write(offset, from);
    }
    in_pieces(from.size(), [&](const Buffer& staging, std::size_t done, std::size_t bytes) {
      staging.write(0, from.subspan(done, bytes));
      run([&](const Commands& commands) {
        commands.copy(part_of(staging.whole(), 0, bytes), range(offset + done, bytes));
      });
    });
  }

 private:
  const Buffer* mapped() const { return buffer_ && buffer_->is_mapped() ? &*buffer_ : nullptr; }

  void run(const std::function<void(const Commands&)>& record) const {
    Commands commands(context_, record);
    commands.submit();
    commands.wait();
  }

  /// Calls `move` with a staging buffer, the bytes moved so far, and the bytes to move now.
  void in_pieces(std::size_t total,
                 const std::function<void(const Buffer&, std::size_t, std::size_t)>& move) const {
    const Buffer staging(context_, std::min(total, staging_bytes), Place::host);
    for (std::size_t done = 0; done < total; done += staging_bytes) {
      move(staging, done, std::min(total - done, staging_bytes));
    }
  }

  ContextRef context_;
  std::shared_ptr<detail::Driver> owner_;
  std::optional<Buffer> buffer_;  ///< Unless it is the caller's.
  Range whole_ = {};
};

}  // namespace

std::shared_ptr<detail::Memory> allocate(const ContextRef& context, std::shared_ptr<detail::Driver> owner,
                                         std::size_t bytes) {
  return std::make_shared<DeviceMemory>(context, std::move(owner), bytes);
}

std::shared_ptr<detail::Memory> borrow(const ContextRef& context, std::shared_ptr<detail::Driver> owner,
                                       const VulkanBuffer& memory) {
  return std::make_shared<DeviceMemory>(context, std::move(owner), memory);
}

Range range_of(const detail::Region& region) {
  return dynamic_cast<const DeviceMemory&>(*region.memory).range(region.offset, region.bytes);
}

}  // namespace kiln::vulkan
