#include "tools/bundle/code.h"

#include <cstring>
#include <type_traits>

#include <fmt/core.h>

#include "backends/backends.h"
#include "backends/ptx/cuda/card.h"
#include "backends/ptx/cuda/driver.h"
#include "backends/spirv/plan.h"
#include "backends/spirv/vulkan/driver.h"
#include "tools/bundle/case.h"

namespace kiln::bundle {

namespace {

// The packer and the runner are of one build, so they agree on how these lie in memory.

template <class Item>
std::string_view as_bytes(const std::vector<Item>& items) {
  static_assert(std::is_trivially_copyable_v<Item>);
  return {reinterpret_cast<const char*>(items.data()), items.size() * sizeof(Item)};
}

template <class Item>
std::vector<Item> from_bytes(std::string_view bytes) {
  std::vector<Item> items(bytes.size() / sizeof(Item));
  if (!items.empty()) std::memcpy(items.data(), &bytes.front(), items.size() * sizeof(Item));
  return items;
}

std::filesystem::path file_of(const std::filesystem::path& folder, std::string_view variant,
                              std::string_view extension) {
  return folder / fmt::format("{}.{}", variant, extension);
}

void expect_device(std::string_view backend, std::size_t index, std::size_t count) {
  if (index < count) return;
  throw Error(ErrorCode::unavailable, fmt::format("there is no {} device {}", backend, index),
              fmt::format("give a number below {}.", count));
}

}  // namespace

spirv::Profile profile_of(std::string_view variant) {
  spirv::Profile profile;
  profile.hide_floats = profile.emulate_round = profile.watch_loops = profile.hide_origins =
      variant == "lavapipe";
  return profile;
}

void write_ptx(const std::filesystem::path& folder, std::string_view variant, const std::string& text) {
  write_file(file_of(folder, variant, "ptx"), text);
}

void write_spirv(const std::filesystem::path& folder, std::string_view variant, const spirv::Shader& shader) {
  const std::set<spirv::Feature>& features = shader.interface.features;
  write_file(file_of(folder, variant, "spv"), as_bytes(shader.words));
  write_file(file_of(folder, variant, "kernels"), as_bytes(shader.interface.kernels));
  write_file(file_of(folder, variant, "features"), as_bytes(std::vector(features.begin(), features.end())));
}

PackedDevice::PackedDevice(const std::string& backend, std::size_t index)
    : device_(backend == "cuda" ? open_cuda(index) : open_vulkan(index)) {}

Executable PackedDevice::load(const std::filesystem::path& folder, const Program& program,
                              CompileOptions options) {
  folder_ = folder;
  if (device_.name() == "cuda") options.arch = variant_;
  return device_.compile(program, options);
}

Device PackedDevice::open_cuda(std::size_t index) {
  const std::vector<cuda::Card> cards = cuda::usable_cards({});
  expect_device("cuda", index, cards.size());
  for (const std::string_view variant : ptx_variants) {
    if (cards[index].runs(ptx::architecture_named(variant))) variant_ = variant;
  }
  return detail::make_device(cuda::open_driver(
      index, [this](const ir::Plan&, const ptx::Architecture&) { return read_code("ptx"); }));
}

Device PackedDevice::open_vulkan(std::size_t index) {
  expect_device("vulkan", index, spirv::list_devices().size());
  const auto restrict = [this](vulkan::Abilities& abilities) {
    variant_ = abilities.is_lavapipe ? "lavapipe" : "portable";
    abilities.profile = profile_of(variant_);
  };
  const auto compile = [this](const ir::Module& module, const CompileOptions& options,
                              const spirv::Profile&) {
    const auto features = from_bytes<spirv::Feature>(read_code("features"));
    spirv::Shader shader = {
        spirv::plan_for(module, options),
        {from_bytes<spirv::KernelInterface>(read_code("kernels")), {features.begin(), features.end()}},
        from_bytes<std::uint32_t>(read_code("spv"))};
    if (shader.interface.kernels.size() == shader.plan.kernels.size()) return shader;
    throw Error(ErrorCode::invalid_file, "the code is not that of the program", "unpack the bundle again.");
  };
  return detail::make_device(vulkan::open_driver(restrict, index, compile));
}

std::string PackedDevice::read_code(std::string_view extension) const {
  const std::filesystem::path path = file_of(folder_, variant_, extension);
  if (std::filesystem::exists(path)) return read_file(path);
  throw Error(ErrorCode::unsupported, fmt::format("the program is past the limits of {}", variant_),
              "run it on a newer device.");
}

}  // namespace kiln::bundle
