// <kiln/vulkan.h>. The host's objects are made through kiln's own table of functions, and so are validated.

#include <chrono>
#include <functional>
#include <future>
#include <mutex>
#include <vector>

#include <doctest/doctest.h>
#include <kiln/evaluate.h>
#include <kiln/vulkan.h>

#include "backends/spirv/vulkan/commands.h"
#include "backends/spirv/vulkan/driver.h"
#include "tests/support/checks.h"
#include "tests/support/devices.h"

namespace kiln::test {
namespace {

/// A device of the host's, with the features that kiln asks for unless `change` says otherwise.
class Host {
 public:
  explicit Host(const std::function<void(VkDeviceCreateInfo&)>& change = {}) {
    const vulkan::Physical physical = vulkan::usable_devices(*instance_).front();
    queue = {instance_->handle(), physical.handle, nullptr, &info_, physical.queue_family};
    features_ = vulkan_features(queue.instance, queue.physical_device);
    queues_.queueFamilyIndex = queue.family;
    info_.pNext = features_.chain.get();
    info_.queueCreateInfoCount = 1;
    info_.pQueueCreateInfos = &queues_;
    info_.enabledExtensionCount = static_cast<std::uint32_t>(features_.extensions.size());
    info_.ppEnabledExtensionNames = features_.extensions.data();
    if (change) change(info_);
    REQUIRE_EQ(api().vkCreateDevice(queue.physical_device, &info_, nullptr, &queue.device), VK_SUCCESS);
    api().vkGetDeviceQueue(queue.device, queue.family, 0, &queue.queue);
  }
  Host(const Host&) = delete;
  Host& operator=(const Host&) = delete;
  // The layer complains of whatever kiln has left on it.
  ~Host() { api().vkDestroyDevice(queue.device, nullptr); }

  const vulkan::Api& api() const { return instance_->api(); }
  /// The host's own use of its device, which no device under test knows of.
  vulkan::ContextRef own() const { return vulkan::context_of(detail::driver_of(adopt(queue))); }

  VulkanQueue queue;

 private:
  std::shared_ptr<const vulkan::Instance> instance_ = vulkan::Instance::shared();
  VulkanFeatures features_;
  float priority_ = 1;
  VkDeviceQueueCreateInfo queues_ = {
      VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO, nullptr, 0, 0, 1, &priority_};
  VkDeviceCreateInfo info_ = vulkan::zeroed<VkDeviceCreateInfo>(VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO);
};

Program doubling() {
  return parse(R"(program p {
    param past: u32 = 0
    buffer x: read u32[4]
    buffer y: write u32[4]
    buffer odd: write u8[3] = 9
    kernel k workgroup(4) groups(1) { y[local_index + past] = 2 * x[local_index] }
  })");
}

TEST_CASE("with all that kiln asks for, an adopted device is as good as its own") {
  const Host host;
  CHECK(adopt(host.queue).target() == device("vulkan").target());
}

TEST_CASE("only the features that the host enabled are used, in whichever structures it named them") {
  auto timelines = vulkan::zeroed<VkPhysicalDeviceTimelineSemaphoreFeatures>(
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_TIMELINE_SEMAPHORE_FEATURES);
  // Without its device scope, this forbids the atomics of the older model.
  auto model = vulkan::zeroed<VkPhysicalDeviceVulkanMemoryModelFeatures>(
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_MEMORY_MODEL_FEATURES);
  model.vulkanMemoryModel = VK_TRUE;
  timelines.pNext = &model;
  VkPhysicalDeviceFeatures core = {};
  core.shaderInt64 = VK_TRUE;
  const auto sparing = [&](VkDeviceCreateInfo& info) {
    info.pNext = &timelines;
    info.pEnabledFeatures = &core;
    info.enabledExtensionCount = 0;
  };
  CHECK(has(error_of([&] { adopt(Host(sparing).queue); }).message, "timelineSemaphore"));

  timelines.timelineSemaphore = VK_TRUE;
  const Host host(sparing);
  const Device guest = adopt(host.queue);
  CHECK(guest.target().has(Target::Feature::int64));
  CHECK_FALSE(guest.target().has(Target::Feature::shuffles));
  const Program sums = parse(R"(program p {
    buffer total: write f32[] = 0
    kernel k workgroup(64) groups(1) { atomic_add(total[], f32(workgroup_sum(u64(local_index)))) }
  })");
  CHECK_EQ(guest.compile(sums).run({})["total"].get(0), Scalar(64.0F * 2016));
  const Program bytes =
      parse("program p { buffer a: write u8[]\n kernel k workgroup(1) groups(1) { a[] = 1 } }");
  CHECK(has(error_of([&] { guest.compile(bytes); }).message, "storageBuffer8BitAccess"));
}

