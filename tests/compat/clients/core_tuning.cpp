// Targets as text, and a stored tuning.

#include <kiln/registry.h>

#include "expect.h"

int main() {
  const kiln::Target card = kiln::Target::named("h100");
  expect(kiln::Target::named(card.to_string()) == card && card.has(kiln::Target::Feature::shuffles));
  expect(card.cores() == 132 && card.compute_capability() == 90 && card.subgroup_size() == 32);
  expect(card.max_invocations() == 1024 && card.max_shared_bytes() == 232448 && card.assumed_size() > 0);
  expect(kiln::Target::named("cpu,l2=65536").l2_bytes() == 65536);

  const kiln::Tuning tuning = kiln::Tuning::read(KILN_SOURCE_DIR "/tests/compat/tuning.json");
  expect(tuning.constants("copy", kiln::Target::cpu(8, 16)).at("tile") == "16");
  expect(tuning.constants("copy", card).empty());
  const kiln::OpInputs inputs = {{"lhs", kiln::TensorSpec::parse("f32[512,64]")},
                                 {"rhs", kiln::TensorSpec::parse("f32[64,512]")}};
  const kiln::OpProgram tuned(kiln::Registry::builtin().at("matmul"), inputs, {},
                              {.target = card, .tuning = tuning});
  expect(tuned.program().to_text().find("workgroup(8, 8") != std::string::npos);
}
