// Host memory: kiln's own, and the caller's.

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <fstream>

#include <fmt/core.h>
#include <kiln/error.h>

#include "ir/runtime/driver.h"
#include "ir/runtime/layout.h"

namespace kiln {

namespace {

constexpr std::size_t alignment = 64;
constexpr std::size_t page = 4096;
constexpr std::size_t mapped_from = std::size_t{256} << 10;
constexpr std::size_t huge_pages_from = std::size_t{4} << 20;
constexpr std::size_t limit_checked_from = std::size_t{256} << 20;

class HostMemory final : public detail::Memory {
 public:
  HostMemory(const ExternalMemory& memory, std::shared_ptr<detail::Driver> owner)
      : Memory(memory), data_(static_cast<std::byte*>(handle())), owner_(std::move(owner)) {}

  std::byte* host() const override { return data_; }
  detail::Driver* driver() const override { return owner_.get(); }
  void read(std::size_t offset, std::span<std::byte> into) const override {
    std::copy_n(data_ + offset, into.size(), into.data());
  }
  void write(std::size_t offset, std::span<const std::byte> from) override {
    std::ranges::copy(from, data_ + offset);
  }

 private:
  std::byte* data_;
  std::shared_ptr<detail::Driver> owner_;
};

[[noreturn]] void out_of_memory(std::size_t bytes) {
  throw Error(ErrorCode::out_of_memory, fmt::format("there is no room for {} bytes of host memory", bytes),
              "use smaller sizes, or a machine with more memory.");
}

/// The system may grant a mapping that it can never back, and kill the process that fills it.
std::size_t memory_limit() {
  auto limit = static_cast<std::size_t>(sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE));
  std::size_t container = 0;
  if (std::ifstream("/sys/fs/cgroup/memory.max") >> container) limit = std::min(limit, container);
  return limit;
}

struct Allocation {
  std::shared_ptr<void> storage;
  std::byte* data;
};

Allocation allocate_small(std::size_t bytes) {
  void* data = nullptr;
  if (posix_memalign(&data, alignment, std::max<std::size_t>(bytes, 1)) != 0) out_of_memory(bytes);
  std::memset(data, 0, bytes);
  return {std::shared_ptr<void>(data, [](void* block) { std::free(block); }), static_cast<std::byte*>(data)};
}

/// Fresh pages, which the system zeroes when they are first touched.
Allocation allocate_large(std::size_t bytes) {
  if (bytes >= limit_checked_from && bytes > memory_limit()) out_of_memory(bytes);
  const std::size_t length = bytes + page;
  void* start = mmap(nullptr, length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (start == MAP_FAILED) out_of_memory(bytes);
#ifdef MADV_HUGEPAGE
  if (bytes >= huge_pages_from) madvise(start, length, MADV_HUGEPAGE);
#endif
  // Buffers that all start on a page fight over cache sets, and their loads falsely depend on each other's
  // stores. So each starts at a cache line chosen by a hash of its address.
  const std::uint64_t hash = reinterpret_cast<std::uintptr_t>(start) / page * 0x9e37'79b9'7f4a'7c15U;
  const std::size_t stagger = (hash >> 58) * alignment;
  return {std::shared_ptr<void>(start, [length](void* block) { munmap(block, length); }),
          static_cast<std::byte*>(start) + stagger};
}

}  // namespace

std::shared_ptr<detail::Memory> detail::allocate_host(std::size_t bytes, std::shared_ptr<Driver> owner) {
  Allocation allocation = bytes < mapped_from ? allocate_small(bytes) : allocate_large(bytes);
  return std::make_shared<HostMemory>(ExternalMemory(allocation.data, bytes, std::move(allocation.storage)),
                                      std::move(owner));
}

std::shared_ptr<detail::Memory> detail::borrow_host(const ExternalMemory& memory,
                                                    std::shared_ptr<Driver> owner) {
  const auto borrowed = std::make_shared<HostMemory>(memory, owner);
  // Host memory is known by having an address, which others may leave out where there is nothing to point at.
  return borrowed->size() == 0 ? allocate_host(0, std::move(owner)) : borrowed;
}

Tensor Tensor::borrow(void* data, DType type, Shape shape, std::shared_ptr<const void> owner) {
  const ExternalMemory memory(data, ir::dense_bytes(type, shape), std::move(owner));
  return borrow(memory, type, std::move(shape));
}

Tensor Tensor::borrow(const ExternalMemory& memory, DType type, Shape shape, Shape strides,
                      std::int64_t offset) {
  return detail::make_tensor(detail::borrow_host(memory, nullptr), type, std::move(shape), std::move(strides),
                             offset);
}

}  // namespace kiln
