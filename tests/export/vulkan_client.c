// Runs the SPIR-V with Vulkan alone. With an argument it cuts each grid into small pieces. See client.h.

#include <stddef.h>
#include <vulkan/vulkan.h>

#include "client.h"

#define VK(call) EXPECT((call) == VK_SUCCESS)

enum { MAX_BINDINGS = program_BUFFERS + 2 };

typedef struct {
  VkDescriptorBufferInfo range;
  char* host;
} Buffer;

typedef struct {
  uint32_t binding_count;
  uint32_t bindings[MAX_BINDINGS];
  VkDescriptorSetLayout set_layout;
  VkPipelineLayout layout;
  VkPipeline pipeline;
} Pipeline;

static program_plan plan;
static VkPhysicalDevice physical;
static VkDevice device;
static uint32_t family;
static VkPhysicalDeviceProperties properties;
static VkCommandBuffer commands;
static Pipeline pipelines[program_KERNELS + 1];
static Buffer buffers[program_BUFFERS + 1];
static Buffer status;

static VkBool32 needs(const char* feature) {
  for (uint32_t i = 0; program_feature(i) != NULL; ++i) {
    if (strcmp(program_feature(i), feature) == 0) return VK_TRUE;
  }
  return VK_FALSE;
}

/// With only the features that the header names, so that the validation layer finds any that it left out.
static void open_device(void) {
  const VkApplicationInfo application = {.sType = VK_STRUCTURE_TYPE_APPLICATION_INFO,
                                         .apiVersion = VK_API_VERSION_1_2};
  /* The GPU bundle, which sets that variable, runs where the layer may be missing. */
  const char* layer = "VK_LAYER_KHRONOS_validation";
  const VkInstanceCreateInfo instance_info = {.sType = VK_STRUCTURE_TYPE_INSTANCE_CREATE_INFO,
                                              .pApplicationInfo = &application,
                                              .enabledLayerCount = getenv("KILN_TEST_DEVICE") == NULL,
                                              .ppEnabledLayerNames = &layer};
  VkInstance instance;
  VK(vkCreateInstance(&instance_info, NULL, &instance));
  uint32_t count = 1;
  EXPECT(vkEnumeratePhysicalDevices(instance, &count, &physical) >= 0 && count == 1);
  vkGetPhysicalDeviceProperties(physical, &properties);
  VkQueueFamilyProperties families[16];
  count = 16;
  vkGetPhysicalDeviceQueueFamilyProperties(physical, &count, families);
  while ((families[family].queueFlags & VK_QUEUE_COMPUTE_BIT) == 0) EXPECT(++family < count);

  VkPhysicalDeviceVulkan12Features v12 = {.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_FEATURES,
                                          .shaderInt8 = needs("shaderInt8"),
                                          .storageBuffer8BitAccess = needs("storageBuffer8BitAccess")};
  const VkPhysicalDeviceVulkan11Features v11 = {
      .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_1_FEATURES,
      .pNext = &v12,
      .storageBuffer16BitAccess = needs("storageBuffer16BitAccess")};
  const VkPhysicalDeviceFeatures core = {.shaderInt16 = needs("shaderInt16"),
                                         .shaderInt64 = needs("shaderInt64"),
                                         .shaderFloat64 = needs("shaderFloat64")};
  const float priority = 1;
  const VkDeviceQueueCreateInfo queue = {.sType = VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO,
                                         .queueFamilyIndex = family,
                                         .queueCount = 1,
                                         .pQueuePriorities = &priority};
  const VkDeviceCreateInfo info = {.sType = VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO,
                                   .pNext = &v11,
                                   .queueCreateInfoCount = 1,
                                   .pQueueCreateInfos = &queue,
                                   .pEnabledFeatures = &core};
  VK(vkCreateDevice(physical, &info, NULL, &device));
}

