#pragma once

// Pieces that error messages share.

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace kiln::ir {

/// Throws an `internal` Error: a bug in kiln, and not the user's mistake.
[[noreturn]] void bug(const std::string& what);

/// The candidate that `name` is most likely a misspelling of, or "" if none is close.
std::string nearest(std::string_view name, const std::vector<std::string>& candidates);

/// A `Fix:` sentence for an unknown name: the nearest candidate if one is close, otherwise a list of them.
std::string suggest(std::string_view name, const std::vector<std::string>& candidates);

}  // namespace kiln::ir
