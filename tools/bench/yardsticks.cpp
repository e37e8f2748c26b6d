// The loops that find the processor's limits. Built for the host's own instruction set; Python times them.

#include <array>
#include <cstddef>
#include <cstring>

namespace {

#if defined(__AVX512F__)
constexpr std::size_t lanes = 16;
#elif defined(__AVX__)
constexpr std::size_t lanes = 8;
#else
constexpr std::size_t lanes = 4;
#endif
using Vector [[gnu::vector_size(lanes * sizeof(float))]] = float;
using Vector256 [[gnu::vector_size(32)]] = float;

// Enough independent chains to hide an FMA's latency, and few enough for 16 registers.
constexpr std::size_t chains = 12;

// As a template argument, a bare Vector would lose its attribute.
struct Sum {
  Vector value;
};
struct Sum256 {
  Vector256 value;
};
using Sums = std::array<Sum, chains>;

Vector load(const float* data) {
  Vector vector;
  std::memcpy(&vector, data, sizeof vector);
  return vector;
}

template <class T>
float total(const std::array<T, chains>& sums) {
  float result = 0;
  for (const T& sum : sums) {
    for (std::size_t lane = 0; lane < sizeof(T) / sizeof(float); ++lane) result += sum.value[lane];
  }
  return result;
}

template <class T>
float multiply_add(std::size_t flops, float factor) {
  std::array<T, chains> sums{};
  for (std::size_t i = 0; i < chains; ++i) sums[i].value += static_cast<float>(i);
  for (std::size_t trip = 0; trip < flops / (2 * sizeof sums / sizeof(float)); ++trip) {
#pragma GCC unroll 12
    for (T& sum : sums) sum.value = sum.value * factor + 1.0F;
  }
  return total(sums);
}

}  // namespace

extern "C" {

/// Does about `flops` operations in the widest registers. `factor` lies between 0 and 1.
float kiln_multiply_add(std::size_t flops, float factor) { return multiply_add<Sum>(flops, factor); }
float kiln_multiply_add_256(std::size_t flops, float factor) { return multiply_add<Sum256>(flops, factor); }

/// Reads the array, as several streams at once.
float kiln_read(const float* data, std::size_t count) {
  constexpr std::size_t streams = 4;
  const std::size_t length = count / streams;
  Sums sums{};
  for (std::size_t i = 0; i + lanes <= length; i += lanes) {
#pragma GCC unroll 4
    for (std::size_t stream = 0; stream < streams; ++stream)
      sums[stream].value += load(data + stream * length + i);
  }
  return total(sums);
}

/// Reads and writes the array.
void kiln_update(float* data, std::size_t count) {
  for (std::size_t i = 0; i + lanes <= count; i += lanes) {
    const Vector updated = load(data + i) + 1.0F;
    std::memcpy(data + i, &updated, sizeof updated);
  }
}
}
