// Tiles: their results beside plain loops, their faults, their rules, and the code that they become.

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdlib>
#include <random>

#include <fmt/format.h>
#include <kiln/builder.h>
#include <kiln/compare.h>
#include <kiln/emit.h>
#include <kiln/evaluate.h>
#include <kiln/export.h>
#include <kiln/gradient.h>
#include <kiln/memory_report.h>

#include "tests/backends/ptxas.h"
#include "tests/support/checks.h"
#include "tests/support/devices.h"

namespace kiln::test {
namespace {

std::vector<double> numbers(const Tensor& tensor) {
  const Tensor wide = tensor.to_host().cast(f64);
  return {wide.data<double>().begin(), wide.data<double>().end()};
}

/// The program of that name in docs/tiles.md.
Program from_the_manual(const std::string& name) {
  const std::string page = contents_of(source_path("docs/tiles.md"));
  const std::size_t start = page.find("program " + name);
  return parse(page.substr(start, page.find("```", start) - start));
}

/// One workgroup's product, and the sum and maximum of each row of it.
struct Case {
  explicit Case(std::uint64_t seed) {
    std::mt19937_64 random(seed);
    const auto pick = [&]<class T>(std::initializer_list<T> choices) {
      return choices.begin()[random() % choices.size()];
    };
    left = std::array{f16, bf16, i8, u8}.at(seed % 4);
    right = is_float(left) ? left : pick({i8, u8});
    m = pick({16, 32, 48, 64});
    n = pick({16, 32, 48, 80});
    k = is_float(left) ? pick({16, 32, 48}) : pick({32, 64});
    invocations = pick({32, 64, 96, 128});
    holds_left = is_float(left) && pick({false, true});
    flips_left = !holds_left && pick({false, true});
    flips_right = pick({false, true});
    reduces = pick({false, true});
    // These suit warpgroups.
    if (!is_float(left) || seed % 16 < 4) return;
    invocations = pick({128, 256});
    m = invocations / 2 * pick({1, 1, 2});
    n = pick({16, 32, 48, 64, 128});
    k = pick({16, 32, 48, 64, 128});
    while (4 * (m + n) * k > 32 << 10) k = k == 48 ? 32 : k / 2;
  }

  DType sums() const { return is_float(left) ? f32 : i32; }

