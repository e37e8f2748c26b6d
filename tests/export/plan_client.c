// Prints the plan for each of the structs in params.bin, one to a line.

#include <inttypes.h>

#include "client.h"

static void print_step(const program_plan* plan, const kiln_export_step* step) {
  if (step->kind == KILN_EXPORT_FILL) {
    printf("; fill %u %" PRIu64 " %" PRIx64, step->buffer, step->count * step->pattern_bytes, step->pattern);
    return;
  }
  printf("; run %u %u %u %u on", step->kernel, step->groups[0], step->groups[1], step->groups[2]);
  for (uint32_t i = 0; i < program_kernel(step->kernel)->buffer_count; ++i) printf(" %u", step->buffers[i]);
  printf(" with");
  for (uint32_t i = 8; i < program_kernel(step->kernel)->constant_bytes / 4; ++i)
    printf(" %x", plan->constants[step->constants + i]);
}

int main(void) {
  static program_plan plan;
  size_t bytes = 0;
  const program_params* params = (const void*)read_file("params.bin", &bytes);
  for (size_t row = 0; row < bytes / sizeof *params; ++row) {
    const uint32_t error = program_prepare(&params[row], &plan);
    EXPECT(error == plan.error);
    if (error != 0) {
      const char* message = program_message(error);
      EXPECT(plan.step_count == 0);
      printf("%.*s\n", (int)(strchr(message, ']') + 1 - message), message);
      continue;
    }
    printf("%" PRIu64 ":", plan.scratch_bytes);
    for (uint32_t i = 0; program_buffer(i) != NULL; ++i)
      printf(" %" PRIu64 "@%" PRIu64, plan.buffers[i].bytes, plan.buffers[i].offset);
    for (uint32_t i = 0; i < plan.step_count; ++i) print_step(&plan, &plan.steps[i]);
    printf("\n");
  }
  return 0;
}
