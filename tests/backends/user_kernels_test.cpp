// Kernels that are unlike the library's, as a user would write them, against plain loops. Those that are not
// built in C++ here are in docs/examples.

#include <algorithm>
#include <cmath>
#include <complex>
#include <limits>
#include <numbers>

#include <doctest/doctest.h>
#include <kiln/builder.h>
#include <kiln/compare.h>
#include <kiln/evaluate.h>
#include <kiln/files.h>

#include "tests/support/checks.h"
#include "tests/support/devices.h"
#include "tests/support/folder.h"

using namespace kiln;
using test::random_tensor;

namespace {

using Floats = std::vector<float>;
using Words = std::vector<std::uint32_t>;

Program from_file(const std::string& name) { return read_kir(test::source_path("tests/programs/") + name); }

struct Case {
  Arguments arguments;
  TensorMap expected;
};

void check_cases(const Program& program, const std::vector<Case>& cases, const Tolerance& tolerance = {}) {
  const auto check = [&](const std::string& where, const auto& run) {
    for (const Case& each : cases) {
      const std::optional<Difference> difference = compare(run(each.arguments), each.expected, tolerance);
      CHECK_MESSAGE(!difference, where, ": ", difference.value_or(Difference{}).message);
    }
  };
  check("reference", [&](const Arguments& arguments) { return evaluate(program, arguments); });
  for (const Device& device : test::devices()) {
    const Executable compiled = device.compile(program);
    check(device.name(), [&](const Arguments& arguments) { return compiled.run(arguments); });
  }
}

Program compact() {
  constexpr int width = 256;
  Builder b("compact");
  auto n = b.param("n", u32);
  auto threshold = b.param("threshold", f32, 0);
  auto tiles = ceil_div(n, width);
  auto x = b.read("x", f32, {n});
  auto kept = b.write("kept", f32, {n}, 0);
  auto count = b.write("count", u32, {});
  auto starts = b.scratch("starts", u32, {tiles});
  const auto keeps = [&](const Expr& i) { return i < n && x(i) > threshold; };

  b.kernel("tally", {.workgroup = {width}, .groups = {tiles}}, [&](Kernel& k) {
    auto sum = workgroup_sum(cast(u32, keeps(k.global_id.x)));
    k.if_(k.local_index == 0, [&] { starts(k.group_id.x) = sum; });
  });
  b.kernel("scan", {.workgroup = {width}, .groups = {1}}, [&](Kernel& k) {
    auto carry = k.var("carry", 0);
    k.for_("base", 0, tiles, width, [&](const Expr& base) {
      auto i = base + k.local_index;
      auto mine = select(i < tiles, starts(i), 0);
      auto upto = workgroup_scan(mine);
      k.if_(i < tiles, [&] { starts(i) = carry + upto - mine; });
      carry += workgroup_shuffle(upto, width - 1);
    });
    k.if_(k.local_index == 0, [&] { count() = carry; });
  });
  b.kernel("move", {.workgroup = {width}, .groups = {tiles}}, [&](Kernel& k) {
    auto keep = keeps(k.global_id.x);
    auto rank = workgroup_scan(cast(u32, keep));
    k.if_(keep, [&] { kept(starts(k.group_id.x) + rank - 1) = x(k.global_id.x); });
  });
  return b.finish();
}

Program paged_attention(int d, int page) {
  Builder b("paged_attention");
  auto sequences = b.param("sequences", u32);
  auto heads = b.param("heads", u32);
  auto key_heads = b.param("key_heads", u32);
  auto pages = b.param("pages", u32);
  auto max_pages = b.param("most_pages", u32);
  auto q = b.read("q", f32, {sequences, heads, d});
  auto keys = b.read("keys", f16, {pages, key_heads, page, d});
  auto values = b.read("values", f16, keys.shape());
  auto table = b.read("table", i32, {sequences, max_pages});
  auto lengths = b.read("lengths", u32, {sequences});
  auto out = b.write("out", f32, q.shape());

  b.kernel("main", {.workgroup = {d}, .groups = {heads, sequences}}, [&](Kernel& k) {
    auto h = k.group_id.x;
    auto s = k.group_id.y;
    auto c = k.local_index;
    auto key_head = h / (heads / key_heads);
    auto query = q(s, h, c) / std::sqrt(d);
    auto top = k.var("top", -std::numeric_limits<float>::infinity());
    auto total = k.var("total", 0.0);
    auto sum = k.var("sum", 0.0);
    k.for_("t", 0, lengths(s), [&](const Expr& t) {
      const Dims at = {table(s, t / page), key_head, t % page, c};
      auto score = workgroup_sum(query * cast(f32, keys.at(at)));
      auto new_top = max(top, score);
      auto fade = exp(top - new_top);
      top = new_top;
      auto weight = exp(score - top);
      total = total * fade + weight;
      sum = sum * fade + weight * cast(f32, values.at(at));
    });
    out(s, h, c) = select(total > 0, sum / total, 0);
  });
  return b.finish();
}

Program moe_scatter() {
  constexpr int width = 64;
  Builder b("moe_scatter");
  auto tokens = b.param("tokens", u32);
  auto choices = b.param("choices", u32);
  auto d = b.param("d", u32);
  auto experts = b.param("experts", u32);
  auto capacity = b.param("capacity", u32);
  auto picks = tokens * choices;
  auto x = b.read("x", f32, {tokens, d});
  auto expert = b.read("expert", u32, {tokens, choices});
  auto gate = b.read("gate", f32, {tokens, choices});
  auto slot = b.write("slot", i32, {tokens, choices}, -1);
  auto queues = b.write("queues", f32, {experts, capacity, d}, 0);
  auto flat_expert = b.view("flat_expert", u32, {picks}, expert);
  auto flat_slot = b.view("flat_slot", i32, {picks}, slot);

  b.kernel("route", {.workgroup = {width}, .groups = {experts}}, [&](Kernel& k) {
    auto used = k.var("used", 0);
    k.for_("base", 0, picks, width, [&](const Expr& base) {
      auto i = base + k.local_index;
      auto mine = i < picks && flat_expert(i) == k.group_id.x;
      auto rank = workgroup_scan(cast(u32, mine));
      k.if_(mine && used + rank <= capacity, [&] { flat_slot(i) = cast(i32, used + rank - 1); });
      used += workgroup_shuffle(rank, width - 1);
    });
  });
  b.kernel("copy", {.workgroup = {width}, .groups = {choices, tokens}}, [&](Kernel& k) {
    auto j = k.group_id.x;
    auto t = k.group_id.y;
    k.if_(slot(t, j) < 0, [&] { k.return_(); });
    k.for_("c", k.local_index, d, width,
           [&](const Expr& c) { queues(expert(t, j), slot(t, j), c) = gate(t, j) * x(t, c); });
  });
  return b.finish();
}

}  // namespace