/// A 0 byte follows the contents.
static Buffer new_buffer(const void* contents, uint64_t bytes) {
  const VkBufferCreateInfo info = {.sType = VK_STRUCTURE_TYPE_BUFFER_CREATE_INFO,
                                   .size = bytes + 1,
                                   .usage = VK_BUFFER_USAGE_STORAGE_BUFFER_BIT |
                                            VK_BUFFER_USAGE_TRANSFER_SRC_BIT |
                                            VK_BUFFER_USAGE_TRANSFER_DST_BIT};
  Buffer buffer = {{VK_NULL_HANDLE, 0, bytes}, NULL};
  VK(vkCreateBuffer(device, &info, NULL, &buffer.range.buffer));
  VkMemoryRequirements needed;
  VkPhysicalDeviceMemoryProperties offered;
  vkGetBufferMemoryRequirements(device, buffer.range.buffer, &needed);
  vkGetPhysicalDeviceMemoryProperties(physical, &offered);
  const VkFlags mapped = VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | VK_MEMORY_PROPERTY_HOST_COHERENT_BIT;
  uint32_t type = 0;
  while ((needed.memoryTypeBits >> type & 1) == 0 ||
         (offered.memoryTypes[type].propertyFlags & mapped) != mapped)
    EXPECT(++type < offered.memoryTypeCount);
  const VkMemoryAllocateInfo allocation = {VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_INFO, NULL, needed.size, type};
  VkDeviceMemory memory;
  void* host = NULL;
  VK(vkAllocateMemory(device, &allocation, NULL, &memory));
  VK(vkBindBufferMemory(device, buffer.range.buffer, memory, 0));
  VK(vkMapMemory(device, memory, 0, VK_WHOLE_SIZE, 0, &host));
  buffer.host = memcpy(host, contents, bytes);
  buffer.host[bytes] = 0;
  return buffer;
}

static VkShaderModule new_module(const uint32_t* spirv, const kiln_export_vulkan_kernel* kernel) {
  size_t count = 0;
  for (uint32_t i = 0; i < kernel->excerpt_count; ++i) count += kernel->excerpt[2 * i + 1];
  uint32_t* words = malloc(4 * count);
  uint32_t* next = words;
  for (uint32_t i = 0; i < kernel->excerpt_count; ++i) {
    memcpy(next, &spirv[kernel->excerpt[2 * i]], 4 * kernel->excerpt[2 * i + 1]);
    next += kernel->excerpt[2 * i + 1];
  }
  const VkShaderModuleCreateInfo info = {VK_STRUCTURE_TYPE_SHADER_MODULE_CREATE_INFO, NULL, 0, 4 * count,
                                         words};
  VkShaderModule module;
  VK(vkCreateShaderModule(device, &info, NULL, &module));
  free(words);
  return module;
}

static Pipeline new_pipeline(VkShaderModule module, const kiln_export_vulkan_kernel* kernel) {
  Pipeline p = {0};
  for (uint32_t i = 0; i < kernel->buffer_count; ++i) p.bindings[p.binding_count++] = kernel->bindings[i];
  if (kernel->status_binding != KILN_EXPORT_NO_BINDING)
    p.bindings[p.binding_count++] = kernel->status_binding;
  if (kernel->uniforms_binding != KILN_EXPORT_NO_BINDING)
    p.bindings[p.binding_count++] = kernel->uniforms_binding;
  EXPECT(kernel->shared_bytes <= properties.limits.maxComputeSharedMemorySize);

  VkDescriptorSetLayoutBinding slots[MAX_BINDINGS];
  for (uint32_t i = 0; i < p.binding_count; ++i)
    slots[i] = (VkDescriptorSetLayoutBinding){p.bindings[i], VK_DESCRIPTOR_TYPE_STORAGE_BUFFER, 1,
                                              VK_SHADER_STAGE_COMPUTE_BIT, NULL};
  const VkDescriptorSetLayoutCreateInfo set = {VK_STRUCTURE_TYPE_DESCRIPTOR_SET_LAYOUT_CREATE_INFO, NULL, 0,
                                               p.binding_count, slots};
  VK(vkCreateDescriptorSetLayout(device, &set, NULL, &p.set_layout));
  const VkPushConstantRange pushed = {VK_SHADER_STAGE_COMPUTE_BIT, 0, kernel->push_bytes};
  const VkPipelineLayoutCreateInfo layout = {
      VK_STRUCTURE_TYPE_PIPELINE_LAYOUT_CREATE_INFO, NULL, 0, 1, &p.set_layout, 1, &pushed};
  VK(vkCreatePipelineLayout(device, &layout, NULL, &p.layout));
  const VkComputePipelineCreateInfo info = {
      .sType = VK_STRUCTURE_TYPE_COMPUTE_PIPELINE_CREATE_INFO,
      .layout = p.layout,
      .stage = {VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_CREATE_INFO, NULL, 0, VK_SHADER_STAGE_COMPUTE_BIT,
                module, kernel->entry, NULL}};
  VK(vkCreateComputePipelines(device, VK_NULL_HANDLE, 1, &info, NULL, &p.pipeline));
  return p;
}