  std::string text() const {
    const auto side = [&](const char* name, DType type, std::int64_t rows, std::int64_t columns, bool flips) {
      return fmt::format(
          "shared {0}s: {1}[2, {2}, {3}]\nparallel for i in 0..{2}, j in 0..{3} {{ {0}s[stage, i, j] = "
          "{0}[{4}] }}",
          name, name_of(type), flips ? columns : rows, flips ? rows : columns, flips ? "j, i" : "i, j");
    };
    const std::string in_tile =
        fmt::format("tile held: {}[m, k] = 0\nparallel for i in 0..m, j in 0..k {{ held[i, j] = a[i, j] }}",
                    name_of(left));
    const char* reductions = R"(tile total: S[m] = 3
        tile top: S[m] = -100
        tile_sum(total, t)
        tile_max(top, t)
        parallel for i in 0..m { rows[0, i] = total[i]; rows[1, i] = top[i] })";
    return fmt::format(R"(program p {{
      const m = {}; const n = {}; const k = {}; type S = {}
      param stage: u32 = 1
      buffer a: read {}[m, k]
      buffer b: read {}[k, n]
      buffer c: read_write S[m, n]
      buffer rows: write S[2, m] = 0
      kernel main workgroup({}) groups(1) {{
        {}
        {}
        tile t: S[m, n] = 0
        parallel for i in 0..m, j in 0..n {{ t[i, j] = c[i, j] }}
        barrier
        tile_product(t, {}, {})
        parallel for i in 0..m, j in 0..n {{ c[i, j] = t[i, j] }}
        {}
      }}
    }})",
                       m, n, k, name_of(sums()), name_of(left), name_of(right), invocations,
                       holds_left ? in_tile : side("a", left, m, k, flips_left),
                       side("b", right, k, n, flips_right),
                       holds_left   ? "held"
                       : flips_left ? "transpose(as[stage])"
                                    : "as[stage]",
                       flips_right ? "transpose(bs[stage])" : "bs[stage]", reduces ? reductions : "");
  }

  /// As the manual defines it. `bounds` gets how far matrix units may be from each element.
  template <class T>
  Tensor product(const Tensor& a, const Tensor& b, const Tensor& c, std::vector<double>& bounds) const {
    const std::vector<double> x = numbers(a), y = numbers(b), z = numbers(c);
    std::vector<T> result;
    for (std::int64_t at = 0; at < m * n; ++at) {
      auto sum = static_cast<T>(z[at]);
      double magnitude = std::abs(z[at]);
      for (std::int64_t step = 0; step < k; ++step) {
        const double term = x[at / n * k + step] * y[step * n + at % n];
        sum += static_cast<T>(term);  // A product of halves is exact in f32.
        magnitude += std::abs(term);
      }
      result.push_back(sum);
      bounds.push_back(is_float(left) ? static_cast<double>(k + 1) * 0x1p-22 * magnitude : 0);
    }
    return Tensor::of(result, {m, n});
  }

  template <class T>
  Tensor rows_of(const Tensor& c) const {
    const Tensor host = c.to_host();
    std::vector<T> result(2 * m);
    for (std::int64_t i = 0; reduces && i < m; ++i) {
      std::vector<T> row(host.data<T>().begin() + i * n, host.data<T>().begin() + (i + 1) * n);
      result[m + i] = std::max<T>(-100, std::ranges::max(row));
      while (row.size() > 1) {
        const std::size_t half = std::bit_ceil(row.size()) / 2;
        for (std::size_t j = 0; j + half < row.size(); ++j) row[j] += row[j + half];
        row.resize(half);
      }
      result[i] = 3 + row[0];
    }
    return Tensor::of(result, {2, m});
  }

  DType left, right;
  std::int64_t m, n, k, invocations;
  bool holds_left, flips_left, flips_right, reduces;
};

template <class T>
void check_case(const Case& one, std::uint64_t seed) {
  const Program program = parse(one.text());
  CHECK_EQ(parse(program.to_text()).to_text(), program.to_text());
  const Tensor a = random_tensor(one.left, {one.m, one.k}, seed),
               b = random_tensor(one.right, {one.k, one.n}, seed + 1);
  const Tensor c = random_tensor(is_float(one.left) ? f32 : i16, {one.m, one.n}, seed + 2).cast(one.sums());
  const auto arguments = [&] { return Arguments{{"a", a}, {"b", b}, {"c", c.cast(c.dtype())}}; };
  std::vector<double> bounds;
  const Tensor sums = one.product<T>(a, b, c, bounds);
  const TensorMap expected = {{"c", sums}, {"rows", one.rows_of<T>(sums)}};
  CHECK_EQ(difference(evaluate(program, arguments()), expected), "");
  for (const Device& each : devices()) {
    INFO(each.name());
    CHECK_EQ(difference(each.compile(program, {.exact = true}).run(arguments()), expected), "");
    if (!each.target().has(Target::Feature::matrix_units)) continue;
    const TensorMap results = each.compile(program).run(arguments());
    const std::vector<double> got = numbers(results["c"]), wanted = numbers(sums);
    std::size_t outside = 0;
    for (std::size_t i = 0; i < got.size(); ++i) outside += std::abs(got[i] - wanted[i]) <= bounds[i] ? 0 : 1;
    CHECK_EQ(outside, 0);
    CHECK_EQ(difference({{"rows", results["rows"]}}, {{"rows", one.rows_of<T>(results["c"])}}), "");
  }
}

TEST_CASE("random products and reductions give what plain loops do") {
  const std::uint64_t count = std::getenv("KILN_FULL_TESTS") != nullptr ? 60 : 20;
  for (std::uint64_t seed = 0; seed < count; ++seed) {
    const Case one(seed);
    INFO(one.text());
    one.sums() == f32 ? check_case<float>(one, seed) : check_case<std::int32_t>(one, seed);
  }
}

