// The feature that only sm_90 has.

#include <kiln/target.h>

#include "expect.h"

int main() {
  const auto has = [](const char* text) {
    return kiln::Target::named(text).has(kiln::Target::Feature::warpgroups);
  };
  expect(has("h100") && has("cuda,sm=90") && has("h100,-warpgroups,+warpgroups"));
  expect(!has("h100,-warpgroups") && !has("b200") && !has("a100,+warpgroups"));
}
