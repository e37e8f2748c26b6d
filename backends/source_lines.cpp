#include "backends/source_lines.h"

#include <algorithm>

#include <fmt/core.h>

#include "ir/core/checks.h"
#include "ir/core/locator.h"
#include "ir/core/names.h"
#include "ir/core/syntax.h"
#include "ir/support/tables.h"

namespace kiln {

namespace {

constexpr std::size_t longest_text = 120;

void add_name(std::string& names, const std::string& name) {
  if (name.empty() || names.size() > longest_text ||
      (" " + names + ",").find(" " + name + ",") != std::string::npos)
    return;
  names += (names.empty() ? "" : ", ") + name;
}

}  // namespace

SourceLines::SourceLines(const ir::Module& source, const ir::Plan& plan) {
  for (const ir::Source& each : source.sources) {
    std::ranges::replace_if(files_.emplace_back(each.name), [](unsigned char c) { return c < ' '; }, '?');
  }
  const ir::Locator locator(source);
  for (std::size_t i = 0; i < plan.dispatches.size(); ++i) {
    const auto [found, is_new] = entries_.try_emplace(plan.kernels[plan.dispatches[i].kernel].entry);
    if (!is_new) continue;
    Entry& entry = found->second;
    const auto note = [&](ir::Span where, const std::string& regions, const std::string& name) {
      if (where.line == 0) return;
      Line& line = entry.lines.try_emplace({file(where), where.line}, Line{"", regions}).first->second;
      if (locator.lines(where.file).size() < where.line) return add_name(line.text, name);
      const std::string_view text = locator.lines(where.file)[where.line - 1];
      if (line.text.empty())
        line.text = text.substr(std::min(text.find_first_not_of(" \t"), text.size()), longest_text);
    };
    note(source.kernels[i].where, "", source.kernels[i].name);
    ir::walk_in_regions(source.kernels[i].body, [&](const ir::Stmt& stmt, const std::string& regions) {
      note(stmt.where, regions, stmt.symbol ? stmt.symbol->name : "");
      ir::walk_exprs(stmt, [&](const ir::Expr& node) {
        note(node->where, regions, node->symbol ? node->symbol->name : "");
      });
      if (stmt.kind == ir::StmtKind::let && ir::info(stmt.value()->op).form == ir::Form::id)
        entry.ids.try_emplace({stmt.value()->op, stmt.value()->bits}, stmt.symbol->name);
    });
  }
}

std::string SourceLines::comment(std::string_view entry, const std::string& file, std::uint32_t line) const {
  std::string text = ir::brief({file, line});
  if (const auto found = entries_.find(entry);
      found != entries_.end() && found->second.lines.contains({file, line})) {
    const Line& known = found->second.lines.at({file, line});
    if (!known.text.empty()) text += ": " + known.text;
    if (!known.regions.empty()) text += fmt::format(" (region {})", known.regions.substr(0, longest_text));
  }
  return ir::printable_ascii(text);
}

std::string SourceLines::name_of(std::string_view entry, ir::Op id, unsigned axis) const {
  if (const auto found = entries_.find(entry);
      found != entries_.end() && found->second.ids.contains({id, axis}))
    return found->second.ids.at({id, axis});
  const std::string name(ir::info(id).name);
  return id == ir::Op::local_index ? name : name + '_' + ir::axis_names[axis];
}

std::string_view SourceLines::entry_in(std::string_view line) const {
  line.remove_prefix(std::min(line.find("kiln_"), line.size()));
  const auto found =
      entries_.find(std::string_view(line.begin(), std::ranges::find_if_not(line, ir::continues_name)));
  return found == entries_.end() ? std::string_view() : found->first;
}

std::shared_ptr<const SourceLines> lines_if(bool line_info, const ir::Module& source, const ir::Plan& plan) {
  return line_info ? std::make_shared<const SourceLines>(source, plan) : nullptr;
}

}  // namespace kiln
