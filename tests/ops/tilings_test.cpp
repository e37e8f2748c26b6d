// Every candidate of every tuned op, and every op within the least limits that Vulkan allows.

#include <set>

#include <doctest/doctest.h>
#include <kiln/kiln.h>

#include "backends/pipelines.h"
#include "backends/spirv/vulkan/capabilities.h"
#include "ops/core/tuning.h"
#include "tests/support/checks.h"
#include "tests/support/devices.h"

namespace kiln::test {
namespace {

using detail::TuningTable;

const Registry& library() {
  static const Registry registry = Registry::builtin();
  return registry;
}

struct Use {
  std::string op;
  std::vector<std::string> types;  // Of the inputs, in order; empty for one that is left out.
  Attributes attributes = {};
  std::vector<std::string> constant = {};

  /// A name is 21.
  OpInputs inputs(bool with_data) const {
    OpInputs all;
    for (std::size_t i = 0; i < types.size(); ++i) {
      if (types[i].empty()) continue;
      const TensorSpec spec = TensorSpec::parse(types[i]);
      Shape shape;
      for (const TensorSpec::Dim& dim : spec.shape) shape.push_back(dim.index() == 0 ? std::get<0>(dim) : 21);
      OpInputs::mapped_type& input = all.emplace(library().at(op).inputs.at(i).name, spec).first->second;
      if (with_data) input = random_tensor(spec.dtype, shape, i);
    }
    return all;
  }
  OpProgram build(const Target& target, const TuningTable& table = {}) const {
    return {library().at(op),
            inputs(false),
            attributes,
            {.target = target, .tuning = table.share(), .constant = constant}};
  }
  TensorMap on_reference(const OpProgram& built) const {
    return evaluate(built.program(), built.arguments(inputs(true)));
  }
};

std::string disagreement(const TensorMap& actual, const TensorMap& expected) {
  const auto difference = compare(actual, expected, {.of_largest = 2e-5});
  return difference ? difference->message : "";
}

std::vector<Use> tuned_uses() {
  const std::string heads = "f32[2,9,40]", gates = "f32[2,9]";
  return {{"matmul", {"f32[70,600]", "f32[600,150]"}},
          {"matmul", {"f64[2,19,40]", "f64[40,33]"}},
          {"linear", {"f32[rows,300]", "f32[37,300]"}},
          {"conv2d", {"f32[1,13,9,10]", "f32[35,13,3,3]"}, {{"padding", 1}}},
          {"conv2d", {"f32[1,3,9,10]", "f32[35,3,3,2]"}, {{"stride", 2}}, {"weight"}},
          {"conv2d_backward", {"f32[2,3,6,5]", "f32[18,3,3,3]", "", "f32[2,18,4,3]"}},
          {"attention", {"f32[1,2,70,72]", "f32[1,1,70,72]", "f32[1,1,70,72]"}, {{"causal", true}}},
          {"attention", {"f32[1,2,1,16]", "f32[1,2,1100,16]", "f32[1,2,1100,16]"}},
          {"attention_backward",
           {"f32[1,1,37,20]", "f32[1,1,50,20]", "f32[1,1,50,20]", "", "", "f32[1,1,37,20]"}},
          {"softmax", {"f32[5,3000]"}},
          {"layer_norm", {"f32[40,n]", "f32[n]", "f32[n]"}},
          {"sum", {"f32[300,70]"}, {{"axes", 0}}},
          {"add", {"f32[100,90]", "f32[90]"}},
          {"quantized_linear", {"f32[2,64]", "u8[11,36]"}, {{"format", "q4_0"}}},
          {"quantized_linear", {"f32[rows,64]", "u8[43,36]"}, {{"format", "q4_0"}}},
          {"quantized_linear", {"f32[rows,64]", "u8[43,36]"}, {{"quantize_input", true}}},
          {"quantized_linear", {"f32[2,96]", "u8[43,54]"}, {{"quantize_input", true}}},
          {"gated_delta", {heads, heads, heads, gates, gates, "f32[2,40,40]"}}};
}

/// Runs each candidate of each choice that `table` leaves open, and then those of the choices that it brings.
void check_candidates(const Use& use, const Target& target, const TuningTable& table,
                      const TensorMap& expected, std::set<std::string>& seen) {
  std::map<std::string, std::vector<std::string>> choices;
  TuningTable watched = table;
  watched.observer = [&](const std::string& problem, const std::vector<std::string>& configs, bool is_tuned) {
    CHECK_EQ(is_tuned, table.entries.contains({target.to_string(), problem}));
    if (seen.insert(problem).second) choices.emplace(problem, configs);
  };
  CHECK_EQ(disagreement(use.on_reference(use.build(target, watched)), expected), "");
  for (const auto& [problem, configs] : choices) {
    for (const std::string& config : std::span(configs).subspan(1)) {
      INFO(problem, ": ", config);
      TuningTable changed = table;
      changed.entries[{target.to_string(), problem}] = {config};
      check_candidates(use, target, changed, expected, seen);
    }
  }
}

TEST_CASE("every candidate passes the reference") {
  if (is_left_out("cpu")) return;
  for (const Use& use : tuned_uses()) {
    // The ops' own tests hold this tiling against plain loops and PyTorch.
    const TensorMap expected = use.on_reference(use.build(Target::cpu(8, 16)));
    for (const char* name :
         {"cpu,lanes=8,registers=16,l2=65536,cores=64", "cpu,lanes=16,registers=32,l2=2097152,cores=2",
          "h100", "vulkan,subgroup=64,cores=4"}) {
      INFO(use.op, " of ", use.types[0], " for ", std::string(name));
      std::set<std::string> seen;
      check_candidates(use, Target::named(name), {}, expected, seen);
      CHECK_FALSE(seen.empty());
    }
  }
}

TEST_CASE("a tuning reaches a graph's ops, on its own target alone, and what is not offered is passed over") {
  const Target target = Target::cuda();
  const auto text = [](const Target& on, const std::string& config) {
    TuningTable table;
    if (!config.empty())
      table.entries[{Target::cuda().to_string(), "matmul f32 batch=1 m=4096 n=512 k=64 layout=nt"}] = {
          config};
    Graph graph("g");
    graph.output("y", relu(linear(graph.input("x", f32, {"rows", 64}), graph.input("w", f32, {512, 64}))));
    return graph.program({.target = on, .tuning = table.share()}).to_text();
  };
  CHECK(has(text(target, "fill=256, per_thread=2x2, tile=16x16x16"), "workgroup(8, 8"));
  CHECK_FALSE(has(text(target, ""), "workgroup(8, 8"));
  CHECK(text(target, "tile=17x16x16,per_thread=2x2,fill=256") == text(target, ""));
  CHECK(text(Target::named("t4"), "tile=16x16x16,per_thread=2x2,fill=256") == text(Target::named("t4"), ""));
}

std::vector<Use> large_uses() {
  return {{"attention", {"f32[1,2,70,128]", "f32[1,2,70,128]", "f32[1,2,70,128]"}},
          {"attention", {"f64[1,1,40,64]", "f64[1,1,40,64]", "f64[1,1,40,64]"}},
          {"rope", {"f32[2,40,64]", "f32[40,32]", "f32[40,32]"}},
          {"softmax", {"f32[3,8192]"}},
          {"layer_norm", {"f32[2,50000]", "f32[50000]", "f32[50000]"}},
          {"transpose", {"f64[70,90]"}, {{"axes", {1, 0}}}},
          {"matmul", {"f64[140,40]", "f64[40,140]"}}};
}

TEST_CASE("every op runs on a driver with the least limits") {
  if (is_left_out("vulkan")) return;
  const Device least = detail::make_device(vulkan::open_driver([](vulkan::Capabilities& capabilities) {
    capabilities.max_invocations = 128;
    capabilities.max_workgroup = {128, 128, 64};
    capabilities.max_shared_bytes = 16'384;
  }));
  CHECK_EQ(least.target().max_invocations(), 128);
  const Runner run = [&](const Program& program, const Arguments& arguments) {
    return least.compile(program).run(arguments);
  };
  for (const std::string& id : library().ids()) {
    INFO(id);
    OpDef op = library().at(id);
    op.fixtures.resize(1);
    CHECK_NOTHROW(check(op, Target::vulkan(), run));
  }
  for (const Use& use : large_uses()) {
    INFO(use.op, " of ", use.types[0]);
    const OpProgram built = use.build(Target::vulkan());
    CHECK_EQ(disagreement(run(built.program(), built.arguments(use.inputs(true))),
                          use.on_reference(use.build(Target::cpu(8, 16)))),
             "");
  }
}

TEST_CASE("nor does any op pass those limits with large sizes, or names, in place of its fixture's") {
  if (is_left_out("cpu")) return;
  int built = 0;
  for (const std::string& id : library().ids()) {
    const Fixture& fixture = library().at(id).fixtures[0];
    for (const int scale : {0, 32, 1000}) {
      INFO(id, ", times ", scale);
      OpInputs inputs;
      for (const auto& [name, tensor] : fixture.inputs) {
        TensorSpec spec = TensorSpec::of(tensor);
        for (TensorSpec::Dim& dim : spec.shape) {
          const std::int64_t size = std::get<0>(dim);
          if (size > 1) dim = scale == 0 ? TensorSpec::Dim("n" + std::to_string(size)) : size * scale;
        }
        inputs.emplace(name, spec);
      }
      std::optional<OpProgram> program;
      try {
        program.emplace(library().at(id), inputs, fixture.attributes,
                        BuildOptions{.target = Target::vulkan()});
      } catch (const Error&) {
        continue;  // These sizes do not fit together.
      }
      ++built;
      for (const ir::KernelPlan& kernel : passes::plan(ir::module_of(program->program()),
                                                       pipeline_for(Target::vulkan(), {.unchecked = true}))
                                              .kernels) {
        CHECK_LE(kernel.workgroup[0] * kernel.workgroup[1] * kernel.workgroup[2], 128);
        CHECK_LE(kernel.shared_bytes, 16'384);
      }
    }
  }
  CHECK_GT(built, 2 * library().ids().size());
}

}  // namespace
}  // namespace kiln::test
