#include <cmath>
#include <limits>
#include <set>

#include <doctest/doctest.h>
#include <kiln/compare.h>
#include <kiln/program.h>
#include <kiln/tensor.h>

#include "tests/support/checks.h"

using namespace kiln;
using namespace kiln::test;
using Ints = std::vector<int>;

namespace {

Tensor matrix() { return Tensor::of<int>({0, 1, 2, 3, 4, 5}, {2, 3}); }

bool agree(const Tensor& actual, const Tensor& expected, const Tolerance& tolerance) {
  return !compare({{"t", actual}}, {{"t", expected}}, tolerance);
}

}  // namespace

TEST_CASE("views show the same memory in another order") {
  const Tensor m = matrix();
  CHECK_EQ(m.transpose(0, -1).to_vector<int>(), Ints{0, 3, 1, 4, 2, 5});
  CHECK_EQ(m.slice(1, 0, 3, 2).to_vector<int>(), Ints{0, 2, 3, 5});
  CHECK_EQ(m.slice(1, 1, 2).expand({2, 2, 2}).to_vector<int>(), Ints{1, 1, 4, 4, 1, 1, 4, 4});
  CHECK_EQ(m.slice(1, 2, 3, std::numeric_limits<std::int64_t>::max()).to_vector<int>(), Ints{2, 5});
  CHECK_EQ(m.slice(0, 2, 2).shape(), Shape{0, 3});
  CHECK(m.slice(0, 1, 2).transpose(0, 1).is_contiguous());
  CHECK_FALSE(m.slice(1, 0, 2).is_contiguous());
  m.slice(0, 1, 2).reshape({3}).set(1, 40.5);
  m.slice(1, 0, 1).copy_from(Tensor::of<int>({7, 8}, {2, 1}));
  CHECK_EQ(m.to_vector<int>(), Ints{7, 1, 2, 8, 40, 5});
}

TEST_CASE("a copy between overlapping views reads before it writes") {
  const Tensor square = Tensor::of<int>({1, 2, 3, 4}, {2, 2});
  square.copy_from(square.transpose(0, 1));
  CHECK_EQ(square.to_vector<int>(), Ints{1, 3, 2, 4});
}

TEST_CASE("a borrowed tensor is the caller's memory") {
  std::vector<float> values = {1, 2.5F, 3e10F};
  const Tensor tensor = Tensor::borrow(values.data(), f32, {3});
  tensor.set(0, -1);
  CHECK_EQ(values[0], -1);
  CHECK_EQ(tensor.cast(i32).to_vector<int>(), Ints{-1, 2, 2147483647});
  CHECK_EQ(error_of([&] { Tensor::borrow(tensor.bytes().data() + 1, f32, {1}); }).code,
           ErrorCode::invalid_argument);
}

TEST_CASE("misuse of a tensor is an error") {
  const Tensor m = matrix();
  CHECK_EQ(error_of([] { Tensor(f32, {-1}); }).code, ErrorCode::invalid_size);
  CHECK_EQ(error_of([] { Tensor(f32, {1LL << 40, 1LL << 40}); }).code, ErrorCode::invalid_size);
  CHECK_EQ(error_of([] { Tensor(f64, {1LL << 50}); }).code, ErrorCode::out_of_memory);
  CHECK_EQ(error_of([] { Tensor::of<int>({1}, {2}); }).code, ErrorCode::shape_mismatch);
  CHECK_EQ(error_of([&] { m.reshape({4}); }).code, ErrorCode::shape_mismatch);
  CHECK_EQ(error_of([&] { m.expand({2, 4}); }).code, ErrorCode::shape_mismatch);
  CHECK_EQ(error_of([&] { m.transpose(0, 1).reshape({6}); }).code, ErrorCode::invalid_argument);
  CHECK_EQ(error_of([&] { m.transpose(0, 1).get(0); }).code, ErrorCode::invalid_argument);
  CHECK_EQ(error_of([&] { m.transpose(0, 2); }).code, ErrorCode::invalid_argument);
  CHECK_EQ(error_of([&] { m.slice(0, 1, 3); }).code, ErrorCode::invalid_argument);
  CHECK_EQ(error_of([&] { m.get(6); }).code, ErrorCode::invalid_argument);
  CHECK_EQ(error_of([&] { m.data<float>(); }).code, ErrorCode::type_mismatch);
  CHECK_EQ(error_of([&] { m.expand({2, 2, 3}).copy_from(Tensor(i32, {2, 2, 3})); }).code,
           ErrorCode::aliasing);
}