TEST_CASE("a radix sort, launched once for each digit") {
  const Program pass = from_file("radix_pass.kir");
  const Tensor keys = random_tensor(u32, {2500}, 1);
  Words expected = keys.to_vector<std::uint32_t>();
  std::ranges::sort(expected);

  Tensor sorted = keys;
  for (int shift = 0; shift < 32; shift += 4) {
    sorted = evaluate(pass, {{"keys", sorted}, {"shift", shift}})["sorted"];
  }
  CHECK(sorted.to_vector<std::uint32_t>() == expected);

  for (const Device& device : test::devices()) {
    const Executable compiled = device.compile(pass);
    Tensor from = device.upload(keys);
    Tensor to = device.zeros(u32, keys.shape());
    for (int shift = 0; shift < 32; shift += 4) {
      compiled.bind({{"keys", from}, {"sorted", to}, {"shift", shift}}).start();
      std::swap(from, to);
    }
    CHECK_MESSAGE(from.to_vector<std::uint32_t>() == expected, device.name());
  }
}

TEST_CASE("a stream compaction") {
  std::vector<Case> cases;
  for (const std::int64_t n : {0, 1, 257, 66'000}) {
    const Tensor x = random_tensor(f32, {n}, 2);
    Floats kept = x.to_vector<float>();
    std::erase_if(kept, [](float value) { return value <= 0.5F; });
    const Tensor count = Tensor::of(Words{static_cast<std::uint32_t>(kept.size())}, {});
    kept.resize(x.size());
    cases.push_back({{{"x", x}, {"threshold", 0.5}}, {{"kept", Tensor::of(kept)}, {"count", count}}});
  }
  check_cases(from_file("compact.kir"), cases);
  check_cases(compact(), cases);
}

TEST_CASE("a paged attention") {
  constexpr int d = 64, page = 16, heads = 4, key_heads = 2;
  const Words lengths = {37, 0, 16};
  const std::vector<int> table = {4, 0, 2, -1, -1, -1, 3, -1, -1};
  const Tensor q = random_tensor(f32, {3, heads, d}, 3);
  const Tensor keys = random_tensor(f16, {5, key_heads, page, d}, 4);
  const Tensor values = random_tensor(f16, keys.shape(), 5);

  const Tensor out(f32, q.shape());
  for (std::size_t row = 0; row < q.size() / d; ++row) {
    const std::size_t s = row / heads;
    std::vector<double> sums(d);
    double total = 0;
    for (std::size_t t = 0; t < lengths[s]; ++t) {
      const auto p = static_cast<std::size_t>(table[3 * s + t / page]);
      const std::size_t at = ((p * key_heads + row % heads / 2) * page + t % page) * d;
      double score = 0;
      for (int c = 0; c < d; ++c) score += q.get(row * d + c).to_double() * keys.get(at + c).to_double();
      const double weight = std::exp(score / std::sqrt(d));
      total += weight;
      for (int c = 0; c < d; ++c) sums[c] += weight * values.get(at + c).to_double();
    }
    for (int c = 0; c < d && total > 0; ++c) out.set(row * d + c, sums[c] / total);
  }

  const Case step = {{{"q", q},
                      {"keys", keys},
                      {"values", values},
                      {"table", Tensor::of(table, {3, 3})},
                      {"lengths", Tensor::of(lengths)}},
                     {{"out", out}}};
  check_cases(from_file("paged_attention.kir"), {step}, {.of_largest = 1e-5});
  check_cases(paged_attention(d, page), {step}, {.of_largest = 1e-5});
}

TEST_CASE("a mixture-of-experts scatter") {
  constexpr std::int64_t tokens = 75, choices = 2, d = 70, experts = 5, capacity = 30;
  const Tensor x = random_tensor(f32, {tokens, d}, 6);
  const Tensor gate = random_tensor(f32, {tokens, choices}, 7);
  const Tensor expert = random_tensor(u32, {tokens, choices}, 8);

  const Tensor slot(i32, expert.shape());
  const Tensor queues(f32, {experts, capacity, d});
  std::vector<int> used(experts);
  for (std::size_t i = 0; i < expert.size(); ++i) {
    const std::size_t e = expert.data<std::uint32_t>()[i] %= experts;
    const int place = used[e]++;
    slot.set(i, place < capacity ? place : -1);
    for (int c = 0; c < d && place < capacity; ++c) {
      queues.set((e * capacity + place) * d + c,
                 gate.data<float>()[i] * x.data<float>()[i / choices * d + c]);
    }
  }
  REQUIRE_GT(std::ranges::max(used), capacity);

  const Case batch = {
      {{"x", x}, {"expert", expert}, {"gate", gate}, {"experts", experts}, {"capacity", capacity}},
      {{"slot", slot}, {"queues", queues}}};
  check_cases(from_file("moe_scatter.kir"), {batch});
  check_cases(moe_scatter(), {batch});
}

TEST_CASE("a fast Fourier transform") {
  constexpr std::size_t n = 256;
  const Tensor input = random_tensor(f32, {2, n, 2}, 9);
  const Floats x = input.to_vector<float>();
  const Tensor out(f32, input.shape());
  for (std::size_t to = 0; to < 2 * n; ++to) {
    std::complex<double> sum;
    for (std::size_t i = 0, from = to / n * n; i < n; ++i, ++from) {
      const double angle = -2 * std::numbers::pi * static_cast<double>(i * to % n) / n;
      sum += std::complex<double>(x[2 * from], x[2 * from + 1]) * std::polar(1.0, angle);
    }
    out.set(2 * to, sum.real());
    out.set(2 * to + 1, sum.imag());
  }
  check_cases(from_file("fft.kir"), {{{{"input", input}}, {{"out", out}}}}, {.of_largest = 1e-5});
}
