// Writes the GPU bundle's cases. tools/bundle.sh runs it, and makes the archive.

#include <algorithm>
#include <cctype>
#include <utility>

#include <fmt/core.h>
#include <kiln/emit.h>
#include <kiln/evaluate.h>
#include <kiln/registry.h>

#include "tests/bundle/workloads.h"
#include "tests/support/random_program.h"
#include "tools/bundle/case.h"
#include "tools/bundle/code.h"
#include "tools/cli/command_line.h"

namespace kiln::bundle {

namespace {

namespace fs = std::filesystem;

/// All that Vulkan promises of a device that is not known.
constexpr Numerics any_vulkan = {.fused_fma = false, .keeps_subnormals = false, .exact_division = false};

/// Writes one back end's cases, which run in this order.
class Packer {
 public:
  /// Of the values and the ops it takes one in `stride`.
  Packer(const fs::path& bundle, const Target& target, std::size_t stride)
      : folder_(bundle / target.name()),
        target_(target),
        is_cuda_(target.name() == "cuda"),
        stride_(stride) {}

  std::size_t count() const { return count_; }

  /// Those that the tests have recorded: see tests/support/recording.h.
  void add_values(const fs::path& recorded) {
    const std::vector<fs::path> cases = cases_in(recorded / target_.name());
    if (cases.empty()) cli::usage_error("no test has recorded a case", "run tools/bundle.sh.");
    for (std::size_t i = 0; i < cases.size(); i += stride_) add_with_reference(read_case(cases[i]));
  }

  /// Each fixture is held against the reference here, and the device is then held against that.
  void add_ops(const Registry& registry) {
    const std::vector<std::string> ids = registry.ids();
    for (std::size_t i = 0; i < ids.size(); i += stride_) {
      const OpDef& op = registry.at(ids[i]);
      check(op, target_, [&](const Program& program, const Arguments& arguments) {
        TensorMap results = evaluate(program, arguments);
        add_with_reference({.kind = "op",
                            .name = op.id,
                            .text = program.to_text(),
                            .arguments = arguments,
                            .tolerance = tolerance(op.tolerance, results)});
        return results;
      });
    }
  }

  /// These are too large for the reference, so the CPU runs the same program, which gives the same bits.
  void add_benchmark(const Registry& registry, const Workload& workload) {
    Case each{"bench", workload.op, ""};
    for (const Workload::Input& input : workload.inputs) {
      const TensorSpec spec = TensorSpec::parse(input.type);
      Shape shape;
      for (const TensorSpec::Dim& dim : spec.shape) shape.push_back(std::get<std::int64_t>(dim));
      each.seeded.push_back({input.name, spec.dtype, shape, input.low, input.high});
    }
    each.name += " " + workload.inputs.front().type;
    OpInputs inputs;
    for (const auto& [name, value] : each.all_arguments()) inputs.emplace(name, std::get<Tensor>(value));
    const OpProgram built(registry.at(workload.op), inputs, workload.attributes, {.target = target_});
    each.text = built.program().to_text();

    // The program may take an input in another shape, or not at all.
    const std::vector<SeededInput> given = std::exchange(each.seeded, {});
    const Arguments arguments = built.arguments(inputs);
    for (const Argument& argument : arguments) {
      const auto input = std::ranges::find(given, argument.name, &SeededInput::name);
      const Tensor* tensor = std::get_if<Tensor>(&argument.value);
      if (tensor == nullptr || input == given.end()) {
        each.arguments.push_back(argument);
      } else {
        each.seeded.emplace_back(*input).shape = tensor->shape();
      }
    }
    each.expected = sample(Device::open("cpu").compile(built.program()).run(arguments));
    each.tolerance = tolerance({.rtol = 1e-4, .of_largest = 1e-4}, each.expected);
    add(each);
  }

