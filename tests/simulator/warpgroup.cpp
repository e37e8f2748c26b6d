// `wgmma`. Each of a warpgroup's warps takes 16 of its 64 rows. A product reads shared memory and its sums
// only when it is waited for, so that a program which touches either in between goes wrong.

#include <algorithm>
#include <cstring>

#include "tests/simulator/matrix.h"

namespace simulator {

namespace {

/// An operand in shared memory. Its address has too few bits to name a variable, so it must be in the dynamic
/// one.
class Described {
 public:
  Described(const Block& block, std::uint64_t descriptor, bool is_transposed)
      : block_(block),
        start_((descriptor & 0x3fff) << 4),
        leading_((descriptor >> 16 & 0x3fff) << 4),
        stride_((descriptor >> 32 & 0x3fff) << 4),
        swizzle_(256U >> (descriptor >> 62)),
        is_transposed_(is_transposed) {
    if (descriptor >> 62 == 0 || (descriptor & 0x3fff'c000'c000'c000) != 0)
      fail("the descriptor's layout is not known");
  }

  template <std::size_t count>
  void read(Halves<count>& lines, unsigned first) const {
    for (unsigned line = 0; line < count; ++line) {
      for (unsigned k = 0; k < 16; ++k) lines[line][k] = element(first + line, k);
    }
  }

 private:
  /// A NaN, unless its store is ordered before the product by a proxy fence and then a barrier. Triton gives
  /// a `cp.async` no fence.
  std::uint16_t element(std::uint64_t line, std::uint64_t k) const {
    const std::uint64_t row = is_transposed_ ? k : line, byte = 2 * (is_transposed_ ? line : k);
    std::uint64_t address =
        start_ + row / 8 * stride_ + row % 8 * swizzle_ + byte / swizzle_ * leading_ + byte % swizzle_;
    address ^= address >> 3 & (swizzle_ - 16);
    const std::size_t at = block_.shared_layout.locate(block_.shared_layout.dynamic_address() + address, 2);
    const Writer& writer = block_.writers[at];
    if (writer.time < block_.started || writer.kind == Writer::in_flight ||
        writer.time >= block_.synchronized ||
        (writer.kind != Writer::copied && writer.time >= block_.proxy_fences.at(writer.thread)))
      return 0xffff;
    std::uint16_t bits = 0;
    std::memcpy(&bits, &block_.shared[at], sizeof bits);
    return bits;
  }

  const Block& block_;
  std::uint64_t start_, leading_, stride_, swizzle_;
  bool is_transposed_;
};

std::uint64_t agreed(const Lanes& lanes) {
  if (std::ranges::count(lanes, lanes[0]) != warp_size) fail("threads differ in an operand of `wgmma`");
  return lanes[0];
}

void issue(const Instruction& in, Warp& warp, Mask mask) {
  require_whole_warp(mask);
  if (!warp.products.is_fenced) fail("`wgmma` has no `wgmma.fence` before it");
  const WarpgroupProduct& operands = *in.product;
  Products::Product product = {&operands,
                               {},
                               agreed(warp.registers[operands.right]),
                               agreed(warp.registers[operands.keeps_sums]) != 0,
                               warp.products.committed};
  for (const Slot slot : operands.left) product.left.push_back(warp.registers[slot]);
  warp.products.in_flight.push_back(std::move(product));
}

void multiply(const Products::Product& product, Warp& warp) {
  const WarpgroupProduct& operands = *product.operands;
  Halves<16> left = {};
  if (product.left.size() == 1) {
    Described(*warp.block, agreed(product.left[0]), operands.transposes_left)
        .read(left, warp.first_thread / warp_size % 4 * 16);
  } else {
    for (unsigned i = 0; i < 16 * 16; ++i) {
      const unsigned row = i / 16, k = i % 16;
      left[row][k] = static_cast<std::uint16_t>(product.left[k / 8 * 2 + row / 8][row % 8 * 4 + k % 8 / 2] >>
                                                k % 2 * 16);
    }
  }
  std::vector<Halves<8>> rights(operands.sums.size() / 4);
  const Described right(*warp.block, product.right, operands.transposes_right);
  for (unsigned part = 0; part < rights.size(); ++part) right.read(rights[part], 8 * part);

  std::vector<Accumulator<float>> sums(rights.size());
  const auto each_sum = [&](auto visit) {
    for (unsigned i = 0; i < operands.sums.size(); ++i) {
      for (unsigned lane = 0; lane < warp_size; ++lane)
        visit(sums[i / 4][i % 4 / 2 * 8 + lane / 4][lane % 4 * 2 + i % 2],
              warp.registers[operands.sums[i]][lane]);
    }
  };
  if (product.keeps_sums) each_sum([](float& sum, std::uint64_t bits) { sum = from_bits<float>(bits); });
  multiply_halves(sums, left, rights, operands.is_bfloat, 16, warp.block->capability);
  each_sum([](float sum, std::uint64_t& bits) { bits = to_bits(sum); });
}

/// For all but the newest `target` groups.
void wait(const Instruction& in, Warp& warp, Mask mask) {
  require_whole_warp(mask);
  Products& products = warp.products;
  auto product = products.in_flight.begin();
  for (; product != products.in_flight.end() && products.committed - product->group > in.target; ++product)
    multiply(*product, warp);
  products.in_flight.erase(products.in_flight.begin(), product);
  products.is_fenced = !products.in_flight.empty();
}

Instruction& emit_for_warp(Decoder& d, Action action) {
  Instruction& in = d.emit(action, {d.constant(whole_warp)});
  in.flow = Flow::gather;
  return in;
}

void decode_product(Decoder& d) {
  const std::string_view type = d.take_last();
  if ((type != "f16" && type != "bf16") || d.take_last() != type || d.take_last() != "f32")
    refuse("the product's types are not known");
  const std::string_view shape = d.take_last();
  if (!shape.starts_with("m64n") || !shape.ends_with("k16")) refuse("the product's shape is not known");
  const std::uint64_t columns = integer_literal(shape.substr(4, shape.size() - 7));
  if (columns == 0 || columns % 8 != 0 || columns > 256) refuse("the product's shape is not known");

  const std::vector<Operand>& operands = d.operands();
  const bool is_held = operands.size() > 1 && operands[1].kind == Operand::Kind::vector;
  d.expect_operands(is_held ? 7 : 8);
  const auto immediate = [&](std::size_t i) { return integer_literal(operands[i].words.at(0)); };
  if (immediate(4) != 1 || immediate(5) != 1) refuse("the product's scales are not known");
  constexpr Type b64 = {'b', 64};
  WarpgroupProduct product = {{},
                              {},
                              d.source(operands[2], b64),
                              d.source(operands[3], pred),
                              type == "bf16",
                              !is_held && immediate(6) != 0,
                              immediate(operands.size() - 1) != 0};
  for (const std::string_view word : registers_of(operands[0], columns / 2))
    product.sums.push_back(d.result({.words = {word}}, b32));
  for (const std::string_view word : is_held ? registers_of(operands[1], 4) : operands[1].words) {
    if (std::ranges::count(operands[0].words, word) != 0) refuse("a register is both a sum and a factor");
    product.left.push_back(d.source({.words = {word}}, is_held ? b32 : b64));
  }
  emit_for_warp(d, issue).product = std::make_shared<const WarpgroupProduct>(std::move(product));
}

}  // namespace

bool decode_warpgroup(Decoder& d) {
  if (d.opcode() == "fence" && d.take("proxy") && d.take("async")) {
    d.take("shared");
    d.expect_target(90);
    d.emit(
        [](const Instruction&, Warp& warp, Mask mask) {
          const std::uint32_t now = ++warp.block->now;
          for_lanes(mask,
                    [&](unsigned lane) { warp.block->proxy_fences.at(warp.first_thread + lane) = now; });
        },
        {});
    return true;
  }
  if (d.opcode() != "wgmma") return false;
  if (!d.is_for_sm_90a()) refuse("the instruction needs sm_90a");
  take_whole_warp(d);
  if (d.take("fence")) {
    emit_for_warp(d, [](const Instruction&, Warp& warp, Mask) { warp.products.is_fenced = true; });
  } else if (d.take("commit_group")) {
    emit_for_warp(d, [](const Instruction&, Warp& warp, Mask) { ++warp.products.committed; });
  } else if (d.take("wait_group")) {
    d.expect_operands(1);
    emit_for_warp(d, wait).target = static_cast<std::uint32_t>(integer_literal(d.operands()[0].words.at(0)));
  } else if (d.take("mma_async")) {
    decode_product(d);
  } else {
    return false;
  }
  return true;
}

}  // namespace simulator
