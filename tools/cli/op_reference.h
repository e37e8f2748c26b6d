#pragma once

// Ops, as people read about them.

#include <string>
#include <vector>

#include <kiln/op.h>

namespace kiln::cli {

/// What the attribute may be: "an integer", or its words.
std::vector<std::string> values_of(const AttributeInfo& attribute);

/// The manual's op reference, in Markdown.
std::string op_reference(const std::vector<OpDef>& ops);

}  // namespace kiln::cli
