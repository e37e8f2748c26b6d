#include "tests/export/exported.h"

#include <dlfcn.h>
#include <link.h>

#include <algorithm>
#include <cstring>

#include <fmt/core.h>
#include <kiln/export.h>
#include <kiln/files.h>

#include "ir/runtime/staging.h"
#include "ir/support/file.h"
#include "tests/support/checks.h"
#include "tests/support/devices.h"

namespace kiln::test {

namespace {

bool is_aarch64(const std::string& object) {
  constexpr std::size_t machine_offset = 18;
  constexpr std::uint64_t aarch64 = 183;
  return ir::from_little_endian(object.substr(machine_offset, 2)) == aarch64;
}

/// The file that kiln itself would load by this name, in quotes.
std::string loaded_library(const char* name) {
  void* const library = dlopen(name, RTLD_NOW | RTLD_LOCAL);
  REQUIRE_MESSAGE(library != nullptr, dlerror());
  const link_map* map = nullptr;
  dlinfo(library, RTLD_DI_LINKMAP, static_cast<void*>(&map));
  return fmt::format("'{}'", map->l_name);
}

/// From "FILE:LINE:COLUMN: error[CODE]: ...".
Error as_error(const std::string& report) {
  Diagnostic diagnostic{.message = report, .fix = "see above."};
  while (!has(report, fmt::format("error[{}]", name_of(diagnostic.code)))) {
    REQUIRE_MESSAGE(diagnostic.code != ErrorCode::out_of_bounds, report);
    diagnostic.code = static_cast<ErrorCode>(static_cast<int>(diagnostic.code) - 1);
  }
  const std::size_t colon = report.find(':');
  diagnostic.location = {report.substr(0, colon),
                         static_cast<std::uint32_t>(std::stoul(report.substr(colon + 1)))};
  return Error(diagnostic);
}

}  // namespace

bool is_full_run() { return std::getenv("KILN_FULL_TESTS") != nullptr; }

std::string params_struct(const std::vector<Scalar>& members) {
  std::string bytes;
  std::size_t alignment = 1;
  const auto pad_to = [&](std::size_t unit) { bytes.resize((bytes.size() + unit - 1) / unit * unit); };
  for (const Scalar& member : members) {
    pad_to(size_of(member.type()));
    bytes += ir::to_little_endian(member.bits(), size_of(member.type()));
    alignment = std::max(alignment, size_of(member.type()));
  }
  pad_to(alignment);
  return members.empty() ? std::string(1, '\0') : bytes;
}

Client::Client(const Program& program, const std::string& backend, const CompileOptions& options)
    : program_(program), options_(options) {
  export_program(program, backend, shell_.path(), {"program", options});
  std::string compiler = strict_c;
  std::string libraries;
  if (backend == "cuda") {
    set_up_cuda();
    libraries = loaded_library("libcuda.so.1");
    const char* visible = std::getenv("CUDA_VISIBLE_DEVICES");
    command_ = visible != nullptr ? fmt::format("CUDA_VISIBLE_DEVICES='{}' ./client", visible)
                                  : "env -u CUDA_VISIBLE_DEVICES ./client";
  } else if (backend == "vulkan") {
    libraries = loaded_library("libvulkan.so.1");
    command_ = "VK_LAYER_ENABLES=VK_VALIDATION_FEATURE_ENABLE_SYNCHRONIZATION_VALIDATION_EXT ./client";
  } else {
    libraries = "program.o -pthread";
    if (is_aarch64(contents_of(shell_.path("program.o"))) && shell_.output("uname -m") != "aarch64\n") {
      compiler = "aarch64-linux-gnu-gcc -std=c99 -static";
      command_ = "qemu-aarch64 ./client";
    }
  }
  shell_.output(fmt::format("{} -I. '{}/{}_client.c' {} -lm -o client", compiler, source_path("tests/export"),
                            backend, libraries));
}

TensorMap Client::run(const Arguments& arguments, bool other_way) const {
  const ir::Module& module = ir::module_of(program_);
  const ir::Binding binding = ir::bind_copies(module, arguments);
  std::vector<Scalar> params;
  for (const ParamInfo& param : program_.params()) {
    if (!options_.fixed.contains(param.name))
      params.push_back(binding.sizes.uniforms.at(module.find(param.name)->symbol.get()));
  }
  shell_.write("params.bin", params_struct(params));
  for (std::size_t i = 0; i < binding.tensors.size(); ++i) {
    if (!binding.tensors[i]) continue;
    const std::span<const std::byte> bytes = binding.tensors[i]->bytes();
    shell_.write(fmt::format("{}.bin", i), {reinterpret_cast<const char*>(bytes.data()), bytes.size()});
  }

  const Result result = shell_.run(command_ + (other_way ? " other" : ""));
  if (result.status == 1 && !has(result.out, "Validation")) throw as_error(result.out);
  // The validation layer complains on standard output.
  if (result.status != 0 || !result.out.empty())
    throw Error(ErrorCode::internal, fmt::format("status {}\n{}{}", result.status, result.out, result.err),
                "mend the export.");
  for (std::size_t i = 0; i < binding.tensors.size(); ++i) {
    if (!binding.tensors[i] || module.buffers()[i]->access == BufferAccess::read) continue;
    const std::string contents = contents_of(shell_.path(fmt::format("{}.bin", i)));
    REQUIRE_EQ(contents.size(), binding.tensors[i]->bytes().size());
    std::ranges::copy(std::as_bytes(std::span(contents)), binding.tensors[i]->bytes().begin());
  }
  return ir::results_on_host(module, binding);
}

Program lookup_program() { return read_kir(source_path("tests/export/lookup.kir")); }

Arguments lookup_arguments(std::uint32_t length, std::uint32_t width, float level) {
  constexpr std::uint32_t rows = 11;
  const Tensor table = random_tensor(f32, {rows, width}, 1);
  const Tensor picks = random_tensor(u32, {length}, 2);
  for (float& element : table.data<float>()) element += level;
  for (std::uint32_t& pick : picks.data<std::uint32_t>()) pick %= rows;
  return {{"picks", picks}, {"table", table}, {"gain", 0.7F}};
}

void check_lookup(const std::string& backend, const std::string& processor) {
  const Client client(lookup_program(), backend, {.arch = processor});
  const Executable jit = device(backend).compile(lookup_program());
  for (const auto& [length, width] : {std::pair(0U, 1U), std::pair(7U, 45U), std::pair(36U, 130U)}) {
    const Arguments arguments = lookup_arguments(length, width);
    const TensorMap expected = jit.run(arguments);
    CHECK_EQ(difference(client.run(arguments), expected), "");
    CHECK_EQ(difference(client.run(arguments, true), expected), "");
  }

  const auto report_of = [&](const Arguments& arguments) {
    const Diagnostic reported = error_of([&] { client.run(arguments, true); });
    Diagnostic expected = error_of([&] { jit.run(arguments); });
    expected.location.file = "lookup.kir";
    CHECK_EQ(reported.message, Error(expected).what() + std::string("\n"));
    return reported.message;
  };
  const Arguments stray = lookup_arguments(7, 45);
  std::get<Tensor>(stray[0].value).data<std::uint32_t>()[5] = 11;
  CHECK(matches(report_of(stray),
                "lookup.kir:26:...out-of-bounds...picked[i * width + j] = table[picks[i], j]..."));
  // These two kernels share their code.
  CHECK(has(report_of(lookup_arguments(7, 45, 200)), "too large at first"));
  CHECK(has(report_of(lookup_arguments(7, 45, 80)), "too large by now"));
}

}  // namespace kiln::test
