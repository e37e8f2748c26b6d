#include "tests/support/checks.h"

#include <cmath>
#include <random>

#include <doctest/doctest.h>
#include <fmt/core.h>

namespace kiln::test {

Diagnostic error_of(const std::function<void()>& action) {
  try {
    action();
  } catch (const Error& error) {
    CHECK_FALSE(error.diagnostic().fix.empty());
    return error.diagnostic();
  }
  FAIL("no error was thrown");
  return {};
}

std::string difference(const TensorMap& actual, const TensorMap& expected) {
  if (actual.size() != expected.size())
    return fmt::format("{} tensors, not {}", actual.size(), expected.size());
  for (const auto& [name, tensor] : expected) {
    if (!actual.contains(name)) return name + " is missing";
    const Tensor got = actual[name].to_host();
    const Tensor want = tensor.to_host();
    if (got.dtype() != want.dtype() || got.shape() != want.shape()) return name + " differs in type or shape";
    if (std::ranges::equal(got.bytes(), want.bytes())) continue;
    for (std::size_t i = 0; i < want.size(); ++i) {
      const Scalar a = got.get(i);
      const Scalar b = want.get(i);
      if (a == b || (std::isnan(a.to_double()) && std::isnan(b.to_double()))) continue;
      return fmt::format("{}[{}] is {}, not {}", name, i, a.to_string(), b.to_string());
    }
  }
  return "";
}

Tensor random_tensor(DType type, Shape shape, std::uint64_t seed) {
  Tensor tensor(type, std::move(shape));
  std::mt19937_64 random(seed);
  for (std::size_t i = 0; i < tensor.size(); ++i) {
    const std::uint64_t bits = random();
    const double real = std::ldexp(static_cast<double>(bits >> 11), -51) - 2;
    tensor.set(i, is_float(type) ? Scalar(real).cast(type)
                                 : Scalar::from_bits(type, type == boolean ? bits & 1 : bits));
  }
  return tensor;
}

}  // namespace kiln::test
