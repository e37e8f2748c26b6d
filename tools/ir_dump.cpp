// ir-dump: shows what a program compiles to, or exports it.

#include <vector>

#include <unistd.h>

#include <algorithm>

#include <fmt/core.h>
#include <kiln/export.h>

#include <filesystem>
#include <ranges>
#include "backends/backends.h"
#include "backends/dump.h"
#include "backends/pipelines.h"
#include "ir/support/file.h"
#include "tools/cli/command_line.h"
#include "tools/cli/request.h"
#include "tools/cli/running.h"

namespace kiln::cli {

namespace {

constexpr const char* synopsis =
    R"(Usage: ir-dump PROGRAM [NAME=VALUE ...] [--emit FORMAT] [-o FILE] [options]
       ir-dump PROGRAM [NAME=VALUE ...] --export BACKEND -o DIR/ [options]

Shows what a program compiles to, or exports it to run without kiln. One module holds all its kernels.

PROGRAM and NAME=VALUE are as for ir-eval, but a VALUE may be just a type: input=f32[rows,1024].
A dimension that is a name stays a param, as does a param without a value; numbers are compiled in.

Formats:
  ir         the program as .kir text
  gradient   its reverse-mode derivative, as .kir text
  lowered    the program after every pass (for --target; default cpu)
  mlir       what the back end of --target hands to MLIR (default cpu)
  llvm       optimised LLVM IR (for --target cpu or cuda)
  asm        the CPU's assembly
  report     by source line, how each access is made and whether it is still checked (for --target)
  dot        the kernels and buffers, for Graphviz
  spirv      a binary SPIR-V module for Vulkan
  spirv-asm  the same as text
  glsl       the same as GLSL
  hlsl       the same as HLSL
  msl        the same in the Metal Shading Language
  ptx        PTX for CUDA
)";

constexpr const char* footer = R"(Examples:
  ir-dump my_kernel.kir n=1024 --emit report
  ir-dump ln_scale input=f32[n] scale=f32[n] --emit ptx --arch sm_90
  ir-dump conv2d --fixture --emit spirv -o conv2d.spv
  ir-dump softmax input=f32[rows,1024] --export cpu --cpu x86-64-v3 -o kernels/

Exit status: 0 done; 2 bad usage, program or input; 3 the back end cannot compile this program;
4 a bug in kiln.
)";

Usage usage() {
  std::vector<std::string> stages = {"all"};
  for (const std::string_view pass : pass_names()) stages.emplace_back(pass);
  return {
      "ir-dump", synopsis,
      concat(
          {{{"--emit", "FORMAT", "Default: ir.", dumps::formats()},
            {"--wrt", "A,B", "The inputs whose gradients are wanted. Default: all that are floats."},
            {"--export",
             "BACKEND",
             "Write NAME.h, NAME.json and the code into the folder that -o names.",
             {"cpu", "vulkan", "cuda"}},
            {"--name", "NAME", "What an export is called. Default: the program's name."},
            {"--depfile", "FILE", "List the files that an export is made from, as a rule for Make or Ninja."},
            {"-o", "FILE", "Write there, whole or not at all, instead of to standard output."}},
           request_options(),
           compiler_options(),
           {{"--arch", "NAME",
             "The processor: sm_90 for PTX, haswell for the CPU. Default: sm_80, the host."},
            {"--cpu", "NAME", "The same as --arch, for the CPU alone. An export takes several, with commas."},
            {"--unchecked", "", "Compile without bounds checks and asserts."},
            {"--line-info", "",
             "Keep names and source lines in `spirv` and in an export. Text always has them."},
            {"--print-after", "PASS", "Shows the IR after it, on standard error. May be repeated.", stages},
            {"--json", "", "Print an error as a JSON object."}}}),
      footer};
}

/// Runs the passes for their own sake, and shows the program after each that is `wanted`.
void print_passes(const Program& program, const Target& target, const CompileOptions& options,
                  const std::vector<std::string>& wanted) {
  passes::lower(ir::module_of(program), pipeline_for(target, options),
                [&](std::string_view pass, const Program& after) {
                  if (std::ranges::count(wanted, "all") + std::ranges::count(wanted, pass) == 0) return;
                  print_aside(fmt::format("# after {}\n{}", pass, after.to_text()));
                });
}

