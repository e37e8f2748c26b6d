#include "backends/ptx/cuda/card.h"

#include <algorithm>
#include <ranges>

#include <fmt/core.h>
#include <kiln/error.h>

namespace kiln::cuda {

namespace {

constexpr std::string_view asking = "describe its GPUs";

/// `driver` is 12040 for CUDA 12.4. PTX's version has run four ahead of it since 11.0, but it stood still for
/// 12.6.
int newest_ptx(int driver) {
  const int major = driver / 1000;
  const int minor = std::min(driver % 1000 / 10, 9);
  return (major - 4) * 10 + (major == 12 && minor >= 6 ? minor - 1 : minor);
}

Card describe(const Api& api, int ordinal, int driver) {
  Card card{.ordinal = ordinal};
  api.check(api.cuDeviceGet(&card.handle, ordinal), asking);
  const auto attribute = [&](int which) {
    int value = 0;
    api.check(api.cuDeviceGetAttribute(&value, which, card.handle), asking);
    return value;
  };
  card.capability = attribute(device_capability_major) * 10 + attribute(device_capability_minor);
  card.multiprocessors = attribute(device_multiprocessors);
  card.ptx_version = newest_ptx(driver);
  int which = device_max_grid_x;
  for (std::uint32_t& most : card.max_grid) most = static_cast<std::uint32_t>(attribute(which++));
  card.shared_bytes = static_cast<std::uint64_t>(attribute(device_max_shared_bytes));
  std::array<char, 256> name = {};
  api.check(api.cuDeviceGetName(name.data(), name.size() - 1, card.handle), asking);
  card.description =
      fmt::format("{} (sm_{}, CUDA {}.{})", name.data(), card.capability, driver / 1000, driver % 1000 / 10);
  return card;
}

}  // namespace

bool Card::runs(const ptx::Architecture& architecture) const {
  return ptx::capability_of(architecture) <= capability && architecture.ptx_version <= ptx_version;
}

const ptx::Architecture& Card::architecture(const std::string& name) const {
  for (const ptx::Architecture& each : std::views::reverse(ptx::all_architectures())) {
    if (runs(each) && (name.empty() || &each == &ptx::architecture_named(name))) return each;
  }
  throw Error(ErrorCode::unsupported,
              fmt::format("{} cannot run PTX for {}", description, ptx::architecture_named(name).name),
              "leave the architecture out, so that the device chooses it.");
}

std::vector<Card> usable_cards(const Api& api) {
  int driver = 0;
  int count = 0;
  api.check(api.cuDriverGetVersion(&driver), asking);
  api.check(api.cuDeviceGetCount(&count), asking);
  if (count == 0) api.check(Result::no_device, asking);
  const ptx::Architecture& oldest = ptx::all_architectures().front();
  std::vector<Card> cards;
  std::string refused;
  for (int ordinal = 0; ordinal < count; ++ordinal) {
    Card card = describe(api, ordinal, driver);
    if (card.runs(oldest)) {
      cards.push_back(std::move(card));
    } else {
      refused = card.description;
    }
  }
  if (!cards.empty()) return cards;
  throw Error(ErrorCode::unavailable,
              fmt::format("{} is too old: kiln needs {} and CUDA 11.0", refused, oldest.name),
              "use a newer GPU or driver, or the `vulkan` back end.");
}

}  // namespace kiln::cuda
