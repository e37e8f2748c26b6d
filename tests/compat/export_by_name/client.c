// An export's buffers, found by name and given as an array, and how C spells a checkpoint's names.

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "names.h"
#include "tuned.h"

#define EXPECT(condition) ((condition) ? (void)0 : (printf("line %d: %s\n", __LINE__, #condition), exit(1)))

int main(void) {
  EXPECT(names_find("0.weight") == names_BUFFER_0_weight &&
         names_find("lora-a.sum") == names_BUFFER_lora_a_sum);
  EXPECT(names_find("out.y") == names_BUFFER_out_y_2 && names_find("out_y") == names_BUFFER_out_y);
  EXPECT(names_find("0_weight") == names_BUFFERS && tuned_find("out") == tuned_BUFFER_out);
  EXPECT(strcmp(names_buffer(1)->name, "/head/bias:0") == 0);
  EXPECT(tuned_kernel(0)->threads == 64);

  float weight[] = {1, 2}, bias = 10, out[2] = {0}, seven = 0;
  void* addresses[names_BUFFERS] = {0};
  addresses[names_find("0.weight")] = weight;
  addresses[names_find("/head/bias:0")] = &bias;
  addresses[names_find("out.y")] = out;
  addresses[names_find("out_y")] = &seven;
  const names_buffers buffers = names_gather(addresses);
  EXPECT(buffers.m0_weight == weight && buffers.m_head_bias_0 == &bias && buffers.out_y_2 == out);

  const names_params params = names_defaults();
  names_plan plan;
  uint32_t status = 0;
  EXPECT(names_prepare(&params, &plan) == 0);
  void* scratch = malloc(plan.scratch_bytes);
  names_run(&plan, &buffers, scratch, &status);
  free(scratch);
  EXPECT(status == 0 && out[0] == 12 && out[1] == 11 && seven == 7);
  return 0;
}
