#include "ir/runtime/profile.h"

#include <algorithm>
#include <map>

#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include "ir/core/locator.h"
#include "ir/launch/cost.h"
#include "ir/support/access.h"
#include "ir/support/tables.h"

namespace kiln {

namespace {

/// A graph's calls, or else the regions that hold the whole kernel, as an op's does.
std::vector<std::string> ops_in(const ir::Kernel& kernel) {
  std::vector<std::string> ops;
  ops.reserve(kernel.calls.size());
  for (const ir::GraphCall& call : kernel.calls) ops.push_back(call.op);
  if (ops.empty() && !kernel.body.empty() && kernel.body.back().kind == ir::StmtKind::region &&
      std::ranges::count(kernel.body, ir::StmtKind::shared, &ir::Stmt::kind) + 1 == std::ssize(kernel.body))
    ops.push_back(kernel.body.back().text);
  return ops;
}

std::string rate(double amount, double ms, std::string_view unit) {
  return ms > 0 ? ir::format_amount(amount / ms * 1000, unit) : "";
}

}  // namespace

ir::Skeleton::Skeleton(const Module& source, const Plan& plan)
    : module{source.name, source.sources, source.decls} {
  std::map<std::pair<std::uint32_t, std::vector<const void*>>, std::size_t> firsts;
  for (std::size_t i = 0; i < source.kernels.size(); ++i) {
    const Kernel& kernel = source.kernels[i];
    std::vector<const void*> sizes = {kernel.groups[0].get(), kernel.groups[1].get(), kernel.groups[2].get()};
    for (const Expr& uniform : plan.dispatches[i].uniforms) sizes.push_back(uniform->symbol.get());
    originals.push_back(
        kernel.calls.empty() ? i : firsts.try_emplace({plan.dispatches[i].kernel, sizes}, i).first->second);
    module.kernels.push_back({kernel.name, kernel.where, kernel.workgroup, kernel.groups,
                              originals[i] == i ? kernel.body : Block(), kernel.calls});
  }
}

Profile ir::make_profile(const Skeleton& skeleton, const Sizes& sizes, const Schedule& schedule,
                         std::span<const double> ms) {
  const Module& module = skeleton.module;
  const Locator locate(module);
  const std::vector<SymbolRef> buffers = module.buffers();
  std::vector<ProfileStep> steps;
  std::vector<std::pair<std::size_t, double>> timeline;
  std::map<std::string, std::size_t> positions;
  std::map<std::tuple<std::uint32_t, std::array<std::uint32_t, 3>, std::vector<std::byte>>, Cost> costs;
  for (const Step& step : schedule.steps) {
    ProfileStep own;
    Cost cost;
    std::string key;  // Equal for the repeats of a layer.
    if (step.kind == Step::Kind::fill) {
      own = {"fill " + buffers[step.index]->name, {}, locate(buffers[step.index]->where)};
      cost.bytes = static_cast<double>(schedule.buffer_bytes[step.index]);
      key = fmt::format("fill {} {}:{}", cost.bytes, brief(own.location),
                        own.location.line == 0 ? own.kernel : std::to_string(own.location.column));
    } else {
      const Kernel& kernel = module.kernels[step.dispatch];
      own = {kernel.name, ops_in(kernel), locate(kernel.where)};
      const auto [known, is_new] = costs.try_emplace({step.index, step.groups, step.uniforms});
      cost = is_new ? known->second = estimate_cost(module, skeleton.originals[step.dispatch], sizes)
                    : known->second;
      // In a graph that has been saved as text, each layer has lines of its own.
      key = fmt::format("{} {} {}", step.index, join(own.ops),
                        own.ops.empty()        ? kernel.name
                        : kernel.calls.empty() ? ""
                                               : brief(own.location));
    }
    const auto [position, is_first] = positions.try_emplace(key, steps.size());
    ProfileStep& total = is_first ? steps.emplace_back(std::move(own)) : steps[position->second];
    ++total.count;
    total.ms += timeline.emplace_back(position->second, ms[timeline.size()]).second;
    total.bytes += cost.bytes;
    total.flops = total.flops && cost.flops ? std::optional(*total.flops + *cost.flops) : std::nullopt;
  }
  return detail::Access::make<Profile>(std::move(steps), std::move(timeline));
}

std::string Profile::to_text() const {
  std::multimap<double, const ProfileStep*, std::greater<>> slowest;
  double total = 0;
  for (const ProfileStep& step : steps_) total += slowest.emplace(step.ms, &step)->first;
  std::vector<std::vector<std::string>> rows = {
      {"ms", "share", "count", "kernel", "line", "bytes", "", "arithmetic", "", "ops"}};
  for (const auto& [ms, step] : slowest) {
    rows.push_back({ir::format_ms(ms), fmt::format("{:.1f}%", total > 0 ? 100 * ms / total : 0),
                    std::to_string(step->count), step->kernel, ir::brief(step->location),
                    ir::format_amount(step->bytes, "B"), rate(step->bytes, ms, "B/s"),
                    step->flops ? ir::format_amount(*step->flops, "FLOP") : "?",
                    step->flops ? rate(*step->flops, ms, "FLOP/s") : "",
                    ir::printable_ascii(ir::join(step->ops))});
  }
  rows.push_back({ir::format_ms(total), "100%", std::to_string(timeline_.size()), "in all"});
  return ir::format_table(rows);
}

std::string Profile::to_trace() const {
  nlohmann::json events = nlohmann::json::array();
  double microseconds = 0;
  for (const auto& [position, ms] : timeline_) {
    const ProfileStep& step = steps_[position];
    events.push_back({{"name", step.kernel},
                      {"ph", "X"},
                      {"pid", 1},
                      {"tid", 1},
                      {"ts", microseconds},
                      {"dur", ms * 1000},
                      {"args", {{"ops", ir::join(step.ops)}, {"line", ir::brief(step.location)}}}});
    microseconds += ms * 1000;
  }
  return nlohmann::json{{"traceEvents", events}}.dump(-1, ' ', false,
                                                      nlohmann::json::error_handler_t::replace) +
         "\n";
}

}  // namespace kiln
