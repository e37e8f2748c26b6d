#pragma once

// One test or benchmark of the GPU bundle. It is a folder: program.kir, case.json, data.safetensors, and a
// file of code for each kind of device. The runner that reads it is packed with it, so the format may change.

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include <kiln/arguments.h>
#include <kiln/compare.h>
#include <kiln/compile_options.h>

namespace kiln::bundle {

/// An input that is too large to pack: uniform numbers that the runner makes, seeded by the name.
struct SeededInput {
  std::string name;
  DType type = f32;
  Shape shape = {};
  double low = -1;
  double high = 1;
};

struct Case {
  std::string kind;  ///< "value", "op", "bench" or "random".
  std::string name;
  std::string text;  ///< The program.
  Arguments arguments = {};
  std::vector<SeededInput> seeded = {};
  CompileOptions options = {};

  TensorMap expected = {};  ///< For a benchmark, a `sample` of each result.
  Tolerance tolerance = {};
  std::string fault = {};  ///< The code that it must report, if any.

  bool is_benchmark() const { return kind == "bench"; }
  /// With the seeded ones.
  Arguments all_arguments() const;
};

void write_case(const std::filesystem::path& folder, const Case& each);
Case read_case(const std::filesystem::path& folder);
/// The folders of the cases under this one, in the order in which they run.
std::vector<std::filesystem::path> cases_in(const std::filesystem::path& folder);

/// About a thousand elements of each tensor, from all over it.
TensorMap sample(const TensorMap& tensors);

void write_file(const std::filesystem::path& path, std::string_view bytes);
std::string read_file(const std::filesystem::path& path);

}  // namespace kiln::bundle
