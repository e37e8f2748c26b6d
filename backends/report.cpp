#include "backends/report.h"

#include <algorithm>
#include <set>

#include <fmt/core.h>

#include "ir/core/locator.h"
#include "ir/core/reject.h"
#include "ir/support/tables.h"
#include "ir/text/print.h"
#include "passes/support/helpers.h"

namespace kiln::reports {

namespace {

/// As ir::walk. Cold code is what runs in place of a loop's version without checks.
void walk_hot(const ir::Block& block, const std::function<void(const ir::Stmt&, bool is_hot)>& visit,
              bool is_hot = true) {
  for (const ir::Stmt& stmt : block) {
    visit(stmt, is_hot);
    for (const ir::Block& nested : stmt.blocks)
      walk_hot(nested, visit, is_hot && (stmt.hint != ir::Hint::likely || &nested == stmt.blocks.data()));
  }
}

/// By the place of each bounds check that is left: whether it is in hot code.
std::map<std::array<std::uint32_t, 3>, bool> checks_in(const ir::Kernel& kernel) {
  std::map<std::array<std::uint32_t, 3>, bool> checks;
  walk_hot(kernel.body, [&](const ir::Stmt& stmt, bool is_hot) {
    if (!passes::is_bounds_check(stmt)) return;
    const ir::Span at = stmt.blocks[1][0].where;
    checks[{at.file, at.line, at.column}] |= is_hot;
  });
  return checks;
}

/// Of two versions of the same code, only the first is counted.
std::size_t count_barriers(const ir::Block& block) {
  std::size_t count = 0;
  for (const ir::Stmt& stmt : block) {
    count += stmt.kind == ir::StmtKind::barrier ? 1 : 0;
    const bool is_versioned = stmt.hint == ir::Hint::likely || stmt.hint == ir::Hint::aligned;
    for (const ir::Block& nested : std::span(stmt.blocks).first(is_versioned ? 1 : stmt.blocks.size()))
      count += count_barriers(nested);
  }
  return count;
}

std::string type_of(const ir::Symbol& array) {
  std::vector<std::string> dims;
  dims.reserve(array.dims.size());
  for (const ir::Expr& dim : array.dims) dims.push_back(ir::print(dim));
  return fmt::format("{}[{}]", name_of(array.type), ir::join(dims));
}

std::string calls_of(const ir::Kernel& kernel, const ir::Locator& locate, std::string_view separator) {
  std::vector<std::string> calls;
  calls.reserve(kernel.calls.size());
  for (const auto& [op, where] : kernel.calls)
    calls.push_back(ir::printable_ascii(fmt::format("{} ({})", op, ir::brief(locate(where)))));
  return ir::join(calls, separator);
}

}  // namespace

Site site_of(ir::Span where, ir::AccessKind kind, const std::string& array) {
  return {where.file, where.line, where.column, kind, array};
}

std::string report(const ir::Module& source, const ir::Plan& plan,
                   const std::function<Code(std::size_t)>& describe) {
  const ir::Locator locate(source);
  std::string text;
  std::uint32_t described = 0;
  for (std::size_t i = 0; i < plan.dispatches.size(); ++i) {
    const ir::Dispatch& dispatch = plan.dispatches[i];
    const ir::Kernel& lowered = plan.module().kernels[dispatch.kernel];
    const bool is_first = dispatch.kernel == described;
    const Code code = is_first ? describe(described++) : Code{"shares the code of " + lowered.name, {}};
    text += fmt::format("kernel {}: {}\n", dispatch.name, code.summary);
    if (!source.kernels[i].calls.empty())
      text += fmt::format("  holds {}\n", calls_of(source.kernels[i], locate, ", "));
    if (!is_first) continue;
    const auto checks = checks_in(lowered);
    for (const auto& [site, how] : code.accesses) {
      const auto& [file, line, column, kind, array] = site;
      const auto check = checks.find({file, line, column});
      text += fmt::format("  {}:{}:{}: {} {}: {}, {}\n", locate({file, line}).file, line, column,
                          ir::access_kind_names.at(static_cast<std::size_t>(kind)), array, how,
                          check == checks.end() ? "no check"
                          : check->second       ? "checked"
                                                : "checked before the loop");
    }
  }
  for (const ir::Decl& decl : source.decls) {
    if (decl.kind != ir::DeclKind::buffer || decl.text.empty()) continue;
    text += fmt::format("stored {}: {} ({}): {}\n", decl.symbol->name, type_of(*decl.symbol),
                        ir::brief(locate(decl.where)), decl.text);
  }
  return text;
}

Code describe_for_gpu(const ir::Kernel& lowered, std::uint64_t shared_bytes, const std::string& resources) {
  std::map<Site, std::size_t> widths;
  std::size_t lanes = 1;
  std::size_t members_left = 0;
  ir::walk(lowered.body, [&](const ir::Stmt& stmt) {
    if (members_left == 0) members_left = lanes = stmt.lanes;
    --members_left;
    ir::walk_own_accesses(stmt, [&](const ir::Symbol& array, ir::AccessKind kind, ir::Span where) {
      std::size_t& widest = widths[site_of(where, kind, array.root().name)];
      widest = std::max(widest, 8 * size_of(array.type) * lanes);
    });
  });
  Code code{fmt::format("workgroups of {}, {} shared bytes, {}; {}", lowered.invocations(), shared_bytes,
                        ir::counted(count_barriers(lowered.body), "barrier", "barriers"), resources),
            {}};
  for (const auto& [site, bits] : widths) code.accesses.emplace(site, fmt::format("{} bits", bits));
  return code;
}

std::string to_dot(const ir::Module& module) {
  const ir::Locator locate(module);
  std::string text = fmt::format("digraph \"{}\" {{\n", module.name);
  for (const ir::SymbolRef& buffer : module.buffers()) {
    text += fmt::format("  \"{0}\" [label=\"{0}\\n{1}\"{2}]\n", buffer->name, type_of(*buffer),
                        buffer->access == BufferAccess::scratch ? ", style=dashed" : "");
  }
  for (const ir::Kernel& kernel : module.kernels) {
    std::string calls = calls_of(kernel, locate, "\\n");
    std::ranges::replace(calls, '"', '\'');
    text += fmt::format("  \"kernel {0}\" [shape=box, label=\"{0}{1}{2}\"]\n", kernel.name,
                        calls.empty() ? "" : "\\n", calls);
    std::set<std::pair<bool, std::string>> edges;
    ir::walk(kernel.body, [&](const ir::Stmt& stmt) {
      ir::walk_own_accesses(stmt, [&](const ir::Symbol& array, ir::AccessKind kind, ir::Span) {
        if (array.root().kind == ir::SymbolKind::buffer)
          edges.emplace(kind != ir::AccessKind::load, array.root().name);
      });
    });
    for (const auto& [writes, buffer] : edges) {
      text += writes ? fmt::format("  \"kernel {}\" -> \"{}\"\n", kernel.name, buffer)
                     : fmt::format("  \"{}\" -> \"kernel {}\"\n", buffer, kernel.name);
    }
  }
  return text + "}\n";
}

}  // namespace kiln::reports
