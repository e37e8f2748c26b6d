#include "backends/spirv/vulkan/api.h"

#include <dlfcn.h>
#include <pthread.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <map>
#include <mutex>

#include <fmt/core.h>
#include <kiln/error.h>

namespace kiln::vulkan {

namespace {

PFN_vkGetInstanceProcAddr open_loader() {
  // It is never closed: drivers leave handlers behind that run when the process exits.
  void* library = dlopen("libvulkan.so.1", RTLD_NOW | RTLD_LOCAL);
  void* entry = library != nullptr ? dlsym(library, "vkGetInstanceProcAddr") : nullptr;
  if (entry == nullptr) throw_unavailable("the Vulkan loader, libvulkan.so.1, is not installed");
  return reinterpret_cast<PFN_vkGetInstanceProcAddr>(entry);
}

Api load_api(PFN_vkGetInstanceProcAddr find, VkInstance instance) {
  Api api;
#define KILN_LOAD(name)                                           \
  api.name = reinterpret_cast<PFN_##name>(find(instance, #name)); \
  if (api.name == nullptr) throw_unavailable("the Vulkan loader has no " #name);
  KILN_VULKAN_FUNCTIONS(KILN_LOAD)
#undef KILN_LOAD
  api.vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR =
      find(instance, "vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR");
  return api;
}

bool validation_wanted() {
  const char* setting = std::getenv("KILN_VULKAN_VALIDATE");
  return setting != nullptr && *setting != '\0' && std::string_view(setting) != "0";
}

VKAPI_ATTR VkBool32 VKAPI_CALL abort_with_message(VkDebugUtilsMessageSeverityFlagBitsEXT /*severity*/,
                                                  VkDebugUtilsMessageTypeFlagsEXT /*types*/,
                                                  const VkDebugUtilsMessengerCallbackDataEXT* data,
                                                  void* /*user*/) {
  std::fprintf(stderr, "Vulkan validation: %s\n", data->pMessage);
  std::abort();
}

VkDebugUtilsMessengerCreateInfoEXT messenger_info() {
  auto info =
      zeroed<VkDebugUtilsMessengerCreateInfoEXT>(VK_STRUCTURE_TYPE_DEBUG_UTILS_MESSENGER_CREATE_INFO_EXT);
  info.messageSeverity =
      VK_DEBUG_UTILS_MESSAGE_SEVERITY_WARNING_BIT_EXT | VK_DEBUG_UTILS_MESSAGE_SEVERITY_ERROR_BIT_EXT;
  info.messageType =
      VK_DEBUG_UTILS_MESSAGE_TYPE_VALIDATION_BIT_EXT | VK_DEBUG_UTILS_MESSAGE_TYPE_PERFORMANCE_BIT_EXT;
  info.pfnUserCallback = abort_with_message;
  return info;
}

/// The variables that an instance is made by.
std::string settings() {
  std::string all = validation_wanted() ? "validated" : "";
  for (char** entry = environ; entry != nullptr && *entry != nullptr; ++entry) {
    if (std::string_view(*entry).starts_with("VK_")) all.append("\n").append(*entry);
  }
  return all;
}

VkInstance create_instance(PFN_vkCreateInstance create, const std::vector<VkExtensionProperties>& offered,
                           bool validate) {
  auto application = zeroed<VkApplicationInfo>(VK_STRUCTURE_TYPE_APPLICATION_INFO);
  application.pEngineName = "kiln";
  application.apiVersion = VK_API_VERSION_1_2;
  auto info = zeroed<VkInstanceCreateInfo>(VK_STRUCTURE_TYPE_INSTANCE_CREATE_INFO);
  info.pApplicationInfo = &application;

  // Without this the loader hides drivers such as MoltenVK.
  constexpr const char* portability = VK_KHR_PORTABILITY_ENUMERATION_EXTENSION_NAME;
  std::vector<const char*> extensions;
  if (std::ranges::any_of(
          offered, [](const auto& each) { return std::string_view(each.extensionName) == portability; })) {
    extensions.push_back(portability);
    info.flags = VK_INSTANCE_CREATE_ENUMERATE_PORTABILITY_BIT_KHR;
  }

  const VkValidationFeatureEnableEXT hazards = VK_VALIDATION_FEATURE_ENABLE_SYNCHRONIZATION_VALIDATION_EXT;
  // The layer's cache of shaders that passed would hide a complaint on the second run.
  const VkValidationFeatureDisableEXT cache = VK_VALIDATION_FEATURE_DISABLE_SHADER_VALIDATION_CACHE_EXT;
  const VkDebugUtilsMessengerCreateInfoEXT messenger = messenger_info();
  const VkValidationFeaturesEXT features = {
      VK_STRUCTURE_TYPE_VALIDATION_FEATURES_EXT, &messenger, 1, &hazards, 1, &cache};
  if (validate) {
    info.pNext = &features;
    info.enabledLayerCount = 1;
    info.ppEnabledLayerNames = &validation_layer;
    extensions.insert(extensions.end(),
                      {VK_EXT_DEBUG_UTILS_EXTENSION_NAME, VK_EXT_VALIDATION_FEATURES_EXTENSION_NAME});
  }
  info.enabledExtensionCount = static_cast<std::uint32_t>(extensions.size());
  info.ppEnabledExtensionNames = extensions.data();

  VkInstance instance = VK_NULL_HANDLE;
  const VkResult result = create(&info, nullptr, &instance);
  if (result == VK_ERROR_LAYER_NOT_PRESENT) {
    // Not `unavailable`, which callers take as leave to go on without Vulkan.
    throw Error(ErrorCode::usage,
                "KILN_VULKAN_VALIDATE is set, but the Vulkan validation layer is not installed",
                "install it (Debian: vulkan-validationlayers), or unset the variable.");
  }
  if (result == VK_ERROR_INCOMPATIBLE_DRIVER) throw_unavailable("no Vulkan driver is installed");
  check(result, "start");
  return instance;
}

}  // namespace

void throw_unavailable(std::string_view why) {
  throw Error(ErrorCode::unavailable, std::string(why),
              "install the Vulkan loader and a driver for Vulkan 1.2 (Debian: libvulkan1 and "
              "mesa-vulkan-drivers, which also runs without a GPU), or use the `cpu` back end.");
}

std::string name_of(VkResult result) {
  // clang-format off
  static const std::map<int, std::string_view> names = {
      {0, "SUCCESS"}, {1, "NOT_READY"}, {2, "TIMEOUT"}, {3, "EVENT_SET"}, {4, "EVENT_RESET"}, {5, "INCOMPLETE"},
      {-1, "OUT_OF_HOST_MEMORY"}, {-2, "OUT_OF_DEVICE_MEMORY"}, {-3, "INITIALIZATION_FAILED"},
      {-4, "DEVICE_LOST"}, {-5, "MEMORY_MAP_FAILED"}, {-6, "LAYER_NOT_PRESENT"}, {-7, "EXTENSION_NOT_PRESENT"},
      {-8, "FEATURE_NOT_PRESENT"}, {-9, "INCOMPATIBLE_DRIVER"}, {-10, "TOO_MANY_OBJECTS"},
      {-11, "FORMAT_NOT_SUPPORTED"}, {-12, "FRAGMENTED_POOL"}, {-13, "UNKNOWN"},
      {-1'000'000'000, "SURFACE_LOST_KHR"}, {-1'000'000'001, "NATIVE_WINDOW_IN_USE_KHR"},
      {1'000'001'003, "SUBOPTIMAL_KHR"}, {-1'000'001'004, "OUT_OF_DATE_KHR"},
      {-1'000'003'001, "INCOMPATIBLE_DISPLAY_KHR"}, {-1'000'011'001, "VALIDATION_FAILED"},
      {-1'000'012'000, "INVALID_SHADER_NV"}, {-1'000'069'000, "OUT_OF_POOL_MEMORY"},
      {-1'000'072'003, "INVALID_EXTERNAL_HANDLE"}, {-1'000'161'000, "FRAGMENTATION"},
      {-1'000'174'001, "NOT_PERMITTED"}, {-1'000'257'000, "INVALID_OPAQUE_CAPTURE_ADDRESS"},
      {1'000'297'000, "PIPELINE_COMPILE_REQUIRED"}, {-1'000'338'000, "COMPRESSION_EXHAUSTED_EXT"},
      {1'000'483'000, "PIPELINE_BINARY_MISSING_KHR"}, {-1'000'483'000, "NOT_ENOUGH_SPACE_KHR"}};
  // clang-format on
  const auto found = names.find(result);
  if (found == names.end()) return fmt::format("VkResult {}", static_cast<int>(result));
  return fmt::format("VK_{}{}", result < 0 ? "ERROR_" : "", found->second);
}

void check(VkResult result, std::string_view doing) {
  if (result == VK_SUCCESS) return;
  const auto message = [&](std::string_view why) {
    return fmt::format("Vulkan could not {}: {} ({})", doing, why, name_of(result));
  };
  switch (result) {
    case VK_ERROR_OUT_OF_HOST_MEMORY:
    case VK_ERROR_OUT_OF_DEVICE_MEMORY:
    case VK_ERROR_OUT_OF_POOL_MEMORY:
    case VK_ERROR_MEMORY_MAP_FAILED:
    case VK_ERROR_TOO_MANY_OBJECTS:
      throw Error(ErrorCode::out_of_memory, message("it is out of memory"),
                  "use smaller tensors, or release some that are on the device.");
    case VK_ERROR_DEVICE_LOST:
      throw Error(ErrorCode::unavailable, message("the device was lost"),
                  "open the device again. A kernel that runs for seconds, or an unchecked stray access, can "
                  "make a driver reset it.");
    default:
      throw Error(ErrorCode::unavailable, message("the driver refused"),
                  "see that `vulkaninfo` works and update the driver, or use the `cpu` back end.");
  }
}

unsigned Origin::count_forks() {
  static std::atomic<unsigned> forks = 0;
  [[maybe_unused]] static const int registered = pthread_atfork(nullptr, nullptr, [] { ++forks; });
  return forks.load(std::memory_order_relaxed);
}

std::shared_ptr<const Instance> Instance::shared() {
  static std::mutex mutex;
  static std::map<std::string, std::weak_ptr<const Instance>> by_settings;
  const std::scoped_lock lock(mutex);
  std::weak_ptr<const Instance>& known = by_settings[settings()];
  std::shared_ptr<const Instance> instance = known.lock();
  if (!instance || instance->origin_.is_inherited())
    known = instance = std::shared_ptr<const Instance>(new Instance);
  return instance;
}

Instance::Instance(VkInstance handle) : handle_(handle), api_(load_api(open_loader(), handle)) {}

Instance::Instance() {
  const PFN_vkGetInstanceProcAddr find = open_loader();
#define KILN_FIND(name) reinterpret_cast<PFN_##name>(find(handle_, #name))
  const bool validate = validation_wanted();
  handle_ = create_instance(
      KILN_FIND(vkCreateInstance),
      enumerate<VkExtensionProperties>(KILN_FIND(vkEnumerateInstanceExtensionProperties), nullptr), validate);
  cleanup_.add([this, destroy = KILN_FIND(vkDestroyInstance)] { destroy(handle_, nullptr); });
  api_ = load_api(find, handle_);
  if (!validate) return;
  const VkDebugUtilsMessengerCreateInfoEXT info = messenger_info();
  VkDebugUtilsMessengerEXT messenger = VK_NULL_HANDLE;
  check(KILN_FIND(vkCreateDebugUtilsMessengerEXT)(handle_, &info, nullptr, &messenger), "start validating");
  cleanup_.add([this, messenger, destroy = KILN_FIND(vkDestroyDebugUtilsMessengerEXT)] {
    destroy(handle_, messenger, nullptr);
  });
#undef KILN_FIND
}

}  // namespace kiln::vulkan
