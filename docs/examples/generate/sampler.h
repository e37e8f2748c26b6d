#pragma once

#include <random>
#include <vector>

struct Sampling {
  float temperature = 0;  ///< 0 takes the likeliest token.
  int top_k = 0;          ///< 0 keeps them all.
  float top_p = 1;
  int seed = 0;
};

/// Divides the logits by the temperature, keeps the best `top_k`, then the fewest of those whose chances
/// reach `top_p`, and draws one.
class Sampler {
 public:
  explicit Sampler(const Sampling& settings) : settings_(settings), random_(settings.seed) {}

  int pick(const std::vector<float>& logits);

 private:
  Sampling settings_;
  std::mt19937_64 random_;
};
