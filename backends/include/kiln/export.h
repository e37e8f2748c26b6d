#pragma once

#include <string>
#include <string_view>

#include <kiln/compile_options.h>
#include <kiln/program.h>

namespace kiln {

struct ExportOptions {
  /// What the files are called, and what the header's names start with. Empty means the program's name.
  std::string name = {};
  CompileOptions compile = {};
};

/// Writes what an engine needs to run `program` without kiln: NAME.h, NAME.json, and NAME.o for "cpu",
/// NAME.spv for "vulkan" or NAME.ptx for "cuda". It needs no device, and makes `folder` if that is missing.
/// A program with constant buffers also gives NAME_once, with the kernels that run once.
/// If it fails, what was in the folder is left as it was.
void export_program(const Program& program, std::string_view backend, const std::string& folder,
                    const ExportOptions& options = {});

}  // namespace kiln