/// `--arch`, or `--cpu`.
std::string processor_for(const CommandLine& line, std::string_view backend) {
  if (!line.has("--cpu")) return line.value("--arch");
  if (line.has("--arch")) usage_error("`--cpu` and `--arch` both name the processor", "give one of them.");
  if (backend != "cpu") {
    usage_error(fmt::format("the `{}` back end compiles for no CPU", backend),
                "leave `--cpu` out, or use the `cpu` back end.");
  }
  return line.value("--cpu");
}

struct Compilation {
  Program program;
  CompileOptions options;
};

/// What `backend` is to compile. With `is_own_target`, the passes that are shown are for the tiling's target.
Compilation prepare(const CommandLine& line, std::string_view backend, bool is_own_target) {
  const std::string arch = processor_for(line, backend);
  Target target = dumps::tiling_target(line.value("--target", std::string(backend)), arch);
  const Specialization specialization = Request(line).specialization(target);
  const CompileOptions options{specialization.fixed,
                               line.has("--unchecked"),
                               dumps::arch_for(backend, line.value("--target"), arch),
                               line.has("--line-info"),
                               line.has("--exact"),
                               cache_options(line)};
  if (line.has("--print-after")) {
    if (!is_own_target)
      target = backend == "cpu" ? cpu::target_of(arch) : target_in(options.arch, Target::named(backend));
    print_passes(specialization.program, target, options, line.values("--print-after"));
  }
  return {specialization.program, options};
}

void write_file(const std::string& path, std::string_view text) {
  ir::OutputFile file(path);
  file.write(text);
  file.commit();
}

/// As a Makefile writes it.
std::string escaped(const std::filesystem::path& path) {
  std::string text;
  for (const char c : std::filesystem::absolute(path).lexically_normal().string())
    text += std::string(c == '$' ? "$" : c == ' ' || c == '#' ? "\\" : "") + c;
  return text;
}

int export_to_folder(const CommandLine& line) {
  if (line.has("--emit")) usage_error("`--emit` and `--export` are both given", "give one of them.");
  if (line.value("-o", "-") == "-")
    usage_error("an export is three files", "name a folder for them with `-o DIR/`.");
  const std::string backend = line.value("--export");
  const auto [program, options] = prepare(line, backend, false);
  export_program(program, backend, line.value("-o"), {line.value("--name"), options});
  if (!line.has("--depfile")) return 0;
  std::string rule =
      escaped(std::filesystem::path(line.value("-o")) / (line.value("--name", program.name()) + ".h")) + ":";
  for (const ir::Source& source : ir::module_of(program).sources)
    rule += source.text ? " " + escaped(source.name) : "";
  write_file(line.value("--depfile"), rule + "\n");
  return 0;
}

int show(const CommandLine& line) {
  if (line.has("--wrt") && line.value("--emit") != "gradient")
    usage_error("`--wrt` is for a gradient", "add `--emit gradient`, or leave `--wrt` out.");
  if (line.has("--export")) return export_to_folder(line);
  if (line.has("--name")) usage_error("only an export has a name", "add `--export`, or leave `--name` out.");
  if (line.has("--depfile"))
    usage_error("only an export has a depfile", "add `--export`, or leave `--depfile` out.");
  const dumps::Emitter& emitter = dumps::emitter_for(line.value("--emit", "ir"), line.value("--target"));
  const std::string path = line.value("-o", "-");
  if (emitter.format == "spirv" && path == "-" && isatty(STDOUT_FILENO) != 0) {
    usage_error("SPIR-V is binary, and standard output is a terminal",
                "write it to a file with `-o FILE.spv`, or read it with `--emit spirv-asm`.");
  }
  // `ir` has no back end of its own. Any other format may be given another target's tiling.
  const auto [program, options] = prepare(line, emitter.backend, emitter.format == "ir");
  GradientOptions wanted;
  for (const std::string& list : line.values("--wrt")) {
    for (const auto name : std::views::split(list, ',')) {
      if (!name.empty()) wanted.wrt.emplace_back(name.begin(), name.end());
    }
  }
  const std::string text =
      line.has("--wrt") ? dumps::to_gradient(program, wanted, options) : emitter.emit(program, options);
  path == "-" ? print(text) : write_file(path, text);
  return 0;
}

}  // namespace

}  // namespace kiln::cli

int main(int argc, char** argv) {
  return kiln::cli::run_tool(kiln::cli::usage(), {argv, argv + argc}, kiln::cli::show);
}