void check_in_every_place(const Program& program, const Arguments& arguments, const std::string& name,
                          const Tensor& expected, const Tolerance& tolerance) {
  const auto check = [&](const TensorMap& results) {
    const auto wrong = compare({{name, results[name].to_host().cast(f64)}}, {{name, expected}}, tolerance);
    CHECK_EQ(wrong.value_or(Difference{}).message, "");
  };
  check(evaluate(program, arguments));
  for (const Device& each : devices()) {
    INFO(each.name());
    check(each.compile(program).run(arguments));
  }
}

TEST_CASE("the manual's product is right at ragged and at aligned sizes, and so is its gradient") {
  const Program program = from_the_manual("product");
  for (const auto [m, n, k] : {std::array<std::int64_t, 3>{70, 33, 45}, {65, 72, 40}}) {
    const Tensor a = random_tensor(f16, {m, k}, 1), b = random_tensor(f16, {k, n}, 2),
                 slopes = random_tensor(f32, {m, n}, 3);
    const std::vector<double> x = numbers(a), y = numbers(b), g = numbers(slopes);
    std::vector<double> c(m * n), grad_a(m * k);
    for (std::int64_t at = 0; at < m * n; ++at) {
      for (std::int64_t step = 0; step < k; ++step) {
        c[at] += x[at / n * k + step] * y[step * n + at % n];
        grad_a[at / n * k + step] += g[at] * y[step * n + at % n];
      }
    }
    check_in_every_place(program, {{"a", a}, {"b", b}}, "c", Tensor::of(c, {m, n}), {.of_largest = 1e-5});
    const TensorMap gradients = evaluate(gradient(program), {{"a", a}, {"b", b}, {"grad_c", slopes}});
    CHECK_FALSE(compare({{"a", gradients["grad_a"].cast(f64)}}, {{"a", Tensor::of(grad_a, {m, k})}},
                        {.of_largest = 2e-3}));
  }
}

TEST_CASE("the manual's attention is softmax(q k^T / 8) v") {
  constexpr std::int64_t n = 75, d = 64;
  const Tensor q = random_tensor(f16, {1, n, d}, 1), k = random_tensor(f16, {1, n, d}, 2),
               v = random_tensor(f16, {1, n, d}, 3);
  const std::vector<double> x = numbers(q), y = numbers(k), z = numbers(v);
  std::vector<double> out(n * d);
  for (std::int64_t i = 0; i < n; ++i) {
    double total = 0;
    for (std::int64_t j = 0; j < n; ++j) {
      double score = 0;
      for (std::int64_t at = 0; at < d; ++at) score += x[i * d + at] * y[j * d + at];
      total += std::exp(score / 8);
      for (std::int64_t at = 0; at < d; ++at) out[i * d + at] += std::exp(score / 8) * z[j * d + at];
    }
    for (std::int64_t at = 0; at < d; ++at) out[i * d + at] /= total;
  }
  check_in_every_place(from_the_manual("flash_attention"), {{"q", q}, {"k", k}, {"v", v}}, "out",
                       Tensor::of(out, {1, n, d}), {.of_largest = 1e-3});
}

TEST_CASE(
    "on CUDA the manual's programs use the matrix units, copy asynchronously and have no bank conflicts" *
    doctest::test_suite("ptxas")) {
  for (const char* name : {"product", "flash_attention"}) {
    INFO(std::string(name));
    const Program program = from_the_manual(name);
    const std::string ptx = to_ptx(program);
    for (const char* instruction :
         {"mma.sync.aligned.m16n8k16", "ldmatrix.sync", "cp.async.cg.shared.global"})
      CHECK(has(ptx, instruction));
    CHECK(has(assemble(ptx, "sm_80", true), " 0 bytes spill stores"));
    CHECK_FALSE(has(to_ptx(program, {.exact = true}), "mma."));
    CHECK_FALSE(has(to_ptx(program, {.exact = true}), "approx"));
    CHECK_EQ(assemble(to_ptx(program, {.arch = "sm_75"}), "sm_75"), "");
  }
  const Tensor square = random_tensor(f16, {64, 64}, 1);
  const MemoryReport report = memory_report(from_the_manual("product"), {{"a", square}, {"b", square}},
                                            {.joined_for = Target::cuda()});
  CHECK_EQ(std::ranges::count_if(report.accesses,
                                 [](const MemoryAccess& each) { return each.bank_conflict_ways == 1.0; }),
           4);
}

