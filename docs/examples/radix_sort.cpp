// A stable radix sort of 32-bit keys, as one program of twelve kernels.

#include <algorithm>
#include <cstdint>
#include <cstdio>
#include <numeric>
#include <random>
#include <vector>

#include <kiln/kiln.h>

using kiln::Array;
using kiln::Expr;
using kiln::Kernel;
using kiln::u32;

constexpr int bits = 8;
constexpr int digits = 1 << bits;
constexpr int tile = 4096;  // Keys for each invocation.

struct Pairs {
  Array keys;
  Array order;
};

// Sorts `from` into `to` by one digit. Each invocation takes a tile of keys in order, which keeps it stable.
void add_pass(kiln::Builder& b, const Pairs& from, const Pairs& to, int shift) {
  const Expr n = from.keys.shape()[0];
  const Expr tiles = ceil_div(n, tile);
  const Array counts = b.scratch("counts", u32, {tiles, digits}, 0);
  const Array starts = b.scratch("starts", u32, {tiles, digits});

  const auto for_each_key = [&](const char* name, const auto& body) {
    b.kernel(name, {.workgroup = {16}, .groups = {ceil_div(tiles, 16)}}, [&](Kernel& k) {
      const Expr t = k.global_id.x;
      k.for_("i", t * tile, min((t + 1) * tile, n),
             [&](const Expr& i) { body(k, t, i, (from.keys(i) >> shift) % digits); });
    });
  };

  for_each_key("count", [&](Kernel&, const Expr& t, const Expr&, const Expr& d) { counts(t, d) += 1; });

  b.kernel("scan", {.workgroup = {digits}, .groups = {1}}, [&](Kernel& k) {
    const Expr d = k.local_index;
    auto total = k.var("total", 0);
    k.for_("t", 0, tiles, [&](const Expr& t) { total += counts(t, d); });
    auto start = k.var("start", workgroup_scan(total) - total);
    k.for_("t", 0, tiles, [&](const Expr& t) {
      starts(t, d) = start;
      start += counts(t, d);
    });
  });

  for_each_key("move", [&](Kernel&, const Expr& t, const Expr& i, const Expr& d) {
    const Expr place = starts(t, d);
    starts(t, d) += 1;
    to.keys(place) = from.keys(i);
    to.order(place) = shift == 0 ? i : from.order(i);
  });
}

kiln::Program radix_sort() {
  kiln::Builder b("radix_sort");
  const Expr n = b.param("n", u32);
  const Array keys = b.read("keys", u32, {n});
  const Pairs result = {b.write("sorted", u32, {n}), b.write("order", u32, {n})};
  const Pairs spare = {b.scratch("spare_keys", u32, {n}), b.scratch("spare_order", u32, {n})};

  add_pass(b, {keys, keys}, spare, 0);  // The first pass reads no order.
  add_pass(b, spare, result, 8);
  add_pass(b, result, spare, 16);
  add_pass(b, spare, result, 24);
  return b.finish();
}

int main() try {
  std::mt19937 random(1);
  std::vector<std::uint32_t> keys(100'000);
  for (std::uint32_t& key : keys) key = random() & 0xf00ff00f;  // So that many are equal.

  std::vector<std::uint32_t> order(keys.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](std::uint32_t i) { return std::pair(keys[i], i); });

  bool failed = false;
  const auto report = [&](const char* where, const kiln::TensorMap& results) {
    const bool agrees = results["order"].to_vector<std::uint32_t>() == order &&
                        std::ranges::is_sorted(results["sorted"].to_vector<std::uint32_t>());
    std::printf("%s: %s\n", where, agrees ? "sorted" : "WRONG");
    failed = failed || !agrees;
  };
  const kiln::Program program = radix_sort();
  const kiln::Arguments arguments = {{"keys", kiln::Tensor::of(keys)}};
  report("reference", kiln::evaluate(program, arguments));
  for (const char* backend : {"cpu", "vulkan"}) {
    report(backend, kiln::Device::open(backend).compile(program).run(arguments));
  }
  return failed ? 1 : 0;
} catch (const kiln::Error& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
