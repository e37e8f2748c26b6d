// The builder's statements, types and errors. How it shares and orders values is in builder_graph_test.cpp.

#include <cmath>
#include <optional>
#include <type_traits>

#include <doctest/doctest.h>
#include <kiln/builder.h>
#include <kiln/evaluate.h>

#include "tests/support/checks.h"

using namespace kiln;
using test::error_of;
using test::has;

namespace {

using Floats = std::vector<float>;
using Words = std::vector<std::uint32_t>;

/// Builds one kernel of one invocation.
Program one_kernel(Builder& b, const std::function<void(Kernel&)>& body) {
  b.kernel("main", {.workgroup = {1}, .groups = {1}}, body);
  return b.finish();
}

void check_round_trip(const Program& program) {
  CHECK_EQ(parse(program.to_text()).to_text(), program.to_text());
}

}  // namespace

TEST_CASE("saxpy is the program that its text gives") {
  kiln::Builder b("saxpy");
  auto n = b.param("n", kiln::u32);
  auto a = b.param("a", kiln::f32);
  auto x = b.read("x", kiln::f32, {n});
  auto y = b.read_write("y", kiln::f32, {n});
  b.kernel("main", {.workgroup = {64}, .groups = {ceil_div(n, 64)}}, [&](kiln::Kernel& k) {
    auto i = k.let("i", k.global_id.x);
    k.if_(i < n, [&] { y(i) = fma(a, x(i), y(i)); });
  });
  const kiln::Program saxpy = b.finish();

  CHECK_EQ(saxpy.to_text(), parse(R"(program saxpy {
    param n: u32; param a: f32
    buffer x: read f32[n]; buffer y: read_write f32[n]
    kernel main workgroup(64) groups(ceil_div(n, 64)) {
      let i = global_id.x
      if i < n { y[i] = fma(a, x[i], y[i]) }
    } })")
                                .to_text());
  const Tensor xs = Tensor::of<float>({1, 2, 3});
  const Tensor ys = Tensor::of<float>({10, 20, 30});
  CHECK_EQ(evaluate(saxpy, {{"a", 2.0F}, {"x", xs}, {"y", ys}})["y"].to_vector<float>(), Floats{12, 24, 36});
}

TEST_CASE("every declaration and statement is the one that the text gives") {
  Builder b("all");
  const Expr n = b.param("n", u32);
  const Expr eps = b.param("eps", f32, 0.5);
  const Expr half = b.let("half", n / 2);
  b.require(n > 0, "no \"data\"");
  const Array x = b.read("x", f16, {n, 4});
  const Array bits = b.view("bits", u16, {half}, x, {.strides = {2}, .offset = 1});
  const Array counts = b.write("counts", u32, {8}, 0);
  const Array total = b.scratch("total", f32, {});
  b.kernel("main", {.workgroup = {4, 2}, .groups = {1, half, 2}}, [&](Kernel& k) {
    const Var v = k.var("v", i64, -1);
    const Array tile = k.array("tile", f32, {2, 3}, eps);
    k.region("work", [&] {
      const Array stage = k.shared("stage", u32, {8});
      stage(k.local_index) = cast(u32, bits(k.group_id.y));
      k.barrier();
      atomic_max(counts(k.local_id.y), stage(7 - k.local_index));
    });
    k.unroll_for("j", 0, 3, [&](const Expr& j) { tile(1, j) *= cast(f32, x(0, j)); });
    k.for_("i", -4, 9, 2, [&](const Expr& i) {
      k.if_(
          i == 0, [&] { k.continue_(); },
          [&] { k.if_(i > 4 || !(v < 0), [&] { k.break_(); }, [&] { v <<= 1; }); });
    });
    k.while_([&] { return v < 5; }, [&] { v += 3; });
    const Expr sum = k.let("sum", workgroup_sum(bitcast(f32, ~k.num_groups.z), 4));
    k.assert_(k.group_size.x == 4, "wide");
    k.print("seen", {v, sum});
    k.if_(k.global_id.z != 0, [&] { k.return_(); });
    total() = select(isnan(sum), -eps, clamp(sum, 0, 1));
  });
  CHECK_EQ(b.finish().to_text(), parse(R"(program all {
    param n: u32; param eps: f32 = 0.5
    let half = n / 2
    require n > 0, "no \"data\""
    buffer x: read f16[n, 4]
    view bits: u16[half] of x strides(2) offset(1)
    buffer counts: write u32[8] = 0
    buffer total: scratch f32[]
    kernel main workgroup(4, 2) groups(1, half, 2) {
      shared stage: u32[8]
      var v: i64 = -1
      var tile: f32[2, 3] = eps
      region "work" {
        stage[local_index] = u32(bits[group_id.y])
        barrier
        atomic_max(counts[local_id.y], stage[7 - local_index])
      }
      unroll for j in 0..3 { tile[1, j] *= f32(x[0, j]) }
      for i in -4..9 step 2 { if i == 0 { continue } else if i > 4 || !(v < 0) { break } else { v <<= 1 } }
      while v < 5 { v += 3 }
      let sum = workgroup_sum(bitcast<f32>(~num_groups.z), 4)
      assert group_size.x == 4, "wide"
      print "seen", v, sum
      if global_id.z != 0 { return }
      total[] = isnan(sum) ? -eps : clamp(sum, 0, 1)
    } })")
                                     .to_text());
}

