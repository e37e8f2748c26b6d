// Shapes that would leave one invocation of a GPU with all the work. Debian's lavapipe refuses such a loop.

#include <doctest/doctest.h>
#include <kiln/kiln.h>

#include "tests/ops/places.h"
#include "tests/support/builtin_ops.h"
#include "tests/support/checks.h"

namespace kiln::test {
namespace {

using Floats = std::vector<float>;

/// Small whole numbers, whose sums are exact in any order.
Tensor whole_numbers(const Shape& shape) {
  const Tensor tensor(f32, shape);
  for (std::size_t i = 0; i < tensor.size(); ++i)
    tensor.data<float>()[i] = static_cast<float>(i * i % 61) - 30;
  return tensor;
}

struct Window {
  std::int64_t height, width, tall, wide, padding;
};

TEST_CASE("pooling over a large window matches a loop") {
  for (const Window& w : {Window{256, 256, 256, 256, 0}, {1, 70'000, 1, 70'000, 0}, {70, 90, 40, 33, 9}}) {
    INFO(w.tall, " by ", w.wide);
    const Tensor image = whole_numbers({1, w.height, w.width});
    const std::int64_t rows = (w.height + 2 * w.padding) / w.tall,
                       columns = (w.width + 2 * w.padding) / w.wide;
    Floats sums(rows * columns), maxima(rows * columns, -99), slopes(image.size());
    std::vector<std::int64_t> positions(rows * columns);
    for (std::int64_t i = 0; i < w.height * w.width; ++i) {
      const std::int64_t row = (i / w.width + w.padding) / w.tall,
                         column = (i % w.width + w.padding) / w.wide;
      if (row >= rows || column >= columns) continue;
      const std::int64_t window = row * columns + column;
      const float x = image.data<float>()[i];
      sums[window] += x;
      slopes[i] = static_cast<float>(window * window % 61 - 30);
      if (x > maxima[window]) std::tie(maxima[window], positions[window]) = std::pair(x, i);
    }
    Attributes summing = {{"kernel_size", {w.tall, w.wide}}, {"padding", w.padding}}, finding = summing;
    summing.set("divisor_override", 1);
    finding.set("return_indices", true);
    in_each_place([&](const Place& place) {
      CHECK_EQ(place.run(op("avg_pool2d"), {{"input", image}}, summing)["out"].to_vector<float>(), sums);
      const TensorMap found = place.run(op("max_pool2d"), {{"input", image}}, finding);
      CHECK_EQ(found["out"].to_vector<float>(), maxima);
      CHECK_EQ(found["indices"].to_vector<std::int64_t>(), positions);
      const OpInputs inputs = {{"input", image}, {"grad_out", whole_numbers({1, rows, columns})}};
      CHECK(place.run(op("avg_pool2d_backward"), inputs, summing)["grad_input"].to_vector<float>() == slopes);
    });
  }
}

TEST_CASE("a few large windows that overlap match a loop") {
  const Tensor image = whole_numbers({1, 258, 259});
  const Tensor given = whole_numbers({1, 3, 4});
  Floats sums(12), slopes(image.size());
  for (std::size_t window = 0; window < 12; ++window) {
    for (std::size_t tap = 0; tap < 65'536; ++tap) {
      const std::size_t pixel = (window / 4 + tap / 256) * 259 + window % 4 + tap % 256;
      sums[window] += image.data<float>()[pixel];
      slopes[pixel] += given.data<float>()[window];
    }
  }
  const Attributes attributes = {{"kernel_size", 256}, {"stride", 1}, {"divisor_override", 1}};
  in_each_place([&](const Place& place) {
    CHECK_EQ(place.run(op("avg_pool2d"), {{"input", image}}, attributes)["out"].to_vector<float>(), sums);
    const TensorMap found =
        place.run(op("avg_pool2d_backward"), {{"input", image}, {"grad_out", given}}, attributes);
    CHECK(found["grad_input"].to_vector<float>() == slopes);
  });
}

TEST_CASE("scatter_add along two long lines matches a loop") {
  constexpr std::int64_t length = 66'000;
  const Tensor input = whole_numbers({3, 5}), terms = whole_numbers({2, length}), index(i32, {2, length});
  Floats expected = input.to_vector<float>();
  for (std::int64_t i = 0; i < 2 * length; ++i) {
    index.set(i, i * i % 5);
    expected[i / length * 5 + i * i % 5] += terms.data<float>()[i];
  }
  in_each_place([&](const Place& place) {
    const TensorMap found =
        place.run(op("scatter_add"), {{"input", input}, {"index", index}, {"src", terms}}, {{"axis", 1}});
    CHECK_EQ(found["out"].to_vector<float>(), expected);
  });
}

TEST_CASE("the gradient of an embedding whose tokens are nearly all one matches a loop") {
  for (const auto& [count, others] : {std::pair{65'536, 0}, {5'000, 12}}) {
    const Tensor ids(i64, {count});
    const Tensor slopes = whole_numbers({count, 2});
    Floats expected(80);
    for (std::int64_t i = 0; i < count; ++i) {
      const std::int64_t id = others > 0 && i % others > 1 ? i * i % 37 : 3;
      ids.set(i, id);
      for (const int column : {0, 1}) expected[2 * id + column] += slopes.data<float>()[2 * i + column];
    }
    const OpInputs inputs = {{"input", ids}, {"weight", Tensor(f32, {40, 2})}, {"grad_out", slopes}};
    in_each_place([&](const Place& place) {
      CHECK_EQ(place.run(op("embedding_backward"), inputs)["grad_weight"].to_vector<float>(), expected);
    });
  }
}

}  // namespace
}  // namespace kiln::test
