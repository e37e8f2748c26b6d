// Names all that an exported header offers. Release 0.1.0 wrote old.h, whose shared types come first here.

#ifdef WITH_OLD_HEADER
#include "old.h"
#endif

#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "bins.h"
#include "bins_cuda.h"
#include "bins_vulkan.h"

#define EXPECT(condition) ((condition) ? (void)0 : (printf("line %d: %s\n", __LINE__, #condition), exit(1)))
#define IS(text, expected) (strcmp(text, expected) == 0)

static void check_layout(void) {
  EXPECT(sizeof(kiln_export_span) == 16 && sizeof(kiln_export_buffer) == 24 &&
         sizeof(kiln_export_step) == 64);
  EXPECT(offsetof(kiln_export_step, groups) == 16 && offsetof(kiln_export_step, pattern) == 48);
  EXPECT(sizeof(kiln_export_cpu_kernel) == 48 && sizeof(kiln_export_cuda_kernel) == 56 &&
         sizeof(kiln_export_vulkan_kernel) == 80);
  EXPECT(KILN_EXPORT_READ == 0 && KILN_EXPORT_WRITE == 1 && KILN_EXPORT_READ_WRITE == 2 &&
         KILN_EXPORT_SCRATCH == 3);
  EXPECT(KILN_EXPORT_FILL == 0 && KILN_EXPORT_DISPATCH == 1 && KILN_EXPORT_NO_BINDING == 0xffffffff);
}

static void check_cpu(void) {
  uint32_t classes[] = {3, 0, 3};
  float out[4];
  uint32_t status = 0;
  bins_params params = bins_defaults();
  bins_plan plan;
  EXPECT(bins_FORMAT == 1 && params.n == 0 && params.DIM_ == 4 && params.weight == 1.5F);
  params.n = 3;
  EXPECT(bins_prepare(&params, &plan) == 0 && plan.error == 0 && plan.step_count == 3);
  EXPECT(plan.buffers[bins_BUFFER_class].bytes == 12 && plan.buffers[bins_BUFFER_counts].offset % 256 == 0);
  const kiln_export_buffer* buffer = bins_buffer(bins_BUFFER_out);
  EXPECT(IS(buffer->name, "out") && IS(buffer->type, "f32") && buffer->access == KILN_EXPORT_WRITE &&
         buffer->alignment == 4);
  EXPECT(bins_buffer(bins_BUFFERS) == NULL && bins_kernel(bins_KERNELS) == NULL && bins_feature(0) != NULL);

  const kiln_export_step* step = &plan.steps[0];
  EXPECT(step->kind == KILN_EXPORT_FILL && step->buffer == bins_BUFFER_counts && step->pattern == 0 &&
         step->count * step->pattern_bytes == 16);
  char* scratch = malloc(plan.scratch_bytes);
  void* workspace = malloc(bins_WORKSPACE + 1);
  const bins_buffers buffers = {.class_ = classes, .out = out};
  bins_run(&plan, &buffers, scratch, &status);
  EXPECT(status == 0 && out[0] == 1.5F && out[1] == 0 && out[3] == 3);

  bins_work(&plan, 1, &buffers, scratch, &status, workspace, 0, plan.steps[1].count);
  step = &plan.steps[2];
  EXPECT(IS(step->name, "weigh") && step->kind == KILN_EXPORT_DISPATCH && step->groups[0] == 4 &&
         step->count == 4);
  const kiln_export_cpu_kernel* kernel = bins_kernel(step->kernel);
  void* const all[] = {classes, scratch + plan.buffers[bins_BUFFER_counts].offset, out};
  void* bound[bins_BUFFERS];
  for (uint32_t i = 0; i < kernel->buffer_count; ++i) bound[i] = all[step->buffers[i]];
  kernel->function(bound, &plan.constants[step->constants], &status, workspace, 3, 4);
  EXPECT(status == 0 && out[0] == 1.5F && out[3] == 6);

  classes[1] = 4;
  bins_run(&plan, &buffers, scratch, &status);
  EXPECT(strstr(bins_message(status), "bins.kir:11") != NULL);
  params.DIM_ = 0;
  EXPECT(strstr(bins_message(bins_prepare(&params, &plan)), "no bins") != NULL);
  free(workspace);
  free(scratch);
}

static void check_gpus(void) {
  const bins_vulkan_params params = {.n = 40, .DIM_ = 4};
  bins_vulkan_plan plan;
  EXPECT(bins_vulkan_prepare(&params, &plan) == 0);
  const uint32_t* constants = &plan.constants[plan.steps[1].constants];
  EXPECT(constants[0] == 0 && constants[3] == 2 && constants[4] == 1);
  const kiln_export_vulkan_kernel* vulkan = bins_vulkan_kernel(plan.steps[1].kernel);
  EXPECT(vulkan->entry != NULL && vulkan->workgroup[0] == 32 &&
         vulkan->bindings[0] != vulkan->status_binding);
  EXPECT(vulkan->uniforms_binding == KILN_EXPORT_NO_BINDING && vulkan->push_bytes == vulkan->constant_bytes &&
         vulkan->shared_bytes == 0);
  EXPECT(vulkan->excerpt_count > 0 && vulkan->excerpt[0] == 0 && vulkan->excerpt[1] >= 5);
  EXPECT(vulkan->uniform_count > 0 && vulkan->uniform_offsets[0] == 32);

  const kiln_export_cuda_kernel* cuda = bins_cuda_kernel(0);
  EXPECT(cuda->threads == 32 && cuda->shared_bytes == 0 && cuda->dynamic_shared_bytes == 0);
  EXPECT(cuda->buffer_count + 1 + cuda->uniform_count + 6 <= bins_cuda_ARGUMENTS &&
         IS(bins_cuda_feature(0), "sm_80"));
}

int main(void) {
  check_layout();
  check_cpu();
  check_gpus();
  return 0;
}
