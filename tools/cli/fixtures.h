#pragma once

// A `.kir` file as an op, with the fixtures that stand in it or beside it.

#include <string>
#include <vector>

#include <kiln/op.h>

namespace kiln::cli {

/// The program's op, and its backward if that has a fixture. A fixture is a line `# fixture: NAME=VALUE ...
/// -> NAME=VALUE ...`, or the tensors of a safetensors file with the same stem.
std::vector<OpDef> read_ops(const std::string& path);

}  // namespace kiln::cli