TEST_CASE("each function is the operation of its name") {
  Builder b("names");
  const Expr x = b.param("x", f32);
  const Expr i = b.param("i", u32);
  std::string text;
  for (const Expr& each :
       {abs(x),    sqrt(x),  floor(x),  ceil(x),   trunc(x),    round(x), exp(x),       exp2(x),
        expm1(x),  log(x),   log2(x),   log1p(x),  sin(x),      cos(x),   tanh(x),      erf(x),
        pow(x, x), rsqrt(x), min(i, i), max(i, i), popcount(i), clz(i),   mul_hi(i, i), i % i,
        i >> i,    i & i,    i ^ i,     i | i,     i <= i,      i >= i}) {
    text += each.to_string() + ";";
  }
  CHECK_EQ(
      text,
      "abs(x);sqrt(x);floor(x);ceil(x);trunc(x);round(x);exp(x);exp2(x);expm1(x);log(x);log2(x);log1p(x);sin("
      "x);"
      "cos(x);tanh(x);erf(x);pow(x, x);rsqrt(x);min(i, i);max(i, i);popcount(i);clz(i);mul_hi(i, i);i % i;"
      "i >> i;i & i;i ^ i;i | i;i <= i;i >= i;");
}

TEST_CASE("each compound assignment and each atomic does its own arithmetic") {
  Builder b("arithmetic");
  const Array out = b.write("out", u32, {28}, 12);
  const Program program = one_kernel(b, [&](Kernel& k) {
    out(0) += 5, out(1) -= 5, out(2) *= 5, out(3) /= 5, out(4) %= 7;
    out(5) &= 5, out(6) |= 5, out(7) ^= 5, out(8) <<= 2, out(9) >>= 2;
    std::vector<Var> v;
    v.reserve(10);
    for (int i = 0; i < 10; ++i) v.push_back(k.var("v", 12));
    v[0] += 5, v[1] -= 5, v[2] *= 5, v[3] /= 5, v[4] %= 7, v[5] &= 5, v[6] |= 5, v[7] ^= 5, v[8] <<= 2,
        v[9] >>= 2;
    for (std::size_t i = 0; i < 10; ++i) out(10 + i) = v[i];
    atomic_add(out(20), 5);
    atomic_min(out(21), 5);
    atomic_max(out(22), 5);
    atomic_and(out(23), 5);
    atomic_or(out(24), 5);
    atomic_xor(out(25), 5);
    atomic_exchange(out(26), 20);
    atomic_compare_exchange(out(27), 12, 6);
  });
  CHECK_EQ(
      evaluate(program, {})["out"].to_vector<std::uint32_t>(),
      Words{17, 7, 60, 2, 5, 4, 13, 9, 48, 3, 17, 7, 60, 2, 5, 4, 13, 9, 48, 3, 17, 5, 12, 4, 13, 9, 20, 6});
  check_round_trip(program);
}

TEST_CASE("the workgroup operations") {
  Builder b("together");
  const Array out = b.write("out", u32, {5, 4});
  b.kernel("main", {.workgroup = {4}, .groups = {1}}, [&](Kernel& k) {
    const Expr i = k.local_index;
    out(0, i) = workgroup_sum(i, 2);
    out(1, i) = workgroup_min(i + 1);
    out(2, i) = workgroup_max(i);
    out(3, i) = workgroup_scan(i);
    out(4, i) = workgroup_shuffle(i * 10, 3 - i);
  });
  CHECK_EQ(evaluate(b.finish(), {})["out"].to_vector<std::uint32_t>(),
           Words{1, 1, 5, 5, 1, 1, 1, 1, 3, 3, 3, 3, 0, 1, 3, 6, 30, 20, 10, 0});
}

