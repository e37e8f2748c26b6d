#include <kiln/target.h>

#include <unistd.h>

#include <algorithm>
#include <bit>
#include <charconv>
#include <ranges>

#include <fmt/core.h>
#include <kiln/error.h>

#include "ir/core/reject.h"
#include "ir/support/messages.h"
#include "ir/support/parallel.h"

namespace kiln {

namespace {

constexpr std::array<std::string_view, 3> kinds = {"cpu", "vulkan", "cuda"};

struct FeatureRow {
  std::string_view name;
  /// By kind: `y` or `n` where that is settled, and `+` or `-` for a default that a target may change.
  /// `?` is a `-` that the target's text leaves out, or for `warpgroups` what `sm` implies.
  std::string_view by_kind;
};

/// By Target::Feature.
constexpr auto features = std::to_array<FeatureRow>({
    {"simt", "nyy"},
    {"shuffles", "n-+"},
    {"wide_accesses", "n-+"},
    {"int64", "y-y"},
    {"scalef", "-nn"},
    {"driver_unrolls", "nyn"},
    {"matrix_units", "n-+"},
    {"partial_subgroups", "nny"},
    {"integer_dot", "n-y"},
    {"invariant", "???"},
    {"warpgroups", "nn?"},
});

struct NumberRow {
  std::string_view name;
  std::string_view settable;  ///< By kind: `y` or `n`.
  std::array<int, 3> defaults;
  int min, max;
  bool is_power_of_two = false;
};

constexpr int kib = 1024;

/// In the order of Target's accessors.
constexpr auto numbers = std::to_array<NumberRow>({
    {"lanes", "ynn", {4, 1, 1}, 4, 16, true},
    {"registers", "ynn", {16, 0, 0}, 8, 64},
    {"l2", "ynn", {512 * kib, 0, 0}, 64 * kib, 64 * kib * kib},
    {"sm", "nny", {0, 0, 80}, 75, 999},
    {"subgroup", "nyn", {0, 32, 32}, 1, 128, true},
    {"invocations", "nyy", {1024, 128, 1024}, 128, 1024},
    {"shared", "nyy", {kib * kib, 16 * kib, 48 * kib}, 16 * kib, kib * kib},
    {"cores", "yyy", {4, 128, 128}, 1, 4096},
    {"assume", "yyy", {512, 4096, 4096}, 1, 1 << 20},
});

constexpr auto cards = std::to_array<std::pair<std::string_view, std::string_view>>({
    {"t4", "cuda,sm=75,cores=40,shared=65536"},
    {"a100", "cuda,sm=80,cores=108,shared=166912"},
    {"rtx3090", "cuda,sm=86,cores=82,shared=101376"},
    {"rtx4090", "cuda,sm=89,cores=128,shared=101376"},
    {"h100", "cuda,sm=90,cores=132,shared=232448"},
    {"b200", "cuda,sm=100,cores=148,shared=232448"},
    {"rtx5090", "cuda,sm=120,cores=170,shared=101376"},
});

bool is_optional(char state) { return state == '+' || state == '-' || state == '?'; }

Target typical_host() {
#if defined(__x86_64__)
  if (__builtin_cpu_supports("avx512f")) return Target::cpu(16, 32);
  return Target::cpu(__builtin_cpu_supports("avx") ? 8 : 4, 16);
#else
  return Target::cpu(4, 32);
#endif
}

Target base_named(std::string_view name) {
  if (name == "cpu") return Target::cpu();
  if (name == "vulkan") return Target::vulkan();
  if (name == "cuda") return Target::cuda();
  std::vector<std::string> known(kinds.begin(), kinds.end());
  for (const auto& [card, text] : cards) {
    if (card == name) return Target::named(text);
    known.emplace_back(card);
  }
  throw Error(ErrorCode::unknown_name, "there is no target " + ir::in_quotes(name), ir::suggest(name, known));
}

}  // namespace

Target::Target(Kind kind) : kind_(kind) {
  const auto column = static_cast<std::size_t>(kind);
  for (std::size_t i = 0; i < features.size(); ++i) {
    if (features[i].by_kind[column] == 'y' || features[i].by_kind[column] == '+') features_ |= 1U << i;
  }
  for (std::size_t i = 0; i < numbers.size(); ++i) numbers_.at(i) = numbers[i].defaults[column];
}

Target Target::cpu() {
  static const Target here = [] {
    Target target = typical_host();
    target.change(fmt::format("cores={}", std::min<std::size_t>(ir::thread_count(0), 4096)));
    if (const long l2 = sysconf(_SC_LEVEL2_CACHE_SIZE); l2 > 0)
      target.change(fmt::format("l2={}", std::clamp<long>(l2, 64L * kib, 64L * kib * kib)));
    return target;
  }();
  return here;
}

Target Target::cpu(int lanes, int registers) {
  if ((lanes != 4 && lanes != 8 && lanes != 16) || registers < 8 || registers > 64) {
    throw Error(ErrorCode::invalid_argument,
                fmt::format("there is no tiling for {} vector registers of {} lanes", registers, lanes),
                "give 4, 8 or 16 lanes, and then 8 to 64 registers: AVX2 is `Target::cpu(8, 16)`.");
  }
  Target target(Kind::cpu);
  target.numbers_[0] = lanes;
  target.numbers_[1] = registers;
  if (lanes < 16) return target;
  target.change("+scalef");
  target.change("l2=1048576");
  return target;
}

Target Target::vulkan() { return Target(Kind::vulkan); }

Target Target::cuda() { return Target(Kind::cuda); }

Target Target::named(std::string_view text) {
  std::optional<Target> target;
  for (const auto part : std::views::split(text, ',')) {
    std::string_view item(part.begin(), part.end());
    while (item.starts_with(' ')) item.remove_prefix(1);
    while (item.ends_with(' ')) item.remove_suffix(1);
    target ? target->change(item) : void(target = base_named(item));
  }
  if (!target) return base_named(text);
  // The units of older cards lack the shapes and types that kiln uses.
  if (target->kind_ == Kind::cuda && target->compute_capability() < 80) target->change("-matrix_units");
  if (target->has(Feature::warpgroups) &&
      (target->compute_capability() != 90 || !target->has(Feature::matrix_units)))
    target->change("-warpgroups");
  return *target;
}

void Target::change(std::string_view item) {
  const auto column = static_cast<std::size_t>(kind_);
  const std::string_view key = item.substr(0, item.find('='));
  std::vector<std::string> known;
  for (std::size_t i = 0; i < numbers.size(); ++i) {
    const NumberRow& row = numbers[i];
    if (row.settable[column] != 'y') continue;
    known.emplace_back(row.name);
    if (key != row.name) continue;
    const std::string digits(item.substr(std::min(key.size() + 1, item.size())));
    int& value = numbers_.at(i);
    const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), value);
    if (key == "sm") change(value == 90 ? "+warpgroups" : "-warpgroups");
    if (error == std::errc() && *end == '\0' && value >= row.min && value <= row.max &&
        (!row.is_power_of_two || std::has_single_bit(static_cast<unsigned>(value))))
      return;
    throw Error(ErrorCode::invalid_argument, "a target cannot have " + ir::in_quotes(item),
                fmt::format("write `{}=N`, with {} from {} to {}.", key,
                            row.is_power_of_two ? "a power of two" : "a whole number", row.min, row.max));
  }
  for (std::size_t i = 0; i < features.size(); ++i) {
    if (!is_optional(features[i].by_kind[column])) continue;
    for (const char sign : {'+', '-'}) {
      if (item != known.emplace_back(sign + std::string(features[i].name))) continue;
      features_ = sign == '+' ? features_ | 1U << i : features_ & ~(1U << i);
      return;
    }
  }
  throw Error(ErrorCode::unknown_name,
              fmt::format("a {} target has no setting {}", name(), ir::in_quotes(key)),
              ir::suggest(key, known));
}

std::string Target::to_string() const {
  const auto column = static_cast<std::size_t>(kind_);
  std::string text(name());
  for (std::size_t i = 0; i < numbers.size(); ++i) {
    if (numbers[i].settable[column] == 'y') text += fmt::format(",{}={}", numbers[i].name, numbers_.at(i));
  }
  for (std::size_t i = 0; i < features.size(); ++i) {
    const char state = features[i].by_kind[column];
    const bool is_on = has(static_cast<Feature>(i));
    const bool is_implied = static_cast<Feature>(i) == Feature::warpgroups && compute_capability() == 90;
    if (is_optional(state) && (is_on != is_implied || state != '?'))
      text += fmt::format(",{}{}", is_on ? '+' : '-', features[i].name);
  }
  return text;
}

std::string_view Target::name() const { return kinds.at(static_cast<std::size_t>(kind_)); }

}  // namespace kiln
