// Functions, gradients, programs as ops, and the ways to inspect a program.

#include <kiln/kiln.h>

#include "expect.h"

int main() {
  using kiln::Tensor;
  const kiln::Program program = kiln::read_kir(KILN_SOURCE_DIR "/tests/compat/kir/functions.kir");
  const Tensor x = Tensor::of<float>({1.5, 4}), ones = Tensor::of<float>({1, 1});
  const Tensor y = Tensor::of<float>({4.25, 29});
  expect(!kiln::compare(kiln::evaluate(program, {{"x", x}}), {{"y", y}}, {}));
  const kiln::Program backward = kiln::gradient(program, {.wrt = {"x"}});
  const Tensor ten = Tensor::of<double>({10}, {});
  expect(holds<float>(kiln::evaluate(backward, {{"x", x}, {"grad_y", ones}, {"grad_total", ten}})["grad_x"],
                      {17, 26}));

  kiln::Registry registry;
  registry.add(program, {{.inputs = {{"x", x}}, .expected = {{"y", y}}}});
  kiln::check(registry.at("functions"));
  expect(registry.at("functions").backward == "functions_backward");
  expect(thrown_by([] { kiln::parse("import \"a.kir\"", {.allow_imports = false}); }).code ==
         kiln::ErrorCode::invalid_program);

  const kiln::MemoryReport report = kiln::memory_report(program, {{"x", x}}, {.joined_for = {}, .sample = 0});
  expect(report.accesses.size() == 3 && report.accesses[0].sectors_per_request == 1 &&
         !report.accesses[0].bank_conflict_ways);
  expect(kiln::dump(program, "dot").starts_with("digraph"));
  const kiln::Device cpu = kiln::Device::open("cpu");
  const kiln::Profile profile =
      cpu.compile(program, {.line_info = true}).bind({{"x", cpu.upload(x)}}).profile(3);
  expect(profile.steps().back().kernel == "main" && profile.steps().back().count == 1);
  expect(!profile.to_text().empty() && !profile.to_trace().empty());
}
