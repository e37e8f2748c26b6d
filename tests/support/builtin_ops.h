#pragma once

#include <map>
#include <string>

#include <kiln/registry.h>

namespace kiln::test {

/// Kiln's own ops, registered once for the whole test program.
inline const Registry& registry() {
  static const Registry builtin = Registry::builtin();
  return builtin;
}

inline const OpDef& op(const std::string& id) { return registry().at(id); }

/// Inputs without data: {{"lhs", "f32[n,3]"}}.
inline OpInputs specs_of(const std::map<std::string, std::string>& texts) {
  OpInputs inputs;
  for (const auto& [name, text] : texts) inputs.emplace(name, TensorSpec::parse(text));
  return inputs;
}

}  // namespace kiln::test
