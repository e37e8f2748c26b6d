// Any text is refused, or is a program that prints and reads back, has a gradient or is refused one, runs on
// the reference, and goes through the passes with its results unchanged.

#include <array>
#include <cmath>

#include <kiln/evaluate.h>

#include <kiln/gradient.h>
#include "backends/pipelines.h"
#include "ir/core/validate.h"
#include "ir/launch/sizes.h"
#include "tests/fuzz/fuzz.h"

namespace {

using namespace kiln;

// Bounds on the work of one input. A program past them is lowered, but not run.
constexpr double max_elements = 4096;
constexpr double max_invocations = 512;
constexpr std::uint64_t max_steps = 100;

/// Small values for the params that have no default, and for the buffers. None if the run would be long.
std::optional<Arguments> arguments_for(const ir::Module& module) {
  Arguments arguments;
  std::unordered_map<const ir::Symbol*, Scalar> params;
  for (const ir::Decl& decl : module.decls) {
    if (decl.kind != ir::DeclKind::param) continue;
    const Scalar value = decl.value ? *ir::as_constant(decl.value) : Scalar(4).cast(decl.symbol->type);
    params.emplace(decl.symbol.get(), value);
    arguments.push_back({decl.symbol->name, value});
  }
  const ir::Sizes sizes = ir::Sizing(module).evaluate(params);
  for (std::size_t k = 0; k < module.kernels.size(); ++k) {
    double invocations = module.kernels[k].invocations();
    for (const std::uint32_t count : sizes.groups[k]) invocations *= count;
    if (invocations > max_invocations) return std::nullopt;
  }
  for (const ir::SymbolRef& buffer : module.buffers()) {
    const ir::Geometry& geometry = sizes.arrays.at(buffer.get());
    if (static_cast<double>(geometry.elements) > max_elements) return std::nullopt;
    if (buffer->access != BufferAccess::read && buffer->access != BufferAccess::read_write) continue;
    const Tensor tensor(buffer->type, geometry.dims);
    for (std::size_t i = 0; i < tensor.size(); ++i) tensor.set(i, static_cast<int>(i * 3 % 4));
    arguments.push_back({buffer->name, tensor});
  }
  return arguments;
}

TensorMap run(const Program& program, const Arguments& arguments, std::uint64_t steps) {
  EvaluateOptions options;
  options.threads = 1;
  options.max_steps = steps;
  options.print = [](std::string_view) {};
  return evaluate(program, arguments, options);
}

void check_same(const TensorMap& got, const TensorMap& expected) {
  for (const auto& [name, tensor] : expected) {
    for (std::size_t i = 0; i < tensor.size(); ++i) {
      const Scalar a = got[name].get(i);
      const Scalar b = tensor.get(i);
      fuzz::require(a == b || (std::isnan(a.to_double()) && std::isnan(b.to_double())),
                    "the passes change a result");
    }
  }
}

void check(const Program& program) {
  const std::string text = program.to_text();
  fuzz::require(parse(text).to_text() == text, "the program changes when it is printed and read back");
  fuzz::accepts([&] { gradient(program); });

  std::optional<Arguments> arguments;
  std::optional<TensorMap> expected;
  fuzz::accepts([&] {
    arguments = arguments_for(ir::module_of(program));
    if (arguments) expected = run(program, *arguments, max_steps);
  });

  const std::array targets = {Target::cpu(), Target::vulkan(), Target::cuda()};
  ir::Module lowered =
      passes::lower(ir::module_of(program), pipeline_for(targets[text.size() % targets.size()]));
  ir::validate(lowered, ir::Origin::pass);
  // The order of atomics is free, and so are the bits of a NaN, which a bitcast shows.
  if (!expected || text.find("atomic_") != std::string::npos || text.find("bitcast") != std::string::npos) {
    return;
  }
  check_same(run(ir::to_program(std::move(lowered)), *arguments, 100 * max_steps), *expected);
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  std::optional<Program> program;
  // Nothing in `check` may throw: an exception that escapes is a finding.
  if (fuzz::accepts([&] { program = parse(fuzz::text_of(data, size)); })) check(*program);
  return 0;
}