static void barrier(void) {
  const VkPipelineStageFlags stages = VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT | VK_PIPELINE_STAGE_TRANSFER_BIT;
  const VkMemoryBarrier all = {VK_STRUCTURE_TYPE_MEMORY_BARRIER, NULL, VK_ACCESS_MEMORY_WRITE_BIT,
                               VK_ACCESS_MEMORY_READ_BIT | VK_ACCESS_MEMORY_WRITE_BIT};
  vkCmdPipelineBarrier(commands, stages, stages | VK_PIPELINE_STAGE_HOST_BIT, 0, 1, &all, 0, NULL, 0, NULL);
}

/// Vulkan fills only whole words, with one word. Anything else is copied.
static void fill(const kiln_export_step* step) {
  const VkDescriptorBufferInfo to = buffers[step->buffer].range;
  if (step->pattern_bytes <= 4 && to.range % 4 == 0) {
    vkCmdFillBuffer(commands, to.buffer, to.offset, to.range, (uint32_t)step->pattern);
    return;
  }
  char* contents = new_memory(to.range);
  for (uint64_t i = 0; i < to.range; ++i) contents[i] = (char)(step->pattern >> i % 8 * 8);
  const VkBufferCopy whole = {0, to.offset, to.range};
  vkCmdCopyBuffer(commands, new_buffer(contents, to.range).range.buffer, to.buffer, 1, &whole);
}

static void bind(const Pipeline* p, const VkDescriptorBufferInfo* ranges) {
  vkCmdBindPipeline(commands, VK_PIPELINE_BIND_POINT_COMPUTE, p->pipeline);
  if (p->binding_count == 0) return;
  const VkDescriptorPoolSize size = {VK_DESCRIPTOR_TYPE_STORAGE_BUFFER, p->binding_count};
  const VkDescriptorPoolCreateInfo pool = {
      VK_STRUCTURE_TYPE_DESCRIPTOR_POOL_CREATE_INFO, NULL, 0, 1, 1, &size};
  VkDescriptorSetAllocateInfo allocation = {VK_STRUCTURE_TYPE_DESCRIPTOR_SET_ALLOCATE_INFO, NULL,
                                            VK_NULL_HANDLE, 1, &p->set_layout};
  VkDescriptorSet set;
  VK(vkCreateDescriptorPool(device, &pool, NULL, &allocation.descriptorPool));
  VK(vkAllocateDescriptorSets(device, &allocation, &set));
  for (uint32_t i = 0; i < p->binding_count; ++i) {
    const VkWriteDescriptorSet write = {.sType = VK_STRUCTURE_TYPE_WRITE_DESCRIPTOR_SET,
                                        .dstSet = set,
                                        .dstBinding = p->bindings[i],
                                        .descriptorCount = 1,
                                        .descriptorType = VK_DESCRIPTOR_TYPE_STORAGE_BUFFER,
                                        .pBufferInfo = ranges[i].range > 0 ? &ranges[i] : &status.range};
    vkUpdateDescriptorSets(device, 1, &write, 0, NULL);
  }
  vkCmdBindDescriptorSets(commands, VK_PIPELINE_BIND_POINT_COMPUTE, p->layout, 0, 1, &set, 0, NULL);
}

