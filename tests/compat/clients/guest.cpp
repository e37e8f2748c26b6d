// The caller's threads and scratch memory, rebinding, the compile cache, and the names for a GPU's host.

#include <atomic>
#include <cstdlib>
#include <filesystem>
#include <functional>
#include <memory>
#include <mutex>
#include <string>
#include <type_traits>

#include <kiln/cuda.h>
#include <kiln/kiln.h>
#include <kiln/vulkan.h>

#include "expect.h"

using kiln::ErrorCode;
using kiln::Tensor;

namespace {

class InTurn final : public kiln::ThreadPool {
 public:
  int size() const override { return 3; }
  void parallel_for(int count, const std::function<void(int)>& task) override {
    ++calls;
    while (count-- > 0) task(count);
  }

  std::atomic<int> calls = 0;
};

constexpr const char* reverse = R"(program reverse {
  param n: u32; param gain: i32 = 1
  buffer x: read i32[n]; buffer middle: scratch i32[n]; buffer out: write i32[n]
  kernel there workgroup(1) groups(n) { middle[n - 1 - group_id.x] = x[group_id.x] }
  kernel back workgroup(1) groups(n) { out[group_id.x] = gain * middle[group_id.x] }
})";

std::vector<std::int32_t> result_of(const kiln::Launch& launch) {
  launch.start();
  return launch.outputs()["out"].to_vector<std::int32_t>();
}

void launches(const kiln::Device& device, const kiln::CacheOptions& cache) {
  const kiln::Executable executable = device.compile(kiln::parse(reverse), {.cache = cache});
  const std::size_t bytes = executable.scratch_bytes({{"n", 3}});
  const Tensor x = device.upload(Tensor::of<std::int32_t>({1, 2, 3}));
  expect(bytes >= 12 && executable.scratch_bytes({{"x", x}}) == bytes);
  const kiln::Launch launch =
      executable.bind({{"x", x}}, device.zeros(kiln::u8, {static_cast<std::int64_t>(bytes)}));
  expect(result_of(launch) == std::vector{3, 2, 1});
  launch.rebind({{"gain", 2}});
  expect(result_of(launch) == std::vector{6, 4, 2});

  constexpr std::int64_t many = 1'000'000;
  const Tensor longer = device.upload(Tensor::of(std::vector<std::int32_t>(many, 4)));
  expect(thrown_by([&] { launch.rebind({{"x", longer}}); }).code == ErrorCode::invalid_argument);
  expect(result_of(launch) == std::vector{6, 4, 2});
  if (device.name() != "cpu") return;
  launch.rebind({{"x", longer}}, device.zeros(kiln::i32, {2 * many}));
  for (int run = 0; run < 3; ++run) expect(result_of(launch) == std::vector<std::int32_t>(many, 8));
}

/// Real handles need those APIs' libraries, so this holds the names, and that missing handles are refused.
void gpu_hosts(const kiln::Device& cpu) {
  const auto is_refused = [](const auto& action) { return thrown_by(action).code != ErrorCode::internal; };
  std::mutex mutex;
  const kiln::CudaContext context = {.context = nullptr, .stream = nullptr, .owner = {}};
  const kiln::VulkanQueue queue = {.instance = nullptr,
                                   .physical_device = nullptr,
                                   .device = nullptr,
                                   .create_info = nullptr,
                                   .family = 0,
                                   .queue = nullptr,
                                   .mutex = &mutex,
                                   .owner = {}};
  const kiln::VulkanBuffer buffer = {
      .buffer = nullptr, .offset = 0, .bytes = 4, .is_read_only = true, .owner = {}};
  const kiln::Launch launch = cpu.compile(kiln::parse(reverse)).bind({{"x", cpu.zeros(kiln::i32, {1})}});
  expect(is_refused([&] { kiln::adopt(context); }) && is_refused([&] { kiln::note_replayed(launch); }));
  expect(is_refused([&] { kiln::adopt(queue); }) &&
         is_refused([&] { kiln::vulkan_features(nullptr, nullptr); }));
  expect(is_refused([&] { kiln::borrow(cpu, buffer, kiln::f32, {1}, {1}); }));
  expect(is_refused([&] { kiln::record(launch, nullptr); }) &&
         is_refused([&] { kiln::note_submitted(launch); }));
  static_assert(std::is_same_v<decltype(kiln::VulkanFeatures::extensions), std::vector<const char*>>);
  static_assert(
      std::is_same_v<decltype(kiln::VulkanFeatures::chain), std::shared_ptr<VkPhysicalDeviceFeatures2>>);
}

}  // namespace

int main() {
  std::string folder = std::filesystem::temp_directory_path() / "kiln-compat-XXXXXX";
  expect(mkdtemp(folder.data()) != nullptr && setenv("KILN_CACHE_DIR", folder.c_str(), 1) == 0);
  const kiln::CacheOptions cache = {.folder = kiln::default_cache_folder(), .max_bytes = 1 << 20};
  const auto pool = std::make_shared<InTurn>();
  const kiln::Device cpu = kiln::Device::open("cpu", {.cpu = "", .thread_pool = pool});
  launches(cpu, cache);
  expect(pool->calls > 0 && cache.folder == folder && !std::filesystem::is_empty(folder));
  launches(kiln::Device::open("vulkan"), cache);
  gpu_hosts(cpu);

  kiln::write_safetensors(folder + "/w.safetensors", {{"w", Tensor::of<float>({1, 2})}});
  expect(holds<float>(kiln::SafetensorsFile(folder + "/w.safetensors").map("w"), {1, 2}));
  std::filesystem::remove_all(folder);
}
