#include "ir/plan.h"

#include <algorithm>
#include <cstring>
#include <map>
#include <set>
#include <tuple>
#include <unordered_set>

#include <fmt/core.h>

#include "ir/messages.h"

namespace kiln::ir {

namespace {

constexpr std::uint64_t scratch_alignment = 256;

constexpr std::uint64_t round_up(std::uint64_t value, std::uint64_t unit) {
  return (value + unit - 1) / unit * unit;
}

std::uint32_t slot_bytes(const Symbol& uniform) { return size_of(uniform.type) == 8 ? 8 : 4; }

/// The prefix keeps it apart from keywords and library functions. GLSL reserves names with `__`.
std::string identifier(const Module& module, const Kernel& kernel) {
  constexpr std::size_t longest = 200;
  std::string name = "kiln_";
  for (const char c : (module.name + "_" + kernel.name).substr(0, longest)) {
    const bool plain = (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || (c >= '0' && c <= '9');
    if (plain || name.back() != '_') name += plain ? c : '_';
  }
  if (name.back() == '_') name += 'k';
  return name;
}

/// PTX calls an entry's arguments `ENTRY_param_0` and so on, and ptxas crashes if another entry has such a
/// name.
bool is_ptx_argument(std::string_view name) {
  return name.substr(0, name.find_last_not_of("0123456789") + 1).ends_with("_param_");
}

/// Module::locate for many places: it finds the lines once, and quotes none that is very long.
class Locator {
 public:
  explicit Locator(const Module& module) : module_(module), lines_(module.sources.size()) {
    for (std::size_t file = 0; file < lines_.size(); ++file) {
      if (!module.sources[file].text) continue;
      for (std::string_view rest = *module.sources[file].text; !rest.empty();) {
        const std::string_view line = rest.substr(0, rest.find('\n'));
        lines_[file].push_back(line.substr(0, line.find('\r')));
        rest.remove_prefix(std::min(line.size() + 1, rest.size()));
      }
    }
  }

  Location operator()(Span where) const {
    constexpr std::size_t longest = 1000;
    if (where.line == 0 || where.file >= lines_.size()) return {};
    Location location{module_.sources[where.file].name, where.line, where.column, where.length};
    const std::vector<std::string_view>& lines = lines_[where.file];
    if (where.line <= lines.size() && lines[where.line - 1].size() <= longest) {
      location.source_line = lines[where.line - 1];
    }
    return location;
  }

 private:
  const Module& module_;
  std::vector<std::vector<std::string_view>> lines_;
};

class Planner {
 public:
  explicit Planner(Plan& plan) : plan_(plan), module_(plan.module()), locate_(module_) {
    for (std::uint32_t i = 0; i < plan.buffers.size(); ++i) bindings_.emplace(plan.buffers[i].get(), i);
    for (std::size_t i = 0; i < module_.decls.size(); ++i)
      positions_.emplace(module_.decls[i].symbol.get(), i);
  }

  KernelPlan plan_kernel(const Kernel& kernel) {
    KernelPlan result;
    result.entry = unique_entry(kernel);
    result.workgroup = kernel.workgroup;
    note_symbols(kernel, result);
    result.can_fault = note_faults(kernel.body, kernel.name, "");
    return result;
  }

 private:
  std::string unique_entry(const Kernel& kernel) {
    std::string entry = identifier(module_, kernel);
    while (is_ptx_argument(entry) || !entries_.insert(entry).second)
      entry += fmt::format("_{}", entries_.size());
    return entry;
  }

  void note_symbols(const Kernel& kernel, KernelPlan& result) const {
    std::set<std::uint32_t> buffers;
    // The wide ones first, so that nothing is padded; then as they are declared.
    std::map<std::pair<bool, std::size_t>, SymbolRef> uniforms;
    const auto note = [&](const SymbolRef& symbol) {
      if (!symbol) return;
      if (symbol->root().kind == SymbolKind::buffer) buffers.insert(bindings_.at(&symbol->root()));
      if (symbol->kind == SymbolKind::uniform) {
        uniforms.emplace(std::pair(slot_bytes(*symbol) == 4, positions_.at(symbol.get())), symbol);
      }
    };
    walk(kernel.body, [&](const Stmt& stmt) {
      if (stmt.kind == StmtKind::shared) {
        result.shared_bytes += stmt.symbol->constant_size().value_or(0) * size_of(stmt.symbol->type);
      }
      note(stmt.symbol);
      walk_exprs(stmt, [&](const Expr& expr) { note(expr->symbol); });
    });
    result.buffers.assign(buffers.begin(), buffers.end());
    for (const auto& [order, symbol] : uniforms) {
      result.uniforms.push_back({symbol, result.uniform_bytes});
      result.uniform_bytes += slot_bytes(*symbol);
    }
    result.uniform_bytes = static_cast<std::uint32_t>(round_up(result.uniform_bytes, 8));
  }

  /// Gives each assert under `block` its code, and says whether there is one.
  bool note_faults(const Block& block, const std::string& kernel, const std::string& regions) {
    bool found = false;
    for (const Stmt& stmt : block) {
      if (stmt.kind == StmtKind::assert_) {
        const std::string place = regions.empty() ? "" : ", region " + regions;
        plan_.fault_codes.emplace(&stmt, code_of(stmt, fmt::format("in kernel {}{}", kernel, place)));
        found = true;
      } else if (stmt.kind == StmtKind::region) {
        const std::string path = regions.empty() ? stmt.text : fmt::format("{}/{}", regions, stmt.text);
        found |= note_faults(stmt.blocks[0], kernel, path);
      } else {
        for (const Block& nested : stmt.blocks) found |= note_faults(nested, kernel, regions);
      }
    }
    return found;
  }

  /// The copies that passes make of one check share a code.
  std::uint32_t code_of(const Stmt& check, const std::string& context) {
    const Span at = check.where;
    const auto next = static_cast<std::uint32_t>(plan_.faults.size() + 1);
    const auto [entry, added] =
        codes_.try_emplace({at.file, at.line, at.column, check.fault, check.text, context}, next);
    if (!added) return entry->second;
    const bool stray = check.fault == ErrorCode::out_of_bounds;
    const char* plain_message = stray ? "an index is outside its dimension" : "an assertion failed";
    const char* advice = stray ? "guard the access, or correct the index" : "make the condition hold";
    plan_.faults.push_back(
        {.code = check.fault,
         .message = check.text.empty() ? plain_message : check.text,
         .fix = fmt::format("{}; running the program on the reference shows which invocation fails.", advice),
         .location = locate_(at),
         .context = context});
    return next;
  }

  using FaultKey =
      std::tuple<std::uint32_t, std::uint32_t, std::uint32_t, ErrorCode, std::string, std::string>;

  Plan& plan_;
  const Module& module_;
  Locator locate_;
  std::unordered_map<const Symbol*, std::uint32_t> bindings_;
  std::unordered_map<const Symbol*, std::size_t> positions_;
  std::unordered_set<std::string> entries_;
  std::map<FaultKey, std::uint32_t> codes_;
};

/// Lays out the buffers, and adds a step for each that starts filled.
void schedule_buffers(const Module& module, const Sizes& sizes, Schedule& schedule) {
  for (const Decl& decl : module.decls) {
    if (decl.kind != DeclKind::buffer) continue;
    const Symbol& buffer = *decl.symbol;
    const auto binding = static_cast<std::uint32_t>(schedule.buffer_bytes.size());
    const std::uint64_t bytes = sizes.arrays.at(&buffer).elements * size_of(buffer.type);
    const bool is_scratch = buffer.access == BufferAccess::scratch;
    schedule.buffer_bytes.push_back(bytes);
    schedule.scratch_offsets.push_back(is_scratch ? schedule.scratch_bytes : 0);
    if (is_scratch) schedule.scratch_bytes += round_up(bytes, scratch_alignment);
    if (decl.value && bytes > 0) {
      schedule.steps.push_back({Step::Kind::fill, binding, *as_constant(decl.value), {}, {}});
    }
  }
}

std::vector<std::byte> uniform_block(const KernelPlan& kernel, const Sizes& sizes) {
  std::vector<std::byte> block(kernel.uniform_bytes);
  for (const auto& [symbol, offset] : kernel.uniforms) {
    const auto value = sizes.uniforms.find(symbol.get());
    if (value == sizes.uniforms.end()) bug("a kernel reads `" + symbol->name + "`, which has no value");
    const std::uint64_t bits = value->second.bits();
    std::memcpy(&block[offset], &bits, slot_bytes(*symbol));
  }
  return block;
}

}  // namespace

std::uint32_t Plan::binding_of(const Symbol& array) const {
  const auto found = std::ranges::find(buffers, &array.root(), &SymbolRef::get);
  if (found == buffers.end()) bug("`" + array.name + "` is not a buffer of the plan");
  return static_cast<std::uint32_t>(found - buffers.begin());
}

Plan make_plan(Module lowered) {
  Plan plan{to_program(std::move(lowered)), {}, {}, {}, {}};
  plan.buffers = plan.module().buffers();
  Planner planner(plan);
  for (const Kernel& kernel : plan.module().kernels) plan.kernels.push_back(planner.plan_kernel(kernel));
  return plan;
}

Schedule make_schedule(const Plan& plan, const Sizes& sizes) {
  if (sizes.groups.size() != plan.kernels.size()) bug("lowering changed the number of kernels");
  Schedule schedule;
  schedule_buffers(plan.module(), sizes, schedule);
  for (std::uint32_t k = 0; k < plan.kernels.size(); ++k) {
    if (std::ranges::count(sizes.groups[k], 0U) > 0) continue;
    schedule.steps.push_back(
        {Step::Kind::dispatch, k, {}, sizes.groups[k], uniform_block(plan.kernels[k], sizes)});
  }
  return schedule;
}

}  // namespace kiln::ir
