#include "reference/watch.h"

#include <algorithm>

namespace kiln::reference {

namespace {

bool race(const Access& a, const Access& b) {
  if (a.touch == b.touch && a.touch != Touch::write) return false;
  return a.place.group != b.place.group || (a.time == b.time && !a.is_by_party_of(b));
}

}  // namespace

void Watch::see(const Access& access) {
  if (!recent_.empty() && recent_.front().time != access.time) recent_.clear();
  for (const std::vector<Access>* seen : {&recent_, &firsts_}) {
    // An earlier write explains more than an earlier read does, so the newest is preferred.
    const auto other =
        std::find_if(seen->rbegin(), seen->rend(), [&](const Access& a) { return race(a, access); });
    if (other != seen->rend()) throw Fault{data_race(access, &*other)};
  }
  const auto same_kind = [&](const Access& other) { return other.touch == access.touch; };
  const auto repeated = [&](const Access& other) { return same_kind(other) && other.is_by_party_of(access); };
  if (std::ranges::none_of(firsts_, same_kind)) firsts_.push_back(access);
  if (std::ranges::count_if(recent_, same_kind) < 2 && std::ranges::none_of(recent_, repeated)) {
    recent_.push_back(access);
  }
}

}  // namespace kiln::reference
