#include "ir/launch/plan.h"

#include <algorithm>
#include <map>
#include <set>
#include <unordered_set>

#include <fmt/core.h>

#include "ir/core/locator.h"
#include "ir/launch/dedup.h"
#include "ir/launch/scratch.h"
#include "ir/support/messages.h"
#include "ir/support/round_up.h"

namespace kiln::ir {

namespace {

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

class Planner {
 public:
  Planner(Plan& plan, const Deduplication& dedup)
      : plan_(plan), dedup_(dedup), module_(plan.module()), locate_(module_), checks_(dedup.firsts.size()) {
    for (std::size_t i = 0; i < module_.decls.size(); ++i)
      positions_.emplace(module_.decls[i].symbol.get(), i);
  }

  void run() {
    std::vector<std::size_t> members(dedup_.firsts.size());
    for (const KernelInstance& instance : dedup_.kernels) ++members[instance.set];
    for (const KernelInstance& instance : dedup_.kernels) {
      if (instance.set == plan_.kernels.size())
        plan_.kernels.push_back(plan_kernel(instance, members[instance.set] > 1));
      plan_.dispatches.push_back(plan_dispatch(instance));
    }
  }

 private:
  /// The checks that are left in one piece of code, in the order of their codes.
  struct Checks {
    struct Check {
      CheckSite site;
      ErrorCode fault;
      std::optional<std::size_t> position;  ///< Among the sites of each duplicate.
    };
    std::uint32_t first_code = 0;
    std::vector<Check> list;
  };

  KernelPlan plan_kernel(const KernelInstance& first, bool is_shared) {
    const Kernel& kernel = module_.kernels[first.set];
    KernelPlan result;
    result.entry = unique_entry(kernel);
    result.workgroup = kernel.workgroup;
    note_checks(kernel, first);
    result.can_fault = !checks_[first.set].list.empty();
    if (is_shared && result.can_fault)
      result.fault_offset = make_symbol({SymbolKind::uniform, "fault_offset", u32});
    note_symbols(kernel, result);
    return result;
  }

  Dispatch plan_dispatch(const KernelInstance& instance) {
    const KernelInstance& first = dedup_.kernels[dedup_.firsts[instance.set]];
    std::unordered_map<const Symbol*, SymbolRef> own;
    for (std::size_t i = 0; i < first.symbols.size(); ++i)
      own.emplace(first.symbols[i].get(), instance.symbols[i]);
    const auto fault_offset =
        static_cast<std::uint32_t>(plan_.faults.size() + 1 - checks_[instance.set].first_code);
    for (const Checks::Check& check : checks_[instance.set].list) {
      const CheckSite site = &instance == &first ? check.site
                             : check.position    ? instance.sites[*check.position]
                                                 : CheckSite{instance.where, {}, {}};
      plan_.faults.push_back(describe(check.fault, site, instance.name));
    }

    const KernelPlan& kernel = plan_.kernels[instance.set];
    Dispatch result{instance.name, instance.set, instance.groups, {}, {}};
    for (const std::uint32_t binding : kernel.buffers)
      result.buffers.push_back(plan_.binding_of(*own.at(plan_.buffers[binding].get())));
    for (const UniformSlot& slot : kernel.uniforms) {
      result.uniforms.push_back(slot.symbol == kernel.fault_offset ? constant(fault_offset)
                                                                   : value_of(own.at(slot.symbol.get())));
    }
    return result;
  }

  /// In terms of the program as written.
  Expr value_of(const SymbolRef& uniform) const {
    const Decl& decl = module_.decls[positions_.at(uniform.get())];
    return decl.is_opaque ? decl.value : ref(uniform);
  }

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
      if (symbol->root().kind == SymbolKind::buffer) buffers.insert(plan_.binding_of(*symbol));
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
    if (result.fault_offset) uniforms.emplace(std::pair(true, module_.decls.size()), result.fault_offset);
    result.buffers.assign(buffers.begin(), buffers.end());
    for (const auto& [order, symbol] : uniforms) {
      result.uniforms.push_back({symbol, result.uniform_bytes});
      result.uniform_bytes += slot_bytes(*symbol);
    }
    result.uniform_bytes = static_cast<std::uint32_t>(round_up(result.uniform_bytes, 8));
  }

  /// Gives each assert its code. The copies that passes make of one check share it.
  void note_checks(const Kernel& kernel, const KernelInstance& first) {
    std::map<CheckSite, std::size_t> positions;
    for (const CheckSite& site : first.sites) positions.emplace(site, positions.size());
    Checks& checks = checks_[first.set];
    checks.first_code = static_cast<std::uint32_t>(plan_.faults.size() + 1);
    std::map<std::pair<ErrorCode, CheckSite>, std::uint32_t> codes;
    walk_in_regions(kernel.body, [&](const Stmt& stmt, const std::string& regions) {
      if (stmt.kind != StmtKind::assert_ || stmt.hint == Hint::loop_budget) return;
      const CheckSite site{stmt.where, stmt.text, regions};
      const auto [code, is_new] = codes.try_emplace({stmt.fault, site}, checks.first_code + codes.size());
      plan_.fault_codes.emplace(&stmt, code->second);
      if (!is_new) return;
      const auto found = positions.find(site);
      checks.list.push_back(
          {site, stmt.fault, found == positions.end() ? std::nullopt : std::optional(found->second)});
    });
  }

  Diagnostic describe(ErrorCode fault, const CheckSite& site, const std::string& kernel) const {
    const bool stray = fault == ErrorCode::out_of_bounds;
    const char* plain_message = stray ? "an index is outside its dimension" : "an assertion failed";
    const char* advice = stray ? "guard the access, or correct the index" : "make the condition hold";
    return {.code = fault,
            .message = site.text.empty() ? plain_message : site.text,
            .fix = fmt::format(
                "{}; running the program on the reference shows which invocation fails, and on what values.",
                advice),
            .location = locate_(site.where),
            .notes = module_.callers(site.where),
            .context = fmt::format("in kernel {}{}{}", kernel, site.regions.empty() ? "" : ", region ",
                                   site.regions)};
  }

  Plan& plan_;
  const Deduplication& dedup_;
  const Module& module_;
  Locator locate_;
  std::unordered_map<const Symbol*, std::size_t> positions_;
  std::unordered_set<std::string> entries_;
  std::vector<Checks> checks_;  ///< By set of duplicates.
};

}  // namespace

std::size_t KernelPlan::position_of(std::uint32_t binding) const {
  return static_cast<std::size_t>(std::ranges::lower_bound(buffers, binding) - buffers.begin());
}

std::uint32_t Plan::binding_of(const Symbol& array) const {
  const auto found = bindings.find(&array.root());
  if (found == bindings.end()) bug("`" + array.name + "` is not a buffer of the plan");
  return found->second;
}

Plan make_plan(Module lowered, const Deduplication& dedup) {
  if (lowered.kernels.size() != dedup.firsts.size()) bug("lowering changed the number of kernels");
  Plan plan{to_program(std::move(lowered)), {}, {}, {}, {}, {}, {}, {}, {}};
  plan.buffers = plan.module().buffers();
  for (const SymbolRef& buffer : plan.buffers) plan.bindings.emplace(buffer.get(), plan.bindings.size());
  Planner(plan, dedup).run();
  plan_memory(plan);
  return plan;
}

}  // namespace kiln::ir
