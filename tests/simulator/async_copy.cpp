// `cp.async`. A copy spoils its destination when it is issued, and reads its source only when it is waited
// for, so that a program which touches either in between goes wrong.

#include <algorithm>

#include "tests/simulator/decoder.h"
#include "tests/simulator/place.h"

namespace simulator {

namespace {

/// Its slots are the destination, the source and the source's size, and `target` is the size of the copy.
void issue(const Instruction& in, Warp& warp, Mask mask) {
  for_lanes(mask, [&](unsigned lane) {
    const std::uint64_t address = warp.registers[in.slots[1]][lane];
    const auto source_bytes = static_cast<std::uint32_t>(warp.registers[in.slots[2]][lane]);
    if (source_bytes > in.target) fail("an asynchronous copy's source is larger than the copy");
    const std::byte* from = nullptr;
    if (source_bytes != 0) {
      if (address % in.target != 0) bad_access(Status::misaligned_address, "misaligned", address, in.target);
      from = warp.block->global.at(address, source_bytes);
    }
    const std::size_t to = Place(in, warp, lane, in.target).reserve_for_copy(in.target);
    Copies& copies = warp.copies[lane];
    copies.in_flight.push_back({to, from, in.target, source_bytes, copies.committed});
  });
}

void commit(const Instruction& /*in*/, Warp& warp, Mask mask) {
  for_lanes(mask, [&](unsigned lane) { ++warp.copies[lane].committed; });
}

/// For all but the newest `target` groups. A copy is then a store by the thread that issued it.
void wait(const Instruction& in, Warp& warp, Mask mask) {
  Block& block = *warp.block;
  for_lanes(mask, [&](unsigned lane) {
    Copies& copies = warp.copies[lane];
    auto copy = copies.in_flight.begin();
    for (; copy != copies.in_flight.end() && copies.committed - copy->group > in.target; ++copy) {
      std::byte* const zeros = std::copy_n(copy->from, copy->source_bytes, &block.shared[copy->to]);
      std::fill_n(zeros, copy->bytes - copy->source_bytes, std::byte{0});
      std::fill_n(&block.writers[copy->to], copy->bytes,
                  Writer{block.now, static_cast<std::uint16_t>(warp.first_thread + lane), Writer::copied});
    }
    copies.in_flight.erase(copies.in_flight.begin(), copy);
  });
}

std::uint32_t immediate(const Operand& operand) {
  return static_cast<std::uint32_t>(integer_literal(operand.words.at(0)));
}

void decode_copy(Decoder& d) {
  const std::optional<unsigned> cache = d.take_one({"ca", "cg"});
  if (!cache || !d.take("shared") || !d.take("global")) refuse("the copy is not known");
  d.take_one({"L2::64B", "L2::128B", "L2::256B"});
  const std::vector<Operand>& operands = d.operands();
  if (operands.size() != 3) d.expect_operands(4);
  const std::uint32_t bytes = immediate(operands[2]);
  if (bytes != 16 && (cache == 1U || (bytes != 4 && bytes != 8))) refuse("the copy cannot have that size");
  Instruction& in =
      d.emit(issue, {d.whole_address(operands[0], Space::shared), d.whole_address(operands[1], Space::global),
                     d.source(operands.back(), b32)});
  in.space = Space::shared;
  in.target = bytes;
}

}  // namespace

bool decode_async_copy(Decoder& d) {
  if (d.opcode() != "cp" || !d.take("async")) return false;
  d.expect_target(80);
  if (d.take("commit_group")) {
    d.expect_operands(0);
    d.emit(commit, {});
  } else if (d.take("wait_group")) {
    d.expect_operands(1);
    d.emit(wait, {}).target = immediate(d.operands()[0]);
  } else if (d.take("wait_all")) {
    d.expect_operands(0);
    d.emit(commit, {});
    d.emit(wait, {});
  } else {
    decode_copy(d);
  }
  return true;
}

}  // namespace simulator
