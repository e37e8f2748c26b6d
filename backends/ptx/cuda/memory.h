#pragma once

#include "backends/ptx/cuda/context.h"
#include "ir/driver.h"

namespace kiln::cuda {

/// Zeroed memory on the card, aligned to 256 bytes. `owner` may be null.
class DeviceMemory final : public detail::Memory {
 public:
  DeviceMemory(ContextRef context, std::shared_ptr<detail::Driver> owner, std::size_t bytes);
  ~DeviceMemory() override;

  /// 0 if it has no bytes.
  Address address() const { return address_; }
  std::size_t size() const override { return size_; }
  detail::Driver* driver() const override { return owner_.get(); }
  void read(std::size_t offset, std::span<std::byte> into) const override;
  void write(std::size_t offset, std::span<const std::byte> from) override;

 private:
  ContextRef context_;
  std::shared_ptr<detail::Driver> owner_;
  std::size_t size_;
  Address address_ = 0;
};

Address address_of(const detail::Region& region);

}  // namespace kiln::cuda
