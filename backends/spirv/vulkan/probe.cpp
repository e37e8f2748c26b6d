#include "backends/spirv/vulkan/probe.h"

#include <cmath>
#include <limits>

namespace kiln::vulkan {

namespace {

constexpr std::string_view probe_text = R"(program probe {
  type F = f32
  param n: u32
  buffer a: read F[n]
  buffer b: read F[n]
  buffer product: write F[n]
  buffer residue: write F[n]
  buffer quotient: write F[n]
  buffer root: write F[n]
  kernel main workgroup(64) groups(n / 64) {
    let i = global_id.x
    product[i] = a[i] * b[i]
    residue[i] = fma(a[i], b[i], -1)
    quotient[i] = a[i] / b[i]
    root[i] = sqrt(a[i])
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
  const std::span<Float> residue = results["residue"].data<Float>();
  const std::span<Float> quotient = results["quotient"].data<Float>();
  const std::span<Float> root = results["root"].data<Float>();
  numerics.keeps_subnormals &=
      results["product"].get(0) == Scalar(6 * std::numeric_limits<Float>::denorm_min());
  for (std::size_t i = 1; i < a.size(); ++i) {
    numerics.fused_fma &= residue[i] == std::fma(a[i], b[i], Float{-1});
    numerics.exact_division &= quotient[i] == a[i] / b[i] && root[i] == std::sqrt(a[i]);
  }
}

}  // namespace

Numerics probe_numerics(const Device& device, const Abilities& abilities) {
  const bool has_f64 = abilities.features.contains(spirv::Feature::float64);
  Numerics numerics;
  if (!abilities.is_lavapipe) {
    const spirv::Profile& profile = abilities.profile;
    numerics = {
        .fused_fma = false,
        .keeps_subnormals = profile.f32.preserve_subnormals && (!has_f64 || profile.f64.preserve_subnormals),
        .exact_division = false};
  }
  probe<float>(device, numerics);
  if (has_f64) probe<double>(device, numerics);
  return numerics;
}

}  // namespace kiln::vulkan
