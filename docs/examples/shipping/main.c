#include <stdio.h>
#include <stdlib.h>

#include "embed.h"

int main(int argc, char** argv) {
  const float table[3][2] = {{1, 2}, {3, 4}, {5, 6}};
  const uint32_t tokens[2] = {2, argc > 1 ? (uint32_t)atoi(argv[1]) : 0};
  float out[2];

  embed_params params = embed_defaults();
  params.rows = 3;
  params.length = 2;
  embed_plan plan;
  uint32_t status = embed_prepare(&params, &plan);
  if (status == 0) {
    const embed_buffers buffers = {.table = table[0], .tokens = tokens, .out = out};
    void* scratch = malloc(plan.scratch_bytes);
    embed_run(&plan, &buffers, scratch, &status);
    free(scratch);
  }
  if (status != 0) {
    puts(embed_message(status));
    return 1;
  }
  printf("%g %g\n", out[0], out[1]);
  return 0;
}
