#include "sampler.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include <kiln/error.h>

int Sampler::pick(const std::vector<float>& logits) {
  // One pass, whose branch is hardly ever taken. A NaN takes it too.
  auto best = logits.begin();
  bool is_finite = true;
  float highest = -HUGE_VALF;
  for (auto at = logits.begin(); at != logits.end(); ++at) {
    if (*at <= highest && *at > -HUGE_VALF) continue;
    is_finite = is_finite && std::isfinite(*at);
    best = at;
    highest = *at;
  }
  if (!is_finite)
    throw kiln::Error(kiln::ErrorCode::invalid_file, "the model gives scores that are not finite",
                      "its weights are damaged: fetch it again.");
  if (settings_.temperature == 0) return static_cast<int>(best - logits.begin());

  std::vector<int> order(logits.size());
  std::iota(order.begin(), order.end(), 0);
  const auto is_better = [&](int a, int b) { return std::pair(logits[a], b) > std::pair(logits[b], a); };
  if (settings_.top_k != 0 && settings_.top_k < std::ssize(order)) {
    std::ranges::partial_sort(order, order.begin() + settings_.top_k, is_better);
    order.resize(settings_.top_k);
  } else if (settings_.top_p < 1) {
    std::ranges::sort(order, is_better);
  }
  std::vector<double> sums(order.size());
  double sum = 0;
  for (std::size_t i = 0; i < order.size(); ++i)
    sums[i] = sum += std::exp((double{logits[order[i]]} - *best) / settings_.temperature);
  const double kept = *std::ranges::lower_bound(sums, sum * settings_.top_p);
  // The standard's distributions differ from one library to the next, but its engines do not.
  const double draw = kept * std::ldexp((random_() >> 11) + 1, -53);
  return order[std::ranges::lower_bound(sums, draw) - sums.begin()];
}
