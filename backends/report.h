#pragma once

// What `ir-dump --emit report` and `--emit dot` say of any back end.

#include <functional>
#include <map>
#include <string>
#include <tuple>

#include "ir/core/checks.h"
#include "ir/launch/plan.h"

namespace kiln::reports {

/// An access in the source. Unrolling and versioning make many of one.
using Site = std::tuple<std::uint32_t, std::uint32_t, std::uint32_t, ir::AccessKind, std::string>;
Site site_of(ir::Span where, ir::AccessKind kind, const std::string& array);

/// What a back end says of one piece of code.
struct Code {
  std::string summary;
  std::map<Site, std::string> accesses;
};

/// `source` is the program before it was lowered, and `describe` gets a number in Plan::kernels.
std::string report(const ir::Module& source, const ir::Plan& plan,
                   const std::function<Code(std::size_t)>& describe);

/// The widths of its accesses and its barriers, after `resources`.
Code describe_for_gpu(const ir::Kernel& lowered, std::uint64_t shared_bytes, const std::string& resources);

/// The kernels, and the buffers that each reads and writes, for Graphviz.
std::string to_dot(const ir::Module& module);

}  // namespace kiln::reports
