#pragma once

#include <bit>

#include "tests/simulator/memory.h"

namespace simulator {

struct Launch {
  Dim3 grid = {};
  Dim3 threads = {};
  std::size_t dynamic_shared_bytes = 0;
  std::vector<std::byte> params = {};  ///< End to end.
  int capability = 0;                  ///< The card's: 86 for sm_86.
};

/// Runs one block after another, and each warp of a block from one barrier to the next.
void run(const Kernel& kernel, const Launch& launch, GlobalMemory& global);

/// The variables of one space, end to end.
class Layout {
 public:
  Layout(const std::vector<Variable>& variables, std::size_t dynamic_bytes);

  std::size_t bytes() const { return starts_.back(); }
  std::size_t locate(std::uint64_t address, std::size_t bytes) const {
    const std::uint64_t index = (address >> variable_shift) - 1;
    const std::uint64_t offset = address % (1U << variable_shift);
    if (index >= starts_.size() - 1 || starts_[index] + offset + bytes > starts_[index + 1])
      bad_access(Status::illegal_address, "outside every variable", address, bytes);
    return starts_[index] + offset;
  }
  /// Of the dynamic variable, or 0.
  std::uint64_t dynamic_address() const { return dynamic_address_; }

 private:
  std::vector<std::size_t> starts_ = {0};
  std::uint64_t dynamic_address_ = 0;
};

/// The last store to a byte of shared memory.
struct Writer {
  enum Kind : std::uint8_t { plain, atomic, in_flight, copied };
  std::uint32_t time = 0;
  std::uint16_t thread = 0;
  Kind kind = plain;
};

/// One thread's asynchronous copies that it has not waited for.
struct Copies {
  struct Copy {
    std::size_t to;  ///< In the block's shared memory.
    const std::byte* from;
    std::uint32_t bytes;
    std::uint32_t source_bytes;  ///< Zeros follow them.
    std::uint32_t group;
  };
  std::vector<Copy> in_flight = {};
  std::uint32_t committed = 0;  ///< How many groups.
};

/// One warp's `wgmma`s that it has not waited for.
struct Products {
  struct Product {
    const WarpgroupProduct* operands;
    std::vector<Lanes> left;
    std::uint64_t right;
    bool keeps_sums;
    std::uint32_t group;
  };
  std::vector<Product> in_flight = {};
  std::uint32_t committed = 0;  ///< How many groups.
  bool is_fenced = false;
};

/// The memory that the running block can reach.
struct Block {
  int capability;
  GlobalMemory& global;
  Layout shared_layout;
  Layout local_layout;
  Layout param_layout;
  std::vector<std::byte> params;
  std::vector<std::byte> shared = {};
  std::vector<Writer> writers = {};
  std::vector<std::byte> local = {};  ///< Thread after thread.

  // The time moves on whenever threads synchronise.
  std::uint32_t now = 0;
  std::uint32_t started = 0;
  std::uint32_t synchronized = 0;
  std::array<std::uint32_t, 1024> proxy_fences = {};  ///< Each thread's latest.
};

struct Warp {
  Block* block;
  Lanes* registers = nullptr;
  unsigned first_thread = 0;
  Mask threads = 0;  ///< The last warp may have fewer than 32.

  std::array<std::uint32_t, warp_size> positions = {};
  Mask alive = 0;
  Mask at_barrier = 0;
  Mask gathering = 0;
  std::uint32_t synchronized = 0;
  std::array<Copies, warp_size> copies = {};
  Products products = {};
};

template <class Visit>
void for_lanes(Mask mask, Visit visit) {
  if (mask == whole_warp) {
    for (unsigned lane = 0; lane < warp_size; ++lane) visit(lane);
    return;
  }
  for (; mask != 0; mask &= mask - 1) visit(static_cast<unsigned>(std::countr_zero(mask)));
}

}  // namespace simulator
