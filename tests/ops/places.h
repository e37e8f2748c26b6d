#pragma once

#include <functional>
#include <string>

#include <doctest/doctest.h>
#include <kiln/registry.h>

#include "tests/support/devices.h"

namespace kiln::test {

/// A back end, and the target whose tiling it runs.
struct Place {
  std::string backend;
  Target target;

  Runner runner() const {
    return [name = backend](const Program& program, const Arguments& arguments) {
      return run_on(name, program, arguments);
    };
  }

  TensorMap run(const OpDef& op, const OpInputs& inputs, const Attributes& attributes = {}) const {
    const OpProgram built(op, inputs, attributes, {.target = target});
    return run_on(backend, built.program(), built.arguments(inputs));
  }
};

/// The reference at the CPU's tiling and at a GPU's, and each device at its own.
inline void in_each_place(const std::function<void(const Place&)>& test) {
  std::vector<Place> places = {{"reference", Target::cpu(16, 32)}, {"reference", Target::cuda()}};
  for (const Device& each : devices()) places.push_back({each.name(), each.target()});
  for (const Place& place : places) {
    const std::string note = place.backend == "cuda" && cuda_is_simulated() ? " (simulated)" : "";
    INFO("on ", place.backend, note, ", tiled for ", place.target.name());
    test(place);
  }
}

}  // namespace kiln::test