TEST_CASE("large tensors are zeroed and aligned, and start at different places in a page") {
  std::vector<Tensor> tensors;
  std::set<std::uintptr_t> places;
  for (int i = 0; i < 8; ++i) {
    const Tensor& tensor = tensors.emplace_back(f32, Shape{1 << 21});
    const auto address = reinterpret_cast<std::uintptr_t>(tensor.bytes().data());
    CHECK_EQ(address % 64, 0);
    CHECK_EQ(tensor.get(tensor.size() - 1).bits(), 0);
    places.insert(address % 4096);
  }
  CHECK_GT(places.size(), 1);
}

TEST_CASE("a TensorMap keeps its order") {
  TensorMap map = {{"zeta", matrix()}, {"alpha", matrix()}};
  map.set("zeta", Tensor::of({1.0}));
  CHECK_EQ(map.size(), 2);
  CHECK_EQ(map.begin()->second.dtype(), f64);
  CHECK_EQ(error_of([&] { map["alpah"]; }).fix, "did you mean `alpha`?");
}

TEST_CASE("a tolerance is the sum of its three terms") {
  const Tensor expected = Tensor::of({100.0, 1.0});
  const Tensor actual = Tensor::of({100.0, 1.5});
  CHECK(agree(actual, expected, {.atol = 0.5}));
  CHECK_FALSE(agree(actual, expected, {.rtol = 0.4}));
  CHECK(agree(actual, expected, {.rtol = 0.25, .atol = 0.25}));
  CHECK(agree(actual, expected, {.of_largest = 0.006}));
  CHECK_FALSE(agree(actual, expected, {.of_largest = 0.004}));
}

TEST_CASE("no tolerance hides a NaN, an infinity or a wrong integer") {
  const double inf = std::numeric_limits<double>::infinity();
  const double nan = std::nan("");
  const Tolerance loose{.rtol = 1, .atol = 0.5, .of_largest = 1};
  CHECK(agree(Tensor::of({nan, inf}), Tensor::of({-nan, inf}), {}));
  CHECK_FALSE(agree(Tensor::of({nan}), Tensor::of({1.0}), loose));
  CHECK_FALSE(agree(Tensor::of({1.0}), Tensor::of({inf}), loose));
  CHECK_FALSE(agree(Tensor::of({inf, 9.0}), Tensor::of({inf, 1.0}), loose));
  CHECK_FALSE(agree(Tensor::of({-0.0}), Tensor::of({0.0}), {}));
  CHECK(agree(Tensor::of({-0.0}), Tensor::of({0.0}), loose));
  CHECK_FALSE(agree(Tensor::of({1LL << 60}), Tensor::of({(1LL << 60) + 1}), loose));
  CHECK(agree(Tensor::of({-1}), Tensor::of({1}), {.atol = 2}));
}

TEST_CASE("a difference names its first and its worst element") {
  const auto found = compare({{"m", Tensor::of<int>({0, 2, 2, 3, 4, 9}, {2, 3})}}, {{"m", matrix()}});
  REQUIRE(found);
  CHECK_EQ(found->message, "m[0, 1] is 2, not 1 (2 of 6 elements differ; at worst, m[1, 2] is 9, not 5)");
  CHECK_EQ(compare({}, {{"m", matrix()}})->message, "`m` is missing");
  CHECK_EQ(compare({{"m", matrix().reshape({6})}}, {{"m", matrix()}})->message,
           "`m` is i32[6], not i32[2, 3]");
}

TEST_CASE("a tensor or a program that was moved from is refused") {
  std::vector tensors = {matrix()};
  const Tensor kept = std::move(tensors[0]);
  const Tensor& gone = tensors[0];
  std::vector programs = {parse("program p {}")};
  const Program program = std::move(programs[0]);
  for (const std::function<void()>& use : std::vector<std::function<void()>>{
           [&] { gone.to_host(); }, [&] { gone.get(0); }, [&] { gone.device(); }, [&] { gone.cast(f64); },
           [&] { gone.reshape({1}).get(0); }, [&] { Tensor(i32, {}).copy_from(gone); },
           [&] { gone.copy_from(Tensor(i32, {})); }, [&] { programs[0].to_text(); },
           [&] { programs[0].name(); }}) {
    CHECK(error_of(use).message.ends_with("moved from"));
  }
  tensors[0] = kept;
  CHECK_EQ(gone.get(5), Scalar(5));
}
