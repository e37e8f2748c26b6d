#include "reference/shadow.h"

#include <algorithm>
#include <array>

#include "ir/core/module.h"
#include "reference/simd.h"

namespace kiln::reference {

namespace {

bool changes_nothing(std::span<const std::uint64_t> words, ContiguousAccess run, Clock clock) {
  const auto changes = [=](std::size_t i) {
    const Shadow shadow(words[i]);
    return (shadow.is_repeat(run.touch, run.first_lane + i, clock) ? 0U : std::uint64_t{1}) &
           (shadow.is_settled_in_group(run.touch, clock) ? 0U : std::uint64_t{1});
  };
  if (changes(0) != 0) return false;
  std::uint64_t any = 0;
  for (std::size_t i = 0; i < words.size(); ++i) any |= changes(i);
  return any == 0;
}

template <bool is_shared, bool reads>
bool update(std::span<std::uint64_t> words, ContiguousAccess run, Clock clock) {
  const Touch touch = reads ? Touch::read : Touch::write;
  const std::uint64_t needs_value = run.needs_value ? ~std::uint64_t{0} : 0;
  std::array<std::uint64_t, ir::limits::invocations> updated;
  std::uint64_t faults = 0;
  for (std::size_t i = 0; i < words.size(); ++i) {
    const Shadow before = is_shared ? Shadow(words[i]).within_group(clock) : Shadow(words[i]);
    const Shadow after = before.after(touch, run.first_lane + i, clock);
    faults |= after.race_bits() | (before.unwritten_bit() & needs_value);
    updated[i] = after.word();
  }
  if (faults == 0) std::copy_n(updated.begin(), words.size(), words.begin());
  return faults == 0;
}

bool record(std::span<std::uint64_t> words, ContiguousAccess run, const Clock* clock) {
  if (changes_nothing(words, run, *clock)) return true;
  if (run.touch == Touch::read) {
    return run.is_shared ? update<true, true>(words, run, *clock) : update<false, true>(words, run, *clock);
  }
  return run.is_shared ? update<true, false>(words, run, *clock) : update<false, false>(words, run, *clock);
}

}  // namespace

bool record_contiguous(std::span<std::uint64_t> words, ContiguousAccess run, const Clock& clock) {
  return with_simd<record>(words, run, &clock);
}

}  // namespace kiln::reference
