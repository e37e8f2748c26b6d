#pragma once

#include <cstring>
#include <span>

#include "tests/simulator/machine.h"

namespace simulator {

/// The bytes that one thread is to access, which are known to be aligned and in bounds.
class Place {
 public:
  Place(const Instruction& in, Warp& warp, unsigned lane, std::size_t bytes, std::size_t slot = 0)
      : warp_(warp), thread_(warp.first_thread + lane) {
    Block& block = *warp.block;
    std::uint64_t address = warp.registers[in.slots[slot]][lane] + static_cast<std::uint64_t>(in.offset);
    if ((address & (bytes - 1)) != 0) bad_access(Status::misaligned_address, "misaligned", address, bytes);
    Space space = in.space;
    if (const std::uint64_t window = address >> window_shift;
        space == Space::generic && (window == shared_window || window == local_window)) {
      space = window == shared_window ? Space::shared : Space::local;
      address -= window << window_shift;
    }
    if (space == Space::shared) {
      const std::size_t offset = block.shared_layout.locate(address, bytes);
      data_ = &block.shared[offset];
      writers_ = &block.writers[offset];
    } else if (space == Space::local) {
      data_ = &block.local[thread_ * block.local_layout.bytes() + block.local_layout.locate(address, bytes)];
    } else if (space == Space::param) {
      data_ = &block.params[block.param_layout.locate(address, bytes)];
    } else {
      data_ = block.global.at(address, bytes);
    }
  }

  bool is_shared() const { return writers_ != nullptr; }

  /// A byte of shared memory is junk unless a store to it is ordered before this load. That is no fault,
  /// since a compiler may load what it does not use.
  template <class T>
  T load(std::size_t element, bool is_atomic = false) const {
    std::array<std::byte, sizeof(T)> bytes;
    std::memcpy(bytes.data(), data_ + element * sizeof(T), sizeof(T));
    if (is_shared()) {
      const std::size_t first_byte = element * sizeof(T);
      const Writer* writers = writers_ + first_byte;
      for (std::size_t i = 0; i < sizeof(T); ++i) {
        if (!is_ordered(writers[i], thread_, is_atomic)) bytes[i] = static_cast<std::byte>(junk & 0xff);
      }
    }
    return std::bit_cast<T>(bytes);
  }

  /// Eight elements of shared memory, of which the thread `reader(i)` gets element `i`. Their junk is a NaN,
  /// so that multiplying it by zero does not hide it.
  template <class Reader>
  std::array<std::uint16_t, 8> load_row(Reader reader) const {
    std::array<std::uint16_t, 8> row;
    std::memcpy(row.data(), data_, sizeof row);
    for (unsigned i = 0; i < sizeof row; ++i) {
      if (!is_ordered(writers_[i], reader(i / 2), false)) row[i / 2] |= i % 2 == 0 ? 0x00ff : 0xff00;
    }
    return row;
  }

  template <class T>
  void store(std::size_t element, T value, bool is_atomic = false) const {
    if (is_shared()) claim(element * sizeof(T), sizeof(T), is_atomic ? Writer::atomic : Writer::plain);
    std::memcpy(data_ + element * sizeof(T), &value, sizeof(T));
  }

  /// Returns the offset in the block's shared memory.
  std::size_t reserve_for_copy(std::size_t bytes) const {
    claim(0, bytes, Writer::in_flight);
    return static_cast<std::size_t>(data_ - warp_.block->shared.data());
  }

 private:
  void claim(std::size_t first_byte, std::size_t bytes, Writer::Kind kind) const {
    for (Writer& writer : std::span(writers_ + first_byte, bytes)) {
      if (writer.kind == Writer::in_flight && writer.time >= warp_.block->started)
        fail("the destination of an asynchronous copy is overwritten before the copy is waited for");
      writer = {warp_.block->now, static_cast<std::uint16_t>(thread_), kind};
    }
  }

  bool is_ordered(const Writer& writer, unsigned reader, bool is_atomic) const {
    if (writer.time < warp_.block->started || writer.kind == Writer::in_flight) return false;
    return writer.time < warp_.block->synchronized || writer.thread == reader ||
           (writer.kind == Writer::atomic && is_atomic) ||
           (writer.thread / warp_size == reader / warp_size && writer.time < warp_.synchronized);
  }

  Warp& warp_;
  unsigned thread_;
  std::byte* data_ = nullptr;
  Writer* writers_ = nullptr;
};

}  // namespace simulator
