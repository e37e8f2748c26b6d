#pragma once

// What `--tune` takes that a plain run does not.

#include <string>
#include <vector>

#include <kiln/registry.h>

#include "ops/core/tuning.h"
#include "tools/cli/values.h"

namespace kiln::cli {

/// What the file holds, or nothing if it is new or empty. Throws now if it could not be written.
detail::TuningTable tuning_to_extend(const std::string& path);

/// Removes each setting that lists values for one of `names`, as `tile=[8,16]` or `tile=8,16` does, and
/// returns every combination of those as a config. Throws if there is none.
std::vector<std::string> take_listed_values(std::vector<Setting>& settings,
                                            const std::vector<std::string>& names);

/// Gives each input that is only a type its elements: seeded floats from -1 to 1, `true`, or integers that
/// are 0.
void fill_types(OpInputs& inputs);

}  // namespace kiln::cli
