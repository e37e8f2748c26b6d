#include "reference/warps.h"

#include <algorithm>

namespace kiln::reference {

namespace {

/// The first element of each active lane of a warp.
using Request = std::span<std::uint32_t>;

/// Sorts them, and gives the distinct ones.
Request distinct(Request values) {
  if (!std::ranges::is_sorted(values)) std::ranges::sort(values);
  return {values.begin(), std::ranges::unique(values).begin()};
}

std::optional<std::uint32_t> stride_of(Request request) {
  if (request.size() < 2) return std::nullopt;
  const std::int64_t step = std::int64_t{request[1]} - request[0];
  if (request.size() > 2 && std::int64_t{request[2]} - request[1] != step) return std::nullopt;
  return static_cast<std::uint32_t>(std::abs(step));
}

/// An access is aligned to its own size, so it lies in one sector.
void count_sectors(Count& count, Request request, std::uint64_t size, std::uint64_t bytes) {
  request = distinct(request);
  for (std::size_t i = 0; i < request.size(); ++i)
    count.cost += i == 0 || request[i] * size / sector_bytes != request[i - 1] * size / sector_bytes ? 1 : 0;
  count.least += (request.size() * bytes + sector_bytes - 1) / sector_bytes;
}

/// A lane's further words lie in the banks after its first, and conflict just as often.
void count_turns(Count& count, Request phase, std::uint32_t size, bool is_atomic) {
  constexpr std::uint32_t banks = 32;
  for (std::uint32_t& element : phase) element = element * size / 4;
  std::array<std::uint8_t, banks> turns = {};
  for (const std::uint32_t word : is_atomic ? phase : distinct(phase)) ++turns[word % banks];
  count.cost += std::ranges::max(turns);
  ++count.least;
}

/// Calls `visit` with the positions at which each run of `length` invocations starts and ends among `lanes`.
template <class Visit>
void each_run(Lanes lanes, std::uint32_t length, const Visit& visit) {
  for (std::size_t first = 0, end = 0; first < lanes.size(); first = end) {
    const std::uint32_t limit = (lanes[first] / length + 1) * length;
    while (end < lanes.size() && lanes[end] < limit) ++end;
    visit(first, end);
  }
}

}  // namespace

void Count::operator+=(const Count& other) {
  lanes += other.lanes;
  requests += other.requests;
  cost += other.cost;
  least += other.least;
  worst = std::max(worst, other.worst);
}

void count_warps(Count& count, const Site& site, const ir::Symbol& array, Lanes lanes,
                 const Elements& elements) {
  const auto size = static_cast<std::uint32_t>(size_of(array.type));
  const std::uint32_t bytes = size * site.width;
  each_run(lanes, warp_lanes, [&](std::size_t first, std::size_t end) {
    std::array<std::uint32_t, warp_lanes> held;
    const Request request(held.data(), end - first);
    for (std::size_t i = first; i < end; ++i) request[i - first] = elements[i];
    Count own{.requests = 1, .worst = {0, stride_of(request)}};
    if (array.kind == ir::SymbolKind::shared_array) {
      each_run(lanes.subspan(first, end - first), 128 / std::max(bytes, 4U),
               [&](std::size_t from, std::size_t to) {
                 count_turns(own, request.subspan(from, to - from), size,
                             site.access == ir::AccessKind::atomic);
               });
    } else {
      count_sectors(own, request, size, bytes);
    }
    own.worst.first = own.cost - own.least;
    count += own;
  });
}

}  // namespace kiln::reference
