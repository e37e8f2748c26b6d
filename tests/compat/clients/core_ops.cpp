// Tensors, their files, the library's ops, and a user's own.

#include <cstdio>

#include <kiln/compare.h>
#include <kiln/evaluate.h>
#include <kiln/files.h>
#include <kiln/pointwise.h>
#include <kiln/registry.h>

#include "expect.h"

using kiln::Tensor;

namespace {

void tensors() {
  float memory[] = {1, 2, 3, 4, 5, 6};
  const Tensor x = Tensor::borrow(memory, kiln::f32, {2, 3});
  expect(x.dtype() == kiln::f32 && x.rank() == 2 && x.size() == 6 && x.strides() == kiln::Shape{3, 1});
  expect(holds<float>(x.transpose(0, 1), {1, 4, 2, 5, 3, 6}));
  expect(holds<int>(x.reshape({6}).slice(0, 1, 6, 2).cast(kiln::i32), {2, 4, 6}));
  expect(holds<float>(x.slice(1, 0, 1).expand({2, 2}), {1, 1, 4, 4}));
  x.set(0, 9);
  x.data<float>()[1] = 8;
  expect(memory[0] == 9 && x.get(1).to_double() == 8);

  kiln::write_safetensors("core_ops.safetensors", {{"x", x}});
  kiln::write_npy("core_ops.npy", kiln::SafetensorsFile("core_ops.safetensors").read("x"));
  expect(holds<float>(kiln::read_npy("core_ops.npy"), {9, 8, 3, 4, 5, 6}));
  const kiln::TensorMap near = {{"x", Tensor::of<float>({9, 8, 3, 4, 5, 6.25}, {2, 3})}};
  expect(!kiln::compare(kiln::read_safetensors("core_ops.safetensors"), near, {.atol = 0.5}));
  expect(kiln::compare({{"x", x}}, near)->first == 5);
  std::remove("core_ops.safetensors");
  std::remove("core_ops.npy");
}

kiln::OpDef shift() {
  return {
      .id = "my_shift",
      .inputs = {{.name = "input"}},
      .outputs = {"out"},
      .attributes = {{.name = "by", .kind = kiln::Attribute::Kind::integer, .default_value = 1}},
      .fixtures = {{.inputs = {{"input", Tensor::of<float>({1, 2, 3})}},
                    .expected = {{"out", Tensor::of<float>({2, 3, 1})}}}},
      .emit =
          [](kiln::OpCall& call) {
            call.expect_rank("input", 1);
            const kiln::View input = call.input("input");
            const kiln::Sink out = call.output("out", input.type());
            const kiln::Expr n = input.shape()[0];
            call.builder().kernel("main", {.workgroup = {1}, .groups = {n}}, [&](kiln::Kernel& k) {
              out.store({k.group_id.x}, input.load({(k.group_id.x + call.attributes().integer("by")) % n}));
            });
          },
  };
}

void ops() {
  kiln::Registry registry = kiln::Registry::builtin();
  const Tensor x = Tensor::of<float>({1, 2, 3, 4}, {2, 2});
  expect(holds<float>(registry.run("matmul", {{"lhs", x}, {"rhs", x}})["out"], {7, 10, 15, 22}));

  const kiln::OpProgram sum(registry.at("sum"), {{"input", kiln::TensorSpec::parse("f32[rows,2]")}},
                            {{"axes", 1}}, {.target = kiln::Target::vulkan(), .names = {{"out", "sums"}}});
  expect(holds<float>(kiln::evaluate(sum.program(), sum.arguments({{"input", x}}))["sums"], {3, 7}));

  registry.add(kiln::pointwise("my_cube", "x^3", [](const kiln::Expr& a) { return a * a * a; }));
  const kiln::TensorMap gradients = registry.run("my_cube_backward", {{"input", x}, {"grad_out", x}});
  expect(holds<float>(gradients["grad_input"], {3, 24, 81, 192}));

  registry.add(shift());
  kiln::check(registry.at("my_shift"));
  expect(
      holds<float>(registry.run("my_shift", {{"input", x.reshape({4})}}, {{"by", 2}})["out"], {3, 4, 1, 2}));
  expect(thrown_by([&] { registry.run("my_shift", {{"input", x}}); }).code ==
         kiln::ErrorCode::shape_mismatch);
}

}  // namespace

int main() {
  tensors();
  ops();
}
