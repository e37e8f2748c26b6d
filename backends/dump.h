#pragma once

// The forms in which a program can be shown, for `ir-dump` and Python.

#include <string>
#include <string_view>
#include <vector>

#include <kiln/compile_options.h>
#include <kiln/gradient.h>
#include <kiln/program.h>
#include <kiln/target.h>

namespace kiln::dumps {

/// One way to write a format.
struct Emitter {
  std::string_view format;
  std::string_view backend;
  std::string (*emit)(const Program&, const CompileOptions&);
};

std::vector<std::string> formats();

/// The derived program's text, under a comment that says where atomics remain.
std::string to_gradient(const Program& program, const GradientOptions& wanted, const CompileOptions& options);

/// Where several back ends make the format, the kind of `target` chooses, and "" means the CPU.
const Emitter& emitter_for(std::string_view format, std::string_view target);

/// `arch`, or else the whole of a target that describes a GPU of this back end.
std::string arch_for(std::string_view backend, std::string_view target, const std::string& arch);

/// The target of this name, for which an op is tiled when it is to be compiled for `arch`.
Target tiling_target(std::string_view name, const std::string& arch);

}  // namespace kiln::dumps
