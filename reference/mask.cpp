#include "reference/mask.h"

#include <algorithm>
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
  active_ = everyone_;
}

bool Mask::choose(Condition condition) {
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
  top_->waiting = filter(active_, top_->waiting_store, [&](std::size_t lane) { return condition[lane]; });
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
