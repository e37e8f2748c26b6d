#include "ir/launch/scratch.h"

#include <algorithm>
#include <map>
#include <tuple>

#include "ir/eval/known_sizes.h"

namespace kiln::ir {

namespace {

/// The first and the last dispatch that touch a buffer.
struct Lifetime {
  std::uint32_t first = 0;
  std::uint32_t last = 0;
};

using Lifetimes = std::vector<std::optional<Lifetime>>;

Lifetimes lifetimes_of(const Plan& plan) {
  Lifetimes lifetimes(plan.buffers.size());
  for (std::uint32_t now = 0; now < plan.dispatches.size(); ++now) {
    for (const std::uint32_t binding : plan.dispatches[now].buffers) {
      lifetimes[binding] = {lifetimes[binding] ? lifetimes[binding]->first : now, now};
    }
  }
  return lifetimes;
}

std::vector<Fill> fills_of(const Plan& plan, const Lifetimes& lifetimes) {
  std::vector<Fill> fills;
  for (const Decl& decl : plan.module().decls) {
    if (decl.kind != DeclKind::buffer || !decl.value) continue;
    const std::uint32_t binding = plan.binding_of(*decl.symbol);
    const bool is_scratch = decl.symbol->access == BufferAccess::scratch;
    if (is_scratch && !lifetimes[binding]) continue;
    fills.push_back({binding, *as_constant(decl.value), is_scratch ? lifetimes[binding]->first : 0});
  }
  std::ranges::sort(fills, {}, [](const Fill& fill) { return std::pair(fill.before, fill.binding); });
  return fills;
}

/// When a slot is in use.
class Timetable {
 public:
  bool is_free(Lifetime wanted) const {
    const auto next = first_by_last_.lower_bound(wanted.first);
    return next == first_by_last_.end() || next->second > wanted.last;
  }
  void book(Lifetime lifetime) { first_by_last_.emplace(lifetime.last, lifetime.first); }

 private:
  std::map<std::uint32_t, std::uint32_t> first_by_last_;
};

/// The largest buffers choose first, and each takes the smallest slot that is free for its whole life. A
/// wrong guess at the sizes can waste memory, but no more than not sharing would.
std::vector<ScratchSlot> slots_of(const Plan& plan, const Lifetimes& lifetimes) {
  constexpr std::uint32_t typical_param = 128;
  constexpr std::size_t max_tries = 512;  // Keeps the search linear.
  const KnownSizes elements = known_sizes(plan.module(), Scalar(typical_param));
  std::vector<std::tuple<double, std::uint32_t, std::uint32_t>> queue;
  for (std::uint32_t binding = 0; binding < plan.buffers.size(); ++binding) {
    const Symbol& buffer = *plan.buffers[binding];
    if (buffer.access != BufferAccess::scratch || !lifetimes[binding]) continue;
    const double bytes =
        static_cast<double>(elements.at(&buffer)) * static_cast<double>(size_of(buffer.type));
    queue.emplace_back(-bytes, lifetimes[binding]->first, binding);
  }
  std::ranges::sort(queue);

  std::vector<ScratchSlot> slots;
  std::vector<Timetable> timetables;
  for (const auto& [rank, first, binding] : queue) {
    const Lifetime lifetime = *lifetimes[binding];
    std::size_t chosen = slots.size();
    for (std::size_t back = 1; back <= std::min(slots.size(), max_tries) && chosen == slots.size(); ++back) {
      if (timetables[slots.size() - back].is_free(lifetime)) chosen = slots.size() - back;
    }
    if (chosen == slots.size()) {
      slots.emplace_back();
      timetables.emplace_back();
    }
    slots[chosen].push_back(binding);
    timetables[chosen].book(lifetime);
  }
  return slots;
}

}  // namespace

void plan_memory(Plan& plan) {
  const Lifetimes lifetimes = lifetimes_of(plan);
  plan.fills = fills_of(plan, lifetimes);
  plan.scratch_slots = slots_of(plan, lifetimes);
}

}  // namespace kiln::ir
