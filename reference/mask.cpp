#include "reference/mask.h"

#include <algorithm>
#include <cstring>
#include <numeric>

namespace kiln::reference {

namespace {

/// `lanes` may lie in `store`.
template <class Keep>
Lanes filter(Lanes lanes, std::vector<std::uint16_t>& store, const Keep& keep) {
  std::size_t count = 0;
  for (const std::uint16_t lane : lanes) {
    store[count] = lane;
    count += keep(lane) ? 1 : 0;
  }
  return {store.data(), count};
}

/// A quick test, which may fail though the condition holds for all. A true `bool` in a register is 1.
bool plainly_holds_for_all(Lanes lanes, Condition condition) {
  constexpr std::uint64_t all_true = 0x0101'0101'0101'0101;
  if (condition.stride == 0 || lanes.size() % sizeof all_true != 0 || !is_dense(lanes)) return false;
  for (std::size_t lane = lanes.front(); lane <= lanes.back(); lane += sizeof all_true) {
    if (std::memcmp(condition.values + lane, &all_true, sizeof all_true) != 0) return false;
  }
  return true;
}

}  // namespace

Mask::Mask(std::size_t lanes, std::size_t depth)
    : everyone_(lanes), exits_(lanes), frames_(depth + 1), top_(frames_.data()) {
  std::iota(everyone_.begin(), everyone_.end(), 0);
  for (Frame& frame : frames_) frame.active_store = frame.waiting_store = everyone_;
}

void Mask::reset() {
  if (exit_count_ != 0) std::ranges::fill(exits_, Exit::none);
  exit_count_ = 0;
  top_ = frames_.data();
  activate(everyone_);
}

/// The common case, such as `i < n`, in which the condition changes at most once along the active lanes.
inline std::optional<Mask::Split> Mask::split_in_two_runs(Condition condition) const {
  if (!is_dense(active_)) return std::nullopt;
  const Lanes all = Lanes(everyone_).subspan(active_.front(), active_.size());
  const bool starts_true = condition[all.front()];
  std::size_t head = all.size();
  if (condition.stride != 0) {
    const std::byte* const values = condition.values + all.front();
    if (const void* change = std::memchr(values, starts_true ? 0 : 1, all.size())) {
      head = static_cast<std::size_t>(static_cast<const std::byte*>(change) - values);
      if (std::memchr(change, starts_true ? 1 : 0, all.size() - head) != nullptr) return std::nullopt;
    }
  }
  return starts_true ? Split{all.first(head), all.subspan(head)} : Split{all.subspan(head), all.first(head)};
}

bool Mask::choose(Condition condition) {
  if (plainly_holds_for_all(active_, condition)) {
    top_->waiting = {};
    return true;
  }
  if (const auto split = split_in_two_runs(condition)) {
    top_->waiting = split->no;
    return activate(split->yes);
  }
  const Lanes taken = filter(active_, top_->active_store, [&](std::size_t lane) { return condition[lane]; });
  if (taken.empty()) {
    top_->waiting = active_;
  } else if (taken.size() == active_.size()) {
    top_->waiting = {};
  } else {
    top_->waiting = filter(active_, top_->waiting_store, [&](std::size_t lane) { return !condition[lane]; });
  }
  return activate(taken);
}

bool Mask::drop_finished(Condition condition) {
  if (plainly_holds_for_all(active_, condition)) return true;
  const auto split = split_in_two_runs(condition);
  const auto goes_on = [&](std::size_t lane) { return condition[lane]; };
  top_->waiting = split ? split->yes : filter(active_, top_->waiting_store, goes_on);
  return activate(top_->waiting);
}

bool Mask::drop_departed() {
  top_->exits_at_trip = exit_count_;
  top_->waiting = remaining(top_->waiting, Exit::continued, top_->waiting_store);
  return activate(top_->waiting);
}

bool Mask::rejoin(Exit ending) {
  const Lanes entered = (top_--)->entered;
  return activate(remaining(entered, ending, top_->active_store));
}

/// Those of `lanes` that have not left, once the exits of the kind `ending` have been undone.
Lanes Mask::remaining(Lanes lanes, Exit ending, std::vector<std::uint16_t>& store) {
  return filter(lanes, store, [&](std::size_t lane) {
    if (exits_[lane] == ending) exits_[lane] = Exit::none;
    return exits_[lane] == Exit::none;
  });
}

void Mask::leave(Exit how) {
  for (const std::uint16_t lane : active_) exits_[lane] = how;
  ++exit_count_;
  active_ = {};
}

}  // namespace kiln::reference
