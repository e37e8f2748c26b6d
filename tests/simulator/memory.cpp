#include "tests/simulator/memory.h"

#include <algorithm>
#include <cstring>
#include <sstream>

namespace simulator {

namespace {

constexpr std::size_t capacity = std::size_t{16} << 30;
/// The rest of a larger allocation is left zero, so that it costs only the pages that are used.
constexpr std::size_t max_junk = std::size_t{1} << 20;

std::uint64_t next_window = local_window + 1;

}  // namespace

void bad_access(Status status, std::string_view why, std::uint64_t address, std::size_t bytes) {
  std::ostringstream text;
  text << "an access of " << bytes << " bytes at 0x" << std::hex << address << " is " << why;
  throw Fault(status, text.str());
}

GlobalMemory::GlobalMemory() : first_window_(next_window) {}

std::uint64_t GlobalMemory::allocate(std::size_t bytes) {
  if (bytes == 0) throw Fault(Status::invalid_value, "an allocation cannot be empty");
  Allocation allocation = {nullptr, bytes};
  if (bytes <= capacity - used_) allocation.data.reset(static_cast<std::byte*>(std::calloc(bytes, 1)));
  if (!allocation.data) throw Fault(Status::out_of_memory, "out of memory");
  std::fill_n(allocation.data.get(), std::min(bytes, max_junk), static_cast<std::byte>(junk & 0xff));
  used_ += bytes;
  allocations_.resize(next_window - first_window_);
  allocations_.push_back(std::move(allocation));
  return (next_window++ << window_shift) + start;
}

void GlobalMemory::free(std::uint64_t address) {
  Allocation& allocation = find(address, 1);
  if (offset_of(address) != 0) throw Fault(Status::invalid_value, "no allocation starts at the address");
  used_ -= allocation.bytes;
  allocation = {};
}

void GlobalMemory::fill(std::uint64_t address, std::size_t bytes, std::uint32_t pattern, std::size_t width) {
  const Allocation& allocation = find(address, bytes);
  if (pattern == 0 && allocation.is_untouched) bytes = std::min(bytes, max_junk);
  std::byte* const first = at(address, bytes);
  if (pattern == 0) {
    std::memset(first, 0, bytes);
    return;
  }
  for (std::size_t done = 0; done < bytes; done += width) std::memcpy(first + done, &pattern, width);
}

}  // namespace simulator
