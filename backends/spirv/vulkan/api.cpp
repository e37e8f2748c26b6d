#include "backends/spirv/vulkan/api.h"

#include <dlfcn.h>

#include <cstdio>
#include <cstdlib>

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

VkInstance create_instance(PFN_vkCreateInstance create, bool validate) {
  auto application = zeroed<VkApplicationInfo>(VK_STRUCTURE_TYPE_APPLICATION_INFO);
  application.pEngineName = "kiln";
  application.apiVersion = VK_API_VERSION_1_2;
  auto info = zeroed<VkInstanceCreateInfo>(VK_STRUCTURE_TYPE_INSTANCE_CREATE_INFO);
  info.pApplicationInfo = &application;

  const char* const layer = "VK_LAYER_KHRONOS_validation";
  const std::vector extensions = {VK_EXT_DEBUG_UTILS_EXTENSION_NAME,
                                  VK_EXT_VALIDATION_FEATURES_EXTENSION_NAME};
  const VkValidationFeatureEnableEXT hazards = VK_VALIDATION_FEATURE_ENABLE_SYNCHRONIZATION_VALIDATION_EXT;
  // The layer's cache of shaders that passed would hide a complaint on the second run.
  const VkValidationFeatureDisableEXT cache = VK_VALIDATION_FEATURE_DISABLE_SHADER_VALIDATION_CACHE_EXT;
  const VkDebugUtilsMessengerCreateInfoEXT messenger = messenger_info();
  const VkValidationFeaturesEXT features = {
      VK_STRUCTURE_TYPE_VALIDATION_FEATURES_EXT, &messenger, 1, &hazards, 1, &cache};
  if (validate) {
    info.pNext = &features;
    info.enabledLayerCount = 1;
    info.ppEnabledLayerNames = &layer;
    info.enabledExtensionCount = static_cast<std::uint32_t>(extensions.size());
    info.ppEnabledExtensionNames = extensions.data();
  }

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

void check(VkResult result, std::string_view doing) {
  if (result == VK_SUCCESS) return;
  const auto message = [&](std::string_view why) {
    return fmt::format("Vulkan could not {}: {}", doing, why);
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
      throw Error(ErrorCode::unavailable, message(fmt::format("VkResult {}", static_cast<int>(result))),
                  "see that `vulkaninfo` works and update the driver, or use the `cpu` back end.");
  }
}

Instance::Instance() {
  const PFN_vkGetInstanceProcAddr find = open_loader();
#define KILN_FIND(name) reinterpret_cast<PFN_##name>(find(handle_, #name))
  const bool validate = validation_wanted();
  handle_ = create_instance(KILN_FIND(vkCreateInstance), validate);
  cleanup_.add([this, destroy = KILN_FIND(vkDestroyInstance)] { destroy(handle_, nullptr); });
#define KILN_LOAD(name)        \
  api_.name = KILN_FIND(name); \
  if (api_.name == nullptr) throw_unavailable("the Vulkan loader has no " #name);
  KILN_VULKAN_FUNCTIONS(KILN_LOAD)
#undef KILN_LOAD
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