TEST_CASE("for an H100 they use warpgroups, whose steps ptxas leaves to run together" *
          doctest::test_suite("ptxas")) {
  const std::string h100 = Target::named("h100").to_string();
  for (const char* name : {"product", "flash_attention"}) {
    INFO(std::string(name));
    const Program program = from_the_manual(name);
    const std::string ptx = to_ptx(program, {.arch = h100});
    for (const char* text : {".target sm_90a", "wgmma.mma_async", "cp.async.cg.shared.global"})
      CHECK(has(ptx, text));
    const std::string report = assemble(ptx, "sm_90a", true);
    CHECK(has(report, " 0 bytes spill stores"));
    CHECK_FALSE(has(report, "serialized"));
    for (const std::string& arch : {std::string("sm_90"), h100 + ",-warpgroups", h100 + ",sm=100"})
      CHECK_FALSE(has(to_ptx(program, {.arch = arch}), "sm_90a"));
  }
  const Folder folder;
  export_program(from_the_manual("product"), "cuda", folder.path("out"), {.compile = {.arch = h100}});
  CHECK(has(contents_of(folder.path("out/product.json")), "sm_90a"));
}

TEST_CASE("the builder says the same as the text") {
  Builder b("p");
  const Array x = b.read("x", f16, {16, 32}), y = b.write("y", f32, {16});
  b.kernel("main", {{64}, {1}}, [&](Kernel& k) {
    const Array stages = k.shared("stages", f16, {2, 16, 32});
    const Expr stage = k.let("stage", k.group_id.x + 1);
    k.parallel_for(16, 32, [&](const Expr& i, const Expr& j) { stages(stage, i, j) = x(i, j); });
    k.barrier();
    const Array sums = k.tile("sums", f32, {16, 16}, 0), least = k.tile("least", f32, {16}, 9);
    k.tile_product(sums, {stages, {stage}}, transpose({stages, {stage}}));
    k.tile_min(least, sums);
    k.parallel_for(16, [&](const Expr& i) { y(i) = least(i); });
  });
  const Program built = b.finish();
  CHECK(has(built.to_text(), "tile_product(sums, stages[stage], transpose(stages[stage]))"));
  CHECK(has(built.to_text(), "parallel for i in 0..16, j in 0..32 {"));
  const Tensor halves = Tensor::of(std::vector(512, 0.5F), {16, 32}).cast(f16);
  CHECK_EQ(difference(check_everywhere(built, {{"x", halves}}), {{"y", Tensor::of(std::vector(16, 8.0F))}}),
           "");
}

/// The diagnostic of a kernel in which `a` has been filled, and a barrier has passed.
Diagnostic fault_of(const std::string& body, int invocations = 64) {
  return error_of([&] {
    evaluate(parse(fmt::format(R"(program p {{
      buffer y: write f32[4096] = 0
      kernel k workgroup({}) groups(1) {{
        shared a: f16[2, 16, 16]
        shared s: f32[64]
        parallel for i in 0..16, j in 0..16 {{ a[0, i, j] = 1 }}
        barrier
        tile t: f32[16, 16] = 0
        tile r: f32[16] = 0
        {}
      }}
    }})",
                               invocations, body)),
             {});
  });
}

