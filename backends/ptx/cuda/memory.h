#pragma once

#include "backends/ptx/cuda/context.h"
#include "ir/runtime/driver.h"

namespace kiln::cuda {

/// Memory on the card. `owner` may be null.
class DeviceMemory final : public detail::Memory {
 public:
  /// Zeroed, and aligned to 256 bytes. Its address is 0 if it has no bytes.
  DeviceMemory(const ContextRef& context, std::shared_ptr<detail::Driver> owner, std::size_t bytes);
  /// The caller's. Throws unless it is memory of this card.
  DeviceMemory(ContextRef context, std::shared_ptr<detail::Driver> owner, const ExternalMemory& borrowed);
  ~DeviceMemory() override;

  detail::Driver* driver() const override { return owner_.get(); }
  void read(std::size_t offset, std::span<std::byte> into) const override;
  void write(std::size_t offset, std::span<const std::byte> from) override;
  void copy(std::size_t offset, const detail::Region& from) override;

 private:
  ContextRef context_;
  std::shared_ptr<detail::Driver> owner_;
  bool is_borrowed_ = false;
};

inline Address address_of(const detail::Region& region) { return region.memory->address() + region.offset; }

}  // namespace kiln::cuda
