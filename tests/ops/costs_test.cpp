// What the benchmark's ops cost besides time: checks, scratch memory and idle threads.

#include <chrono>
#include <ctime>
#include <string>
#include <thread>
#include <vector>

#include <doctest/doctest.h>
#include <kiln/registry.h>

#include "backends/backends.h"
#include "backends/pipelines.h"
#include "ir/launch/sizes.h"
#include "passes/support/helpers.h"
#include "tests/support/checks.h"

namespace kiln {
namespace {

struct Use {
  std::string op;
  std::vector<std::string> types;  // Of the inputs, in order; empty for one that is left out.
  Attributes attributes = {};

  Program build(const Target& target) const {
    static const Registry registry = Registry::builtin();
    OpInputs inputs;
    for (std::size_t i = 0; i < types.size(); ++i) {
      if (!types[i].empty()) inputs.emplace(registry.at(op).inputs.at(i).name, TensorSpec::parse(types[i]));
    }
    return OpProgram(registry.at(op), inputs, attributes, {.target = target}).program();
  }
};

Use convolution(const std::string& input, const std::string& weight, const std::string& result,
                int stride = 1) {
  return {"conv2d_backward",
          {input, weight, "", result},
          {{"padding", weight.ends_with("1]") ? 0 : 1}, {"stride", stride}}};
}

Use attention(const std::string& queries, const std::string& keys) {
  return {"attention", {queries, keys, keys}, {{"causal", true}}};
}

/// Those that multiply and add.
std::vector<Use> products() {
  const std::string vectors = "f32[16,1024,128]", gates = "f32[16,1024]";
  return {{"matmul", {"f32[1024,1024]", "f32[1024,1024]"}},
          convolution("f32[8,64,56,56]", "f32[64,64,3,3]", "f32[8,64,56,56]"),
          attention("f32[1,12,1024,64]", "f32[1,12,1024,64]"),
          {"gated_delta", {vectors, vectors, vectors, gates, gates, "f32[16,128,128]"}},
          {"softmax", {"f32[4096,1024]"}},
          {"layer_norm", {"f32[4096,1024]", "f32[1024]", "f32[1024]"}}};
}

/// The bounds checks that a run without faults makes.
int checks_in(const ir::Block& block) {
  int count = 0;
  for (const ir::Stmt& stmt : block) {
    count += passes::is_bounds_check(stmt) ? 1 : 0;
    for (const ir::Block& nested :
         std::span(stmt.blocks).first(stmt.hint == ir::Hint::likely ? 1 : stmt.blocks.size()))
      count += checks_in(nested);
  }
  return count;
}

int checks_in_hot_code(const Program& program, const CompileOptions& options) {
  int count = 0;
  for (const ir::Kernel& kernel :
       passes::lower(ir::module_of(program), cpu::pipeline(cpu::target_of(options.arch), options)).kernels)
    count += checks_in(kernel.body);
  return count;
}

constexpr const char* unprovable = R"(program p {
  buffer a: read_write u32[8]
  kernel k workgroup(1) groups(1) { a[0] = a[a[1]] }
})";

TEST_CASE("the tuned ops compile to NEON, with every check proven") {
  const CompileOptions arm = {.arch = "neoverse-n1"};
  for (const Use& use : products()) {
    CAPTURE(use.op);
    const Program program = use.build(cpu::target_of(arm.arch));
    const std::string code = cpu::to_asm(program, arm);
    CHECK_NE(code.find("fmla\tv"), std::string::npos);
    CHECK_NE(code.find(".4s"), std::string::npos);
    CHECK_EQ(checks_in_hot_code(program, arm), 0);
  }
  CHECK_GT(checks_in_hot_code(parse(unprovable), arm), 0);
#if defined(__x86_64__)
  CHECK_EQ(test::error_of([&] { Device::open("cpu", {.cpu = arm.arch}); }).code, ErrorCode::unsupported);
#endif
}

TEST_CASE("scratch memory is at most twice the operands and results") {
  std::vector<Use> uses = products();
  uses.insert(uses.end(), {{"matmul", {"f32[64,16384]", "f32[16384,64]"}},
                           {"matmul", {"f16[4096,4096]", "f16[4096,128]"}},
                           {"matmul", {"f32[1,4096]", "f32[4096,4096]"}},
                           {"matmul_backward", {"f32[8,1,100,300]", "f32[6,300,70]", "f32[8,6,100,70]"}},
                           convolution("f32[1,16,64,48]", "f32[48,16,3,3]", "f32[1,48,64,48]"),
                           convolution("f32[8,512,7,7]", "f32[512,512,3,3]", "f32[8,512,7,7]"),
                           convolution("f32[4,64,56,56]", "f32[128,64,3,3]", "f32[4,128,28,28]", 2),
                           convolution("f32[8,256,28,28]", "f32[64,256,1,1]", "f32[8,64,28,28]"),
                           attention("f32[1,1,65536,64]", "f32[1,1,65536,64]"),
                           attention("f32[1,12,1,64]", "f32[1,12,4096,64]")});
  for (const Use& use : uses) {
    for (const Target& target : {Target::cpu(16, 32), Target::cpu(8, 16), Target::cuda()}) {
      INFO(use.op, " of ", use.types[0], " for ", target.name());
      std::uint64_t scratch = 0;
      std::uint64_t others = 0;
      const Program program = use.build(target);
      const ir::Module& module = ir::module_of(program);
      const ir::Sizes sizes = ir::Sizing(module).evaluate({});
      for (const ir::SymbolRef& buffer : module.buffers()) {
        (buffer->access == BufferAccess::scratch ? scratch : others) +=
            sizes.arrays.at(buffer.get()).elements * size_of(buffer->type);
      }
      CHECK_LE(scratch, 2 * others);
    }
  }
}

TEST_CASE("idle threads go to sleep") {
  using namespace std::chrono_literals;
  const Device cpu = Device::open("cpu");
  const Tensor x = cpu.zeros(f32, {512, 512});
  Registry::builtin().run(cpu, "matmul", {{"lhs", x}, {"rhs", x}});
  std::this_thread::sleep_for(100ms);
  const std::clock_t before = std::clock();
  std::this_thread::sleep_for(400ms);
  CHECK_LT(std::clock() - before, CLOCKS_PER_SEC / 20);
}

}  // namespace
}  // namespace kiln
