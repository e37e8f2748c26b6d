// A user's program as an op, alone and in graphs, and derived gradients on the devices.

#include <kiln/kiln.h>

#include "tests/ops/places.h"
#include "tests/support/checks.h"
#include "tests/support/random_program.h"
#include "tests/support/random_smooth.h"

using namespace kiln;
using namespace kiln::test;

namespace {

Tensor floats(const std::vector<float>& values) { return Tensor::of<float>(values); }

/// y[i] is `gain` times the sum of x up to i. `total` grows by the sum of all the squares.
const char* const prefix = R"(program prefix {
  param n: u32
  param gain: f32 = 1
  let half = n / 2
  require n > 1, "it needs two elements"
  buffer x: read f32[n]
  buffer total: read_write f32[1]
  buffer y: write f32[n] = 0
  buffer odd: write f32[half]
  view second: f32[half] of x strides(2) offset(1)
  kernel main workgroup(4) groups(ceil_div(n, 4)) {
    let i = global_id.x
    if i >= n { return }
    for j in 0..i + 1 { y[i] += gain * x[j] }
    if i < half { odd[i] = second[i] }
    atomic_add(total[0], x[i] * x[i])
  }
})";

Registry with(const char* text) {
  Registry registry = Registry::builtin();
  registry.add(parse(text));
  return registry;
}

}  // namespace

TEST_CASE("a program is an op, with its fixtures and a backward") {
  Registry registry;
  registry.add(parse(prefix),
               {{{{"x", floats({1, 2, 3})}, {"total", floats({1})}},
                 {{"gain", 2}},
                 {{"y", floats({2, 6, 12})}, {"odd", floats({2})}, {"new_total", floats({15})}}},
                {{{"x", floats({1, 2, 3})},
                  {"total", floats({1})},
                  {"grad_y", floats({1, 1, 1})},
                  {"grad_odd", floats({100})},
                  {"grad_new_total", floats({5})}},
                 {},
                 {{"grad_x", floats({13, 122, 31})}, {"grad_total", floats({5})}}}});
  in_each_place([&](const Place& place) {
    for (const char* id : {"prefix", "prefix_backward"}) check(registry.at(id), place.target, place.runner());
  });
  CHECK_EQ(error_of([&] { registry.run("prefix", {{"x", floats({1})}, {"total", floats({0})}}); }).code,
           ErrorCode::requirement_failed);
  CHECK_EQ(error_of([&] { registry.run("prefix", {{"x", floats({1, 2})}, {"total", floats({0, 0})}}); }).code,
           ErrorCode::shape_mismatch);
  CHECK_EQ(error_of([&] { registry.run("prefix", {{"x", Tensor(f64, {2})}, {"total", floats({0})}}); }).code,
           ErrorCode::type_mismatch);
  CHECK_EQ(error_of([&] { registry.add(parse(prefix)); }).code, ErrorCode::duplicate_name);
}

TEST_CASE("in a graph it takes views and computed values, repeats, and passes gradients") {
  Graph graph("g", with(prefix));
  const Value x = graph.input("x", f32, {"n", 2});
  const Value zero = graph.constant(f32, 0, {1});
  const auto sums = [&](const Value& of) {
    return call_by_name("prefix", {{"x", of}, {"total", zero}}).at("y");
  };
  const Value y = sums(sums(sums(reshape(transpose(x, {1, 0}), {-1})))) * 2;
  graph.output("y", y);
  graph.output("slope", gradients(sum(y), {x})[0]);
  in_each_place([&](const Place& place) {
    // From 1, 2, 3, 4 the three sums are 1 3 6 10, then 1 4 10 20, then 1 5 15 35. Backwards from ones: 20 10
    // 4 1.
    CHECK_EQ(
        difference(run_on(place.backend, graph.program({.target = place.target}),
                          {{"x", Tensor::of<float>({1, 3, 2, 4}, {2, 2})}}),
                   {{"y", floats({2, 10, 30, 70})}, {"slope", Tensor::of<float>({40, 8, 20, 2}, {2, 2})}}),
        "");
  });
}

TEST_CASE("a fault in a graph shows the program's own line") {
  Graph graph("g",
              with("fn at(a: f32[n], i: u32) { return a[i] }\nprogram stray { param n: u32; buffer x: read "
                   "f32[n]; buffer y: write f32[]\nkernel k workgroup(1) groups(1) { y[] = at(x, n) } }"));
  graph.output("y", call("stray", {graph.input("x", f32, {"n"}) + 1}));
  const Diagnostic fault = error_of([&] { evaluate(graph.program(), {{"x", floats({1})}}); });
  CHECK_EQ(fault.location.file, "<text>");
  CHECK_EQ(fault.location.line, 1);
}

TEST_CASE("a view's bytes can be seen as another type, whether it is a buffer or is computed") {
  const Registry registry =
      with(R"(program unpack { buffer x: read u16[4]; buffer y: write u32[2]; buffer z: write u8[2]
    view wide: u32[2] of x; view narrow: u8[2] of x strides(3) offset(2)
    kernel k workgroup(2) groups(1) { y[local_index] = wide[local_index]; z[local_index] = narrow[local_index] } })");
  for (const bool is_computed : {false, true}) {
    Graph graph("g", registry);
    const Value x = graph.input("x", is_computed ? u32 : u16, {4});
    for (const auto& [name, value] : call_by_name("unpack", {{"x", is_computed ? cast(u16, x) : x}}))
      graph.output(name, value);
    const Tensor given = is_computed ? Tensor::of<std::uint32_t>({0x0201, 0x0403, 0x0605, 0x0807})
                                     : Tensor::of<std::uint16_t>({0x0201, 0x0403, 0x0605, 0x0807});
    CHECK_EQ(difference(check_everywhere(graph.program(), {{"x", given}}),
                        {{"y", Tensor::of<std::uint32_t>({0x04030201, 0x08070605})},
                         {"z", Tensor::of<std::uint8_t>({3, 6})}}),
             "");
  }
}

TEST_CASE("each device computes the gradients of random programs as the reference does") {
  for_each_seed(8, [](std::uint64_t seed) {
    if (seed % 4 != 0 && seed > 8) return;
    const SmoothProgram made = random_smooth_program(seed);
    const Program program = parse(made.text), derived = gradient(program);
    TensorMap given = made.inputs;
    for (const auto& [name, result] : evaluate(program, made.inputs))
      given.set("grad_" + name, random_tensor(f64, result.shape(), seed));
    const TensorMap expected = evaluate(derived, given);
    for (const Device& each : devices()) {
      const auto differs = compare(each.compile(derived).run(given), expected, {.rtol = 1e-9, .atol = 1e-9});
      CHECK_MESSAGE(!differs, each.name(), ": ", differs.value_or(Difference()).message);
    }
  });
}