TEST_CASE("the reference finds each fault that some layout would have") {
  const std::vector<std::pair<std::string, ErrorCode>> cases = {
      {"tile_product(t, a[0], a[1])", ErrorCode::uninitialized_read},
      {"tile_product(t, a[0], a[2])", ErrorCode::out_of_bounds},
      {"tile_product(t, a[0], a[0]); if local_index == 0 { a[0, 0, 0] = 2 }", ErrorCode::data_race},
      {"if local_index == 0 { a[0, 0, 0] = 2 }\ntile_product(t, a[0], a[0])", ErrorCode::data_race},
      // In these the same invocation happens to make both accesses.
      {"s[local_index] = 1; parallel for i in 0..64 { y[i] = s[i] }", ErrorCode::data_race},
      {"parallel for i in 0..64 { s[i] = 1 }\ny[local_index] = s[local_index]", ErrorCode::data_race},
      {"parallel for i in 0..64 { y[i] = 1 }\nparallel for i in 0..64 { y[i] += 1 }", ErrorCode::data_race},
      {"parallel for i in 0..2048 { y[i % 1024] = 1 }", ErrorCode::data_race},
      {"if local_index < 32 { tile_product(t, a[0], a[0]) }", ErrorCode::barrier_divergence},
      {"if local_index == 3 { return }\nparallel for i in 0..16 { y[i] = r[i] }",
       ErrorCode::barrier_divergence},
      {"tile_product(t, a[local_index / 63], a[0])", ErrorCode::barrier_divergence},
      {"let own = local_index; parallel for i in 0..16 { y[i] = f32(own) }", ErrorCode::barrier_divergence},
      {"tile u: u32[16] = local_index", ErrorCode::barrier_divergence}};
  for (const auto& [body, code] : cases) {
    const std::string text = body;
    INFO(text);
    CHECK_EQ(fault_of(body).code, code);
  }
  CHECK(has(fault_of(cases[4].first).message, "some invocation reads s[0], which invocation 0 writes"));
  CHECK(has(fault_of(cases[8].first).message, "reach this `tile_product`"));
  CHECK(has(fault_of(cases[11].first).message, "`own` differs between invocations"));
}

TEST_CASE("a program that could see the layout, or whose shapes do not fit, is refused") {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"y[0] = t[0, 0]", "only the counters"},
      {"parallel for i in 0..16, j in 0..16 { t[i, j] = t[j, i] }", "only the counters"},
      {"parallel for i in 0..16, j in 0..32 { t[i, j] = 0 }", "only the counters"},
      {"parallel for i in 0..16, j in 0..16 { r[i] += t[i, j] }", "every column"},
      {"parallel for i in 0..16 { r[i] = 1; y[i] = 1 }", "also writes to memory"},
      {"parallel for i in 0..16 { y[local_index] = 1 }", "no meaning"},
      {"var v = 0.0; parallel for i in 0..16 { v += r[i] }", "belongs to one invocation"},
      {"parallel for i in 0..16 { barrier }", "may not stand"},
      {"parallel for i in 0..16 { y[i] = workgroup_sum(r[i]) }", "may not stand"},
      {"parallel for i in 0..16 { break }", "left early"},
      {"parallel for i in 1..16 { }", "`0..`"},
      {"parallel for i in 0..2048, j in 0..2048 { }", "from 1 to"},
      {"tile u: f32[16, 8] = 0", "multiple of 16"},
      {"tile u: f32[1024, 1024] = 0", "1 MiB of tiles"},
      {"tile_product(t, a, a[0])", "leaves no matrix"},
      {"tile_product(t, a[0], t)", "cannot be a side"},
      {"tile_product(r, a[0], a[0])", "must be a tile of 2"},
      {"tile u: i32[16, 16] = 0; tile_product(u, a[0], a[0])", "cannot add f16 times f16 to i32"},
      {"tile u: f32[32, 16] = 0; tile_product(u, a[0], a[0])", "does not give"},
      {"tile u: f32[32] = 0; tile_sum(u, t)", "has 16 rows"},
      {"let x = tile_sum(r, t)", "gives no value"}};
  for (const auto& [body, words] : cases) {
    const std::string message = fault_of(body).message, text = body;
    CHECK_MESSAGE(has(message, words), text, ": ", message);
  }
  CHECK(has(fault_of("", 48).fix, "multiple of 32"));
}

TEST_CASE("a compiled product reports a stage that is out of bounds") {
  const Case one(0);
  for (const Device& each : devices()) {
    const Arguments arguments = {{"a", Tensor(f16, {one.m, one.k})},
                                 {"b", Tensor(f16, {one.k, one.n})},
                                 {"c", Tensor(f32, {one.m, one.n})},
                                 {"stage", 2}};
    CHECK_EQ(error_of([&] { each.compile(parse(one.text())).run(arguments); }).code,
             ErrorCode::out_of_bounds);
  }
}

}  // namespace
}  // namespace kiln::test