  void add_random(std::uint64_t seed) {
    const auto keep = [&](const test::Trial& trial) {
      add_with_reference({.kind = "random",
                          .name = std::to_string(seed),
                          .text = trial.program.to_text(),
                          .arguments = trial.arguments,
                          .options = trial.options});
      return evaluate(trial.program, trial.arguments);
    };
    const std::string trouble = test::find_mismatch(seed, keep, is_cuda_ ? Numerics{} : any_vulkan);
    if (!trouble.empty()) throw Error(ErrorCode::internal, trouble, "correct the packer or the generator.");
  }

 private:
  /// CUDA must give the same bits. On Vulkan a 16-bit result may also be rounded the other way.
  Tolerance tolerance(Tolerance allowed, const TensorMap& results) const {
    if (is_cuda_) return {};
    double last_place = 0;
    for (const auto& [name, tensor] : results)
      last_place = std::max(last_place, tensor.dtype() == bf16  ? 0x1p-7
                                        : tensor.dtype() == f16 ? 0x1p-10
                                                                : 0);
    allowed.rtol += last_place;
    // A device may flush subnormals.
    if (!allowed.is_exact()) allowed.atol += last_place > 0 ? 0x1p-24 : 0x1p-126;
    return allowed;
  }

  void add_with_reference(Case each) {
    EvaluateOptions quiet;
    quiet.print = [](std::string_view) {};
    try {
      each.expected = evaluate(parse(each.text), each.arguments, quiet);
    } catch (const Error& error) {
      if (error.code() != ErrorCode::out_of_bounds && error.code() != ErrorCode::assertion) throw;
      each.fault = name_of(error.code());
    }
    add(each);
  }

  void add(const Case& each) {
    std::string name = each.name.substr(0, 60);
    std::ranges::replace_if(name, [](unsigned char c) { return std::isalnum(c) == 0; }, '_');
    const fs::path folder = folder_ / fmt::format("{:05}-{}-{}", count_++, each.kind, name);
    write_case(folder, each);
    const Program program = parse(each.text);
    using Variants = std::span<const std::string_view>;
    for (const std::string_view variant : is_cuda_ ? Variants(ptx_variants) : Variants(spirv_variants)) {
      CompileOptions options = each.options;
      try {
        if (is_cuda_) {
          options.arch = variant;
          write_ptx(folder, variant, to_ptx(program, options));
        } else {
          write_spirv(folder, variant, spirv::compile(ir::module_of(program), options, profile_of(variant)));
        }
      } catch (const Error& error) {
        if (error.code() != ErrorCode::unsupported) throw;  // The runner says so, on such a device.
      }
    }
  }

  fs::path folder_;
  Target target_;
  bool is_cuda_;
  std::size_t stride_;
  std::size_t count_ = 0;
};

int pack(const cli::CommandLine& line) {
  if (line.words.size() != 3) cli::usage_error("three words are needed", "run tools/bundle.sh.");
  const bool is_small = line.has("--small");
  const std::uint64_t random = line.integer("--random", 0, 99'999).value_or(is_small ? 4 : 500);
  const Registry registry = Registry::builtin();
  Packer packer(line.words[2], Target::named(line.words[0]), is_small ? 16 : 1);
  packer.add_values(line.words[1]);
  packer.add_ops(registry);
  for (const Workload& workload : workloads()) {
    packer.add_benchmark(registry, workload);
    if (is_small) break;
  }
  for (std::uint64_t seed = 1; seed <= random; ++seed) packer.add_random(seed);
  cli::print_aside(fmt::format("kiln: packed {} cases for {}\n", packer.count(), line.words[0]));
  return 0;
}

}  // namespace

}  // namespace kiln::bundle

int main(int argc, char** argv) {
  const kiln::cli::Usage usage = {"kiln_bundle_pack",
                                  "Usage: kiln_bundle_pack cuda|vulkan RECORDED BUNDLE [options]\n",
                                  {{"--small", "", "Only a few cases of each kind."},
                                   {"--random", "N", "The number of random programs."}},
                                  ""};
  return kiln::cli::run_tool(usage, {argv, argv + argc}, kiln::bundle::pack);
}
