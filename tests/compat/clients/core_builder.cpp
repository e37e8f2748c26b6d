// The builder and the reference evaluator.

#include <kiln/builder.h>
#include <kiln/evaluate.h>
#include <kiln/version.h>

#include "expect.h"

static_assert(KILN_VERSION_AT_LEAST(0, 1, 0));

using kiln::Expr;
using kiln::Tensor;

namespace {

kiln::Program statements() {
  kiln::Builder b("statements");
  auto n = b.param("n", kiln::u32);
  auto gain = b.param("gain", kiln::i32, 2);
  auto pairs = b.let("pairs", n / 2);
  b.require(n % 4 == 0, "n must be a multiple of 4");
  auto x = b.read("x", kiln::i32, {n});
  auto odd = b.view("odd", kiln::i32, {pairs}, x, {.strides = {2}, .offset = 1});
  auto reversed = b.scratch("reversed", kiln::i32, {n});
  auto y = b.read_write("y", kiln::i32, {n});
  auto total = b.write("total", kiln::i32, {}, 100);
  auto counts = b.write("counts", kiln::u32, {pairs, 2});

  b.kernel("reverse", {.workgroup = {4}, .groups = {ceil_div(n, 4)}}, [&](kiln::Kernel& k) {
    auto tile = k.shared("tile", kiln::i32, {4});
    auto value = k.let("value", x(k.global_id.x));
    tile(k.local_index) = value;
    k.barrier();
    reversed(k.global_id.x) = tile(3 - k.local_id.x);
    auto sum = k.let("sum", workgroup_sum(value));
    k.if_(k.local_index == 0, [&] { atomic_add(total(), sum); });
  });
  b.kernel("count", {.workgroup = {8}, .groups = {ceil_div(n, 8)}}, [&](kiln::Kernel& k) {
    auto i = k.global_id.x;
    k.assert_(gain != 0, "the gain must not be 0");
    k.if_(i < n, [&] { y(i) += gain * reversed(i); });
    k.if_(i >= pairs, [&] { k.return_(); });
    auto rest = k.var("rest", cast(kiln::u32, odd(i)));
    auto seen = k.array("seen", kiln::u32, {2}, 0);
    k.for_("j", 0, 100, 3, [&](const Expr& j) {
      k.if_(j == 0, [&] { k.continue_(); });
      k.if_(j > rest, [&] { k.break_(); }, [&] { seen(0) += j; });
    });
    k.region("digits", [&] {
      k.while_([&] { return rest > 0; },
               [&] {
                 rest >>= 1;
                 seen(1) += 1;
               });
    });
    k.unroll_for("j", 0, 2, [&](const Expr& j) { counts.at({i, j}) = seen(j); });
    k.if_(i == 0, [&] { k.print("gain", {gain}); });
  });
  return b.finish();
}

kiln::Program functions() {
  kiln::Builder b("functions");
  auto x = b.param("x", kiln::f32);
  auto n = b.param("n", kiln::u32);
  const std::vector<Expr> values = {
      fma(x, x, 1),
      sqrt(abs(-x)) + rsqrt(x),
      clamp(x, 0, 3) + min(x, 1) + max(x, 5),
      floor(x / 3) + ceil(x / 3) + trunc(-x / 3) + round(x / 8),
      round(exp2(x) + log2(x) + pow(x, 2)),
      exp(x - 4) + expm1(x - 4) + log(x - 3) + log1p(x - 4),
      sin(x - 4) + cos(x - 4) + tanh(x - 4) + erf(x - 4),
      select(!isnan(x) && (x <= 0 || n > 1), x, 0),
      cast(kiln::f32, popcount(n) + clz(n) + mul_hi(n, 0x80000000) + (((n << 2) ^ 1) & ~n)),
      bitcast(kiln::f32, bitcast(kiln::u32, x) | 0x80000000),
  };
  auto out = b.write("out", kiln::f32, {values.size()});
  b.kernel("main", {.workgroup = {1}, .groups = {1}}, [&](kiln::Kernel&) {
    for (std::size_t i = 0; i < values.size(); ++i) out(i) = values[i];
  });
  return b.finish();
}

}  // namespace

int main() {
  const kiln::Program program = statements();
  expect(program.name() == "statements" && program.params()[1].default_value == kiln::Scalar(2));
  expect(program.buffers()[0].name == "x" && program.buffers()[0].access == kiln::BufferAccess::read);

  const Tensor x = Tensor::of<int>({1, 7, 3, 12});
  const Tensor y = Tensor::of<int>({10, 20, 30, 40});
  for (const kiln::Program& either : {program, kiln::parse(program.to_text())}) {
    std::string printed;
    const kiln::TensorMap results =
        kiln::evaluate(either, {{"x", x}, {"y", y}, {"gain", 3}},
                       {.threads = 1, .keep = {"reversed"}, .print = [&](auto line) { printed += line; }});
    expect(holds<int>(results["reversed"], {12, 3, 7, 1}));
    expect(holds<int>(results["y"], {46, 29, 51, 43}));
    expect(holds<int>(results["total"], {123}));
    expect(holds<unsigned>(results["counts"], {3 + 6, 3, 3 + 6 + 9 + 12, 4}));
    expect(printed.find("gain") != std::string::npos);
  }

  const kiln::Diagnostic fault =
      thrown_by([&] { kiln::evaluate(program, {{"x", x}, {"y", y}, {"gain", 0}}); });
  expect(fault.code == kiln::ErrorCode::assertion && kiln::name_of(fault.code) == "assertion");
  expect(fault.location.file.ends_with("core_builder.cpp") && !fault.fix.empty());

  const std::vector<float> wanted = {17, 2.5, 9, 2, 34, 1, 1, 4, 2 + 29 + 3 + 25, -4};
  const auto got = kiln::evaluate(functions(), {{"x", 4.0f}, {"n", 6}})["out"].to_vector<float>();
  for (std::size_t i = 0; i < wanted.size(); ++i)
    expect(got[i] > wanted[i] - 1e-5 && got[i] < wanted[i] + 1e-5);
}
