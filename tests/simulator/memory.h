#pragma once

#include <cstdlib>
#include <memory>
#include <span>

#include "tests/simulator/code.h"

namespace simulator {

/// A generic address is a window's number above these bits, and a place in that window below them.
inline constexpr unsigned window_shift = 40;
inline constexpr std::uint64_t shared_window = 1;
inline constexpr std::uint64_t local_window = 2;

[[noreturn]] void bad_access(Status status, std::string_view why, std::uint64_t address, std::size_t bytes);

/// A context's global memory. Each allocation has a window to itself, which is never used again.
class GlobalMemory {
 public:
  GlobalMemory();

  /// It starts as junk.
  std::uint64_t allocate(std::size_t bytes);
  void free(std::uint64_t address);
  bool is_empty() const { return used_ == 0; }

  /// Repeats a pattern of 1, 2 or 4 bytes.
  void fill(std::uint64_t address, std::size_t bytes, std::uint32_t pattern, std::size_t width);

  std::byte* at(std::uint64_t address, std::size_t bytes) {
    Allocation& allocation = find(address, bytes);
    allocation.is_untouched = false;
    return allocation.data.get() + offset_of(address);
  }

  void check(std::uint64_t address, std::size_t bytes) { find(address, bytes); }

  bool holds(std::uint64_t address, std::size_t bytes) const {
    const std::uint64_t index = (address >> window_shift) - first_window_;
    return index < allocations_.size() && bytes <= allocations_[index].bytes &&
           offset_of(address) <= allocations_[index].bytes - bytes;
  }

 private:
  struct Free {
    void operator()(std::byte* data) const { std::free(data); }
  };
  struct Allocation {
    std::unique_ptr<std::byte, Free> data;
    std::size_t bytes = 0;
    bool is_untouched = true;
  };

  /// An allocation starts with no more alignment than the driver promises, and just below a multiple of 2^32,
  /// where address arithmetic in 32 bits goes wrong.
  static constexpr std::uint64_t start = 0xffff'ff00;

  static std::uint64_t offset_of(std::uint64_t address) { return address % (1ULL << window_shift) - start; }

  Allocation& find(std::uint64_t address, std::size_t bytes) {
    if (holds(address, bytes)) return allocations_[(address >> window_shift) - first_window_];
    bad_access(Status::illegal_address, "outside every allocation", address, bytes);
  }

  std::uint64_t first_window_;
  std::vector<Allocation> allocations_;
  std::size_t used_ = 0;
};

}  // namespace simulator