TEST_CASE("a recorded launch works on parts of the host's buffer, and reports the fault of each submission") {
  const Host host;
  const vulkan::ContextRef own = host.own();
  const vulkan::Buffer buffer(own, 1024, vulkan::Place::host);
  buffer.clear();
  const Device guest = adopt(host.queue);
  const Tensor x = borrow(guest, {buffer.whole().buffer, 256, 16}, u32, {4});
  // No device binds at this offset, so it has a stand-in.
  const Tensor y = borrow(guest, {buffer.whole().buffer, 516, 16}, u32, {4});
  x.copy_from(Tensor::of({1U, 2U, 3U, 4U}));
  const Executable executable = guest.compile(doubling());

  const Launch good = executable.bind({{"x", x}, {"y", y}});
  vulkan::Commands commands(own, [&](const vulkan::Commands& into) { record(good, into.handle()); });
  CHECK_EQ(y.to_vector<std::uint32_t>(), std::vector<std::uint32_t>(4, 0));
  commands.submit();
  note_submitted(good);
  good.wait();
  std::vector<std::uint32_t> seen(6);
  buffer.read(512, std::as_writable_bytes(std::span(seen)));
  CHECK_EQ(seen, std::vector<std::uint32_t>{0, 2, 4, 6, 8, 0});
  CHECK_EQ(good.outputs()["odd"].to_vector<std::uint8_t>(), std::vector<std::uint8_t>(3, 9));

  const Launch bad = executable.bind({{"x", x}, {"y", y}, {"past", 1}});
  vulkan::Commands faulty(own, [&](const vulkan::Commands& into) { record(bad, into.handle()); });
  for (int i = 0; i < 2; ++i) {
    faulty.submit();
    note_submitted(bad);
    CHECK_EQ(error_of([&] { bad.wait(); }).code, ErrorCode::out_of_bounds);
  }
}

TEST_CASE("kiln submits only under the host's mutex, and holds the owners as long as it needs them") {
  Host host;
  const vulkan::Buffer buffer(host.own(), 16, vulkan::Place::host);
  std::mutex mutex;
  const auto owner = std::make_shared<int>();
  {
    VulkanQueue queue = host.queue;
    queue.mutex = &mutex;
    queue.owner = owner;
    const Tensor x = borrow(adopt(queue), {buffer.whole().buffer, 0, 16, false, owner}, u32, {4});
    queue.owner = {};
    CHECK_EQ(owner.use_count(), 3);
    std::unique_lock lock(mutex);
    std::future<void> copy =
        std::async(std::launch::async, [&] { x.copy_from(Tensor::of({1U, 2U, 3U, 4U})); });
    CHECK(copy.wait_for(std::chrono::milliseconds(200)) == std::future_status::timeout);
    lock.unlock();
    copy.get();
    CHECK_EQ(x.to_vector<std::uint32_t>()[3], 4);
  }
  CHECK_EQ(owner.use_count(), 1);
}

TEST_CASE("what cannot be adopted, borrowed or recorded is refused") {
  const Host host;
  const auto refused = [](const std::function<void()>& action, std::string_view mention) {
    const Diagnostic error = error_of(action);
    CHECK_MESSAGE(has(error.message, mention), error.message);
  };
  const auto adopting = [&](const std::function<void(VulkanQueue&)>& change) {
    VulkanQueue queue = host.queue;
    change(queue);
    return [queue] { adopt(queue); };
  };
  refused(adopting([](VulkanQueue& queue) { queue.instance = nullptr; }), "`instance`");
  refused(adopting([](VulkanQueue& queue) { queue.physical_device = nullptr; }), "physical device");
  refused(adopting([](VulkanQueue& queue) { queue.device = nullptr; }), "`device`");
  refused(adopting([](VulkanQueue& queue) { queue.create_info = nullptr; }), "`create_info`");
  refused(adopting([](VulkanQueue& queue) { queue.queue = nullptr; }), "`queue`");
  refused(adopting([](VulkanQueue& queue) { queue.family = 99; }), "family 99");

  const vulkan::Buffer buffer(host.own(), 1024, vulkan::Place::host);
  VkBuffer handle = buffer.whole().buffer;
  const Device guest = adopt(host.queue);
  refused([&] { borrow(device("vulkan"), {handle, 0, 16}, u32, {4}); }, "adopted");
  refused([&] { borrow(guest, {nullptr, 0, 16}, u32, {4}); }, "`buffer`");
  refused([&] { borrow(guest, {handle, 16, VK_WHOLE_SIZE}, u32, {4}); }, "past the end");
  refused([&] { borrow(guest, {handle, 0, 12}, u32, {4}); }, "only 12 bytes");
  refused([&] { borrow(guest, {handle, 2, 16}, u32, {4}); }, "misaligned");

  const Executable executable = guest.compile(doubling());
  const auto part = [&](std::uint64_t offset, bool is_read_only) {
    return borrow(guest, {handle, offset, 16, is_read_only}, u32, {4});
  };
  refused([&] { executable.bind({{"x", part(0, true)}, {"y", part(8, false)}}); }, "`y`");
  refused([&] { executable.bind({{"x", part(0, true)}, {"y", part(256, true)}}); }, "`y`");
  const Launch launch = executable.bind({{"x", part(0, true)}, {"y", part(256, false)}});
  refused([&] { record(launch, nullptr); }, "`commands`");
  for (const char* backend : {"cpu", "vulkan"}) {
    const Launch foreign = device(backend).compile(doubling()).bind({{"x", device(backend).zeros(u32, {4})}});
    refused([&] { note_submitted(foreign); }, "adopted");
  }
}

}  // namespace
}  // namespace kiln::test