TEST_CASE("a literal takes its type from its context") {
  CHECK_EQ(Expr(7).type(), u32);
  CHECK_EQ(Expr(-7).type(), i32);
  CHECK_EQ((-Expr(7)).type(), i32);
  CHECK_EQ((Expr(1) + 0.5).type(), f32);
  CHECK_EQ(sqrt(Expr(2)).type(), f32);
  CHECK_EQ(cast(f64, 0.1).constant(), Scalar(0.1));
  CHECK_EQ(cast(u32, -1).constant(), Scalar(0xffff'ffffU));
  CHECK_EQ(ceil_div(Expr(100), 64).constant(), Scalar(2U));
  CHECK_FALSE((cast(u32, 65536) * 65536).constant());

  Builder b("literals");
  const Array wide = b.write("wide", f64, {3});
  const Array narrow = b.write("narrow", f16, {});
  const Program program = one_kernel(b, [&](Kernel& k) {
    const Expr choice = select(k.local_index == 0, 1, 2) / 10;
    wide(0) = choice;
    wide(1) = cast(f64, choice);
    wide(2) = sqrt(Expr(2));
    narrow() = select(k.local_index == 0, 1.5, 0);
  });
  const TensorMap results = evaluate(program, {});
  CHECK_EQ(results["wide"].to_vector<double>(), std::vector<double>{0.1, 0, std::sqrt(2.0)});
  CHECK_EQ(results["narrow"].get(0).to_double(), 1.5);
  check_round_trip(program);
}

TEST_CASE("a mistake is thrown at once, at the caller's line") {
  Builder b("mistakes");
  const Expr n = b.param("n", u32);
  const Expr a = b.param("a", f32);
  const Array x = b.read("x", f16, {n});
  const Array y = b.write("y", f32, {n});
  const auto rejects = [](ErrorCode code, const std::string& words, const std::function<void()>& action,
                          std::source_location where = std::source_location::current()) {
    const Diagnostic error = error_of(action);
    INFO(where.line(), ": ", error.message);
    CHECK_EQ(error.code, code);
    CHECK(has(error.message, words));
    CHECK_EQ(error.location.file, __FILE__);
    CHECK_EQ(error.location.line, where.line());
  };
  using enum ErrorCode;
  rejects(type_mismatch, "u32 and f32", [&] { n + a; });
  rejects(type_mismatch, "-1 does not fit u32", [&] { n * -1; });
  rejects(type_mismatch, "0.5 does not fit u32", [&] { n * 0.5; });
  rejects(type_mismatch, "does not fit f32", [&] { a * 1e300; });
  rejects(type_mismatch, "`%`", [&] { Expr(1.5) % 2; });
  rejects(type_mismatch, "bitcast", [&] { bitcast(f64, a); });
  rejects(type_mismatch, "dimension", [&] { b.read("z", f32, {a}); });
  rejects(duplicate_name, "`x`", [&] { b.param("x", u32); });
  rejects(invalid_program, "no value", [&] { n + Expr(); });
  rejects(invalid_program, "inside a kernel", [&] { x(0); });
  rejects(invalid_program, "constant", [&] { b.kernel("k", {{n}, {1}}, {}); });
  rejects(invalid_program, "`groups`", [&] { b.kernel("k", {.workgroup = {1}}, {}); });
  CHECK(has(error_of([&] { b.param("two words", u32); }).message, "two words"));
  one_kernel(b, [&](Kernel& k) {
    const Var v = k.var("v", 0);
    const Var w = k.var("w", 0.0);
    rejects(type_mismatch, "f32", [&] { y(0) = n; });
    rejects(type_mismatch, "u32", [&] { v += a; });
    rejects(type_mismatch, "u32", [&] { v = w; });
    rejects(type_mismatch, "f16", [&] { x(0) * x(1); });
    rejects(type_mismatch, "2 indices", [&] { y(0, 0); });
    rejects(type_mismatch, "index", [&] { y(a); });
    rejects(type_mismatch, "bool", [&] { k.if_(n, [] {}); });
    rejects(type_mismatch, "loop", [&] { k.for_("i", 0, a, {}); });
    rejects(invalid_program, "`read`", [&] { x(0) = 1; });
    rejects(invalid_program, "loop", [&] { k.break_(); });
    rejects(invalid_program, "constant", [&] { k.shared("s", f32, {n}); });
    rejects(invalid_program, "inside a kernel", [&] { b.scratch("s", f32, {n}); });
    rejects(invalid_program, "atomic", [&] { select(n > 0, atomic_add(y(0), 1), 0); });
    rejects(invalid_program, "only constants", [&] { workgroup_sum(1); });
  });
  rejects(invalid_program, "finished", [&] { n + 1; });
  rejects(invalid_program, "finished", [&] { b.finish(); });
}

TEST_CASE("what belongs to another builder or to a block that has ended is refused") {
  Builder other("other");
  const Expr foreign = other.param("m", u32);
  Builder b("scopes");
  const Array y = b.write("y", u32, {1});
  Expr from_kernel;
  b.kernel("first", {{1}, {1}}, [&](Kernel& k) {
    from_kernel = k.global_id.x;
    CHECK(has(error_of([&] { y(0) = foreign; }).message, "another builder"));

    Expr rebound = k.let("x", 1);
    std::optional<Array> inner;
    k.if_(rebound > 0, [&] {
      rebound = rebound * 2;
      inner = k.array("inner", u32, {1}, 0);
    });
    const Diagnostic error = error_of([&] { y(0) = rebound; });
    CHECK(has(error.message, "outside its scope"));
    CHECK(has(error.fix, "k.var"));
    CHECK(has(error_of([&] { (*inner)(0); }).message, "`inner` is used outside its scope"));
  });
  CHECK(has(error_of([&] { b.read("z", f32, {from_kernel}); }).message, "outside its scope"));
}

TEST_CASE("a cast is suggested in C++") {
  Builder b("casts");
  const Array y = b.write("y", f32, {1});
  b.kernel("main", {{1}, {1}}, [&](Kernel& k) {
    CHECK(has(error_of([&] { y(0) = k.local_index; }).fix, "`cast(kiln::f32, x)`"));
    const Var sum = k.var("sum", 0);
    CHECK(has(error_of([&] { sum += y(0); }).fix, R"(`k.var("sum", kiln::f32, 0)`)"));
  });
}

TEST_CASE("a kernel that an exception cut short is never finished") {
  Builder b("broken");
  const Array y = b.write("y", u32, {1});
  error_of([&] { b.kernel("main", {{1}, {1}}, [&](Kernel&) { y(0) = 0.5; }); });
  CHECK(has(error_of([&] { b.finish(); }).message, "half built"));
}

TEST_CASE("a fault points at the line that made the access, and names its regions") {
  Builder b("stray");
  const Array y = b.write("y", f32, {1});
  std::uint32_t line = 0;
  b.region("outer", [&] {
    b.kernel("main", {{2}, {1}}, [&](Kernel& k) {
      line = __LINE__ + 1;
      y(k.local_index) = 1;
    });
  });
  const Program program = b.finish();
  const Diagnostic fault = error_of([&] { evaluate(program, {}); });
  CHECK_EQ(fault.code, ErrorCode::out_of_bounds);
  CHECK_EQ(fault.location.file, __FILE__);
  CHECK_EQ(fault.location.line, line);
  CHECK(has(fault.context, "outer"));
}

TEST_CASE("names that repeat get a suffix, but never one that callers bind") {
  Builder b("names");
  b.scratch("out", u32, {1});
  const Array out = b.write("out", u32, {2});
  for (int i = 0; i < 2; ++i) {
    b.kernel("main", {{1}, {1}}, [&](Kernel& k) {
      const Expr first = k.let("late", 1 + i);
      out(i) = first + k.let("late", 10) * 2;
      k.let("shared", first);
    });
  }
  b.param("late", u32, 0);
  const Program program = b.finish();
  CHECK_EQ(evaluate(program, {{"late", 5}})["out"].to_vector<std::uint32_t>(), Words{21, 22});
  check_round_trip(program);
}

TEST_CASE("a size that wraps is refused, even if it is made of constants") {
  Builder b("huge");
  b.write("out", u8, {cast(u32, 65536) * 65536}, 0);
  CHECK_EQ(error_of([&] { evaluate(b.finish(), {}); }).code, ErrorCode::invalid_size);
}
