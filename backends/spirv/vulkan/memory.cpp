#include "backends/spirv/vulkan/memory.h"

#include <algorithm>

#include "backends/spirv/vulkan/commands.h"

namespace kiln::vulkan {

namespace {

constexpr std::size_t staging_bytes = std::size_t{8} << 20;

class DeviceMemory final : public detail::Memory {
 public:
  DeviceMemory(const ContextRef& context, std::shared_ptr<detail::Driver> owner, std::size_t bytes)
      : Memory(bytes), context_(context), owner_(std::move(owner)), buffer_(context, bytes, Place::device) {
    if (buffer_.is_mapped()) {
      buffer_.clear();
    } else {
      run([&](const Commands& commands) { commands.fill(buffer_.whole(), 0); });
    }
  }

  detail::Driver* driver() const override { return owner_.get(); }
  Range range(std::size_t offset, std::size_t bytes) const { return part_of(buffer_.whole(), offset, bytes); }

  void read(std::size_t offset, std::span<std::byte> into) const override {
    if (buffer_.is_mapped()) {
      context_->wait(context_->latest());
      return buffer_.read(offset, into);
    }
    in_pieces(into.size(), [&](const Buffer& staging, std::size_t done, std::size_t bytes) {
      run([&](const Commands& commands) { commands.copy(range(offset + done, bytes), staging.whole()); });
      staging.read(0, into.subspan(done, bytes));
    });
  }

  void write(std::size_t offset, std::span<const std::byte> from) override {
    if (buffer_.is_mapped()) {
      context_->wait(context_->latest());
      return buffer_.write(offset, from);
    }
    in_pieces(from.size(), [&](const Buffer& staging, std::size_t done, std::size_t bytes) {
      staging.write(0, from.subspan(done, bytes));
      run([&](const Commands& commands) {
        commands.copy(part_of(staging.whole(), 0, bytes), range(offset + done, bytes));
      });
    });
  }

 private:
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
  Buffer buffer_;
};

}  // namespace

std::shared_ptr<detail::Memory> allocate(const ContextRef& context, std::shared_ptr<detail::Driver> owner,
                                         std::size_t bytes) {
  return std::make_shared<DeviceMemory>(context, std::move(owner), bytes);
}

Range range_of(const detail::Region& region) {
  return dynamic_cast<const DeviceMemory&>(*region.memory).range(region.offset, region.bytes);
}

}  // namespace kiln::vulkan
