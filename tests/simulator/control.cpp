// Branches, barriers, and what the threads of a warp do together.

#include "tests/simulator/decoder.h"

namespace simulator {

namespace {

enum class Shuffle : std::uint8_t { up, down, butterfly, index };

/// Its slots are the member mask, the result, whether that came from another lane, and the operands.
void shuffle(const Instruction& in, Warp& warp, Mask mask) {
  const Lanes values = warp.registers[in.slots[3]];
  for_lanes(mask, [&](unsigned lane) {
    const auto self = static_cast<int>(lane);
    const auto b = static_cast<int>(warp.registers[in.slots[4]][lane] & 31);
    const std::uint64_t c = warp.registers[in.slots[5]][lane];
    const auto segment = static_cast<int>(c >> 8 & 31);
    const int bound = (self & segment) | (static_cast<int>(c & 31) & ~segment);
    const auto mode = static_cast<Shuffle>(in.target);
    const int wanted = mode == Shuffle::up          ? self - b
                       : mode == Shuffle::down      ? self + b
                       : mode == Shuffle::butterfly ? self ^ b
                                                    : (self & segment) | (b & ~segment);
    const bool in_range = mode == Shuffle::up ? wanted >= bound : wanted <= bound;
    const auto source = static_cast<unsigned>(in_range ? wanted : self);
    warp.registers[in.slots[1]][lane] = (mask >> source & 1) != 0 ? values[source] : junk;
    warp.registers[in.slots[2]][lane] = in_range ? 1 : 0;
  });
}

void decode_shuffle(Decoder& d) {
  const std::optional<unsigned> mode = d.take_one({"up", "down", "bfly", "idx"});
  if (!mode || !d.take("sync") || !d.take("b32")) refuse("the shuffle is not known");
  d.expect_operands(5);
  const std::vector<Operand>& operands = d.operands();
  const bool has_flag = operands[0].kind == Operand::Kind::pair;
  const std::vector<std::string_view>& results = operands[0].words;
  Instruction& in =
      d.emit(shuffle, {d.source(operands[4], b32), d.result({.words = {results[0]}}, b32),
                       has_flag ? d.result({.words = {results[1]}}, pred) : 0, d.source(operands[1], b32),
                       d.source(operands[2], b32), d.source(operands[3], b32)});
  in.flow = Flow::gather;
  in.target = *mode;
}

void decode_barrier(Decoder& d) {
  d.expect_operands(1);
  if (!d.take("sync")) refuse("the barrier is not known");
  if (d.opcode() == "bar" && d.take("warp")) {
    const Action synchronize = [](const Instruction&, Warp& warp, Mask) {
      warp.synchronized = ++warp.block->now;
    };
    d.emit(synchronize, {d.source(d.operands()[0], b32)}).flow = Flow::gather;
    return;
  }
  d.take("cta");
  if (d.opcode() == "barrier") d.take("aligned");
  if (d.operands()[0].words.at(0) != "0") refuse("only barrier 0 is known");
  d.emit(nullptr, {}).flow = Flow::barrier;
}

}  // namespace

bool decode_control(Decoder& d) {
  const std::string_view op = d.opcode();
  if (op == "bra") {
    d.take("uni");
    d.expect_operands(1);
    d.emit_jump(Flow::branch, d.operands()[0]);
  } else if (op == "brx" && d.take("idx")) {
    d.take("uni");
    d.expect_operands(2);
    d.emit_jump(Flow::table, d.operands()[1], d.source(d.operands()[0], b32));
  } else if (op == "ret" || op == "exit") {
    d.expect_operands(0);
    d.emit(nullptr, {}).flow = Flow::exit;
  } else if (op == "trap") {
    d.emit([](const Instruction&, Warp&, Mask) { throw Fault(Status::launch_failed, "a thread traps"); }, {});
  } else if (op == "bar" || op == "barrier") {
    decode_barrier(d);
  } else if (op == "shfl") {
    decode_shuffle(d);
  } else {
    return false;
  }
  return true;
}

}  // namespace simulator
