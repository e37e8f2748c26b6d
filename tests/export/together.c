// Several exports in one executable, made by kiln_add_kernel.

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "doubled.h"
#include "embed.h"
#include "embed_cuda.code.h"
#include "embed_cuda.h"
#include "embed_vulkan.code.h"
#include "embed_vulkan.h"
#include "lookup.h"

static int failures = 0;

static void expect(int holds, const char* what) {
  if (!holds) failures += printf("wrong: %s\n", what) > 0;
}

static int is_file(const char* path, const void* contents, size_t bytes) {
  static char held[1 << 20];
  FILE* file = fopen(path, "rb");
  const int is_same =
      file != NULL && fread(held, 1, sizeof held, file) == bytes && memcmp(held, contents, bytes) == 0;
  return file != NULL && fclose(file) == 0 && is_same;
}

int main(void) {
  static uint64_t scratch[1024];
  const float table[] = {1, 2, 3, 5};
  uint32_t tokens[] = {1, 0};
  float out[2];
  uint32_t status = 0;

  const embed_params params = {.rows = 2, .length = 2, .scale = 0.25F};
  const embed_buffers buffers = {table, tokens, out};
  embed_plan plan;
  expect(embed_prepare(&params, &plan) == 0 && plan.scratch_bytes <= sizeof scratch, "the first plan");
  embed_run(&plan, &buffers, scratch, &status);
  expect(status == 0 && out[0] == 2 && out[1] == 0.75F, "the first results");

  const doubled_params other_params = {.rows = 2, .length = 2};
  const doubled_buffers other_buffers = {table, tokens, out};
  doubled_plan other_plan;
  expect(doubled_prepare(&other_params, &other_plan) == 0, "the second plan");
  doubled_run(&other_plan, &other_buffers, scratch, &status);
  expect(status == 0 && out[0] == 16 && out[1] == 6, "the second results");

  tokens[0] = 2;
  embed_run(&plan, &buffers, scratch, &status);
  tokens[0] = 0;
  embed_run(&plan, &buffers, scratch, &status);
  expect(strstr(embed_message(status), "out-of-bounds") != NULL && out[0] == 0.75F,
         "a status word that stays set");

  expect(lookup_kernel(lookup_KERNELS - 1)->function == lookup_kernel3, "a kernel from a library");
  expect(is_file(FOLDER "/embed_vulkan.spv", embed_vulkan_code, sizeof embed_vulkan_code),
         "the embedded SPIR-V");
  expect(is_file(FOLDER "/embed_cuda.ptx", embed_cuda_code, strlen(embed_cuda_code)), "the embedded PTX");
  expect(strstr(embed_cuda_code, ".target sm_90") != NULL, "the architecture");
  expect(strstr(embed_cuda_code, embed_cuda_kernel(1)->entry) != NULL, "an entry");
  return failures;
}
