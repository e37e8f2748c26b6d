#include "backends/spirv/vulkan/probe.h"

#include <cmath>
#include <limits>

#include "ir/support/float_mode.h"

namespace kiln::vulkan {

namespace {

// A device need allow a kernel no more than four buffers.
constexpr std::string_view probe_text = R"(program probe {
  type F = f32
  param n: u32
  buffer a: read F[n]
  buffer b: read F[n]
  buffer results: write F[n, 4]
  kernel main workgroup(64) groups(n / 64) {
    let i = global_id.x
    results[i, 0] = a[i] * b[i]
    results[i, 1] = fma(a[i], b[i], -1)
    results[i, 2] = a[i] / b[i]
    results[i, 3] = sqrt(a[i])
  }
})";

/// Clears each field of `numerics` that does not hold for `Float`.
template <class Float>
void probe(const Device& device, Numerics& numerics) {
  // The first sample is subnormal. In the others b is near 1 / a, so only a fused fma finds a * b - 1.
  std::vector<Float> a = {3 * std::numeric_limits<Float>::denorm_min()};
  std::vector<Float> b = {2};
  while (a.size() < 1024) {
    a.push_back(static_cast<Float>(a.size()) / 7);
    b.push_back(1 / a.back());
  }
  const Program program =
      parse(probe_text, {.overrides = {{"F", std::string(kiln::name_of(dtype_of<Float>()))}}});
  const TensorMap results = device.compile(program).run({{"a", Tensor::of(a)}, {"b", Tensor::of(b)}});
  const std::span<Float> found = results["results"].data<Float>();
  numerics.keeps_subnormals &=
      results["results"].get(0) == Scalar(6 * std::numeric_limits<Float>::denorm_min());
  for (std::size_t i = 1; i < a.size(); ++i) {
    numerics.fused_fma &= found[4 * i + 1] == std::fma(a[i], b[i], Float{-1});
    numerics.exact_division &= found[4 * i + 2] == a[i] / b[i] && found[4 * i + 3] == std::sqrt(a[i]);
  }
}

}  // namespace

Numerics probe_numerics(const Device& device, const Capabilities& capabilities) {
  using spirv::Feature;
  const ir::DefaultFloatMode mode;
  const bool has_f32 = capabilities.features.contains(Feature::specials32);
  const bool has_f64 =
      capabilities.features.contains(Feature::float64) && capabilities.features.contains(Feature::specials64);
  Numerics numerics;
  // Samples do settle `fma`: SPIR-V has a driver compute every one that is `NoContraction` alike. But an
  // approximate division is right for most operands, and subnormals may be flushed here and not there.
  if (!capabilities.is_lavapipe) {
    const spirv::Profile& profile = capabilities.profile;
    // The mode does not bind GLSL's `Fma`.
    const auto keeps = [&](const spirv::FloatModes& modes, int width) {
      return !modes.preserve_subnormals.empty() && profile.exact_fma.contains(width);
    };
    numerics.keeps_subnormals = keeps(profile.f32, 32) && (!has_f64 || keeps(profile.f64, 64));
    numerics.exact_division = false;
  }
  if (has_f32) probe<float>(device, numerics);
  if (has_f64) probe<double>(device, numerics);
  return numerics;
}

}  // namespace kiln::vulkan
