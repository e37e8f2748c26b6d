#pragma once

// What the command-line tools need from the text form, beside kiln::parse.

#include <string>
#include <string_view>
#include <vector>

#include <kiln/program.h>

namespace kiln::ir {

/// The `const` and `type` names that `text` and its imports declare, in order: the keys that
/// ParseOptions::overrides may have. Bad text gives those that come before the mistake, and leaves the
/// complaint to `parse`.
std::vector<std::string> overridable_names(std::string_view text, const ParseOptions& options = {});

/// One literal ("7", "-0x10", "+.5", "1e-5", "-inf", "nan", "true") as a `type`, rounded once. Throws
/// `invalid_argument`, with no location, unless it is a literal and fits.
Scalar parse_number(std::string_view text, DType type);

}  // namespace kiln::ir
