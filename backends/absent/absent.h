#pragma once

// Each file here is built in place of the folder of its name, when that back end is switched off.

#include <fmt/core.h>
#include <kiln/error.h>

namespace kiln {

[[noreturn]] inline void switched_off(std::string_view backend, std::string_view option) {
  throw Error(
      ErrorCode::unavailable, fmt::format("this kiln was built without the {} back end", backend),
      fmt::format("use another back end, or build kiln with -DKILN_BUILD_BACKENDS=ON -D{}=ON.", option));
}

}  // namespace kiln