static void dispatch(const kiln_export_step* step) {
  const kiln_export_vulkan_kernel* kernel = program_kernel(step->kernel);
  const Pipeline* p = &pipelines[step->kernel];
  const char* constants = (const char*)&plan.constants[step->constants];
  VkDescriptorBufferInfo ranges[MAX_BINDINGS];
  VkDescriptorBufferInfo* next = ranges;
  for (uint32_t i = 0; i < kernel->buffer_count; ++i) *next++ = buffers[step->buffers[i]].range;
  if (kernel->status_binding != KILN_EXPORT_NO_BINDING) *next++ = status.range;
  if (kernel->uniforms_binding != KILN_EXPORT_NO_BINDING)
    *next++ = new_buffer(constants + kernel->push_bytes, kernel->constant_bytes - kernel->push_bytes).range;
  bind(p, ranges);
  vkCmdPushConstants(commands, p->layout, VK_SHADER_STAGE_COMPUTE_BIT, 0, kernel->push_bytes, constants);

  uint32_t first[3] = {0, 0, 0}, count[3];
  do {
    measure_piece(step->groups, properties.limits.maxComputeWorkGroupCount, first, count);
    vkCmdPushConstants(commands, p->layout, VK_SHADER_STAGE_COMPUTE_BIT, 0, sizeof first, first);
    vkCmdDispatch(commands, count[0], count[1], count[2]);
    barrier();
  } while (next_piece(step->groups, first, count));
}

static void run_steps(void) {
  const VkCommandPoolCreateInfo pool = {VK_STRUCTURE_TYPE_COMMAND_POOL_CREATE_INFO, NULL, 0, family};
  VkCommandBufferAllocateInfo allocation = {VK_STRUCTURE_TYPE_COMMAND_BUFFER_ALLOCATE_INFO, NULL,
                                            VK_NULL_HANDLE, VK_COMMAND_BUFFER_LEVEL_PRIMARY, 1};
  const VkCommandBufferBeginInfo begin = {.sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO};
  VK(vkCreateCommandPool(device, &pool, NULL, &allocation.commandPool));
  VK(vkAllocateCommandBuffers(device, &allocation, &commands));
  VK(vkBeginCommandBuffer(commands, &begin));
  for (uint32_t i = 0; i < plan.step_count; ++i) {
    if (plan.steps[i].kind == KILN_EXPORT_DISPATCH) {
      dispatch(&plan.steps[i]);
    } else {
      fill(&plan.steps[i]);
      barrier();
    }
  }
  VK(vkEndCommandBuffer(commands));
  VkQueue queue;
  const VkSubmitInfo submit = {
      .sType = VK_STRUCTURE_TYPE_SUBMIT_INFO, .commandBufferCount = 1, .pCommandBuffers = &commands};
  vkGetDeviceQueue(device, family, 0, &queue);
  VK(vkQueueSubmit(queue, 1, &submit, VK_NULL_HANDLE));
  VK(vkQueueWaitIdle(queue));
}

int main(int argc, char** argv) {
  (void)argv;
  plan = prepare();
  open_device();
  for (int axis = 0; argc > 1 && axis < 3; ++axis) properties.limits.maxComputeWorkGroupCount[axis] = 2;
  size_t bytes = 0;
  const uint32_t* spirv = (const void*)read_file("program.spv", &bytes);
  for (uint32_t i = 0; program_kernel(i) != NULL; ++i)
    pipelines[i] = new_pipeline(new_module(spirv, program_kernel(i)), program_kernel(i));

  uint32_t word = 0;
  status = new_buffer(&word, sizeof word);
  const Buffer scratch = new_buffer(new_memory(plan.scratch_bytes), plan.scratch_bytes);
  for (uint32_t i = 0; program_buffer(i) != NULL; ++i) {
    const kiln_export_span span = plan.buffers[i];
    buffers[i] = is_scratch(i) ? (Buffer){{scratch.range.buffer, span.offset, span.bytes}, NULL}
                               : new_buffer(load(&plan, i), span.bytes);
  }
  run_steps();

  memcpy(&word, status.host, sizeof word);
  stop_at(word);
  for (uint32_t i = 0; program_buffer(i) != NULL; ++i) {
    if (!is_scratch(i)) save(&plan, i, buffers[i].host);
  }
  return 0;
}
