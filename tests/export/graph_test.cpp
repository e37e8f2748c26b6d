// A graph exports like any program.

#include <fmt/core.h>
#include <kiln/kiln.h>

#include "tests/export/exported.h"
#include "tests/support/checks.h"
#include "tests/support/devices.h"

namespace kiln::test {
namespace {

/// One step of training a small network, for any batch, with the weights updated in place.
class Training {
 public:
  explicit Training(int blocks) {
    constexpr std::int64_t width = 24;
    const Value images = graph_.input("images", f32, {"batch", 3, 10, 14});
    const Value labels = graph_.input("labels", i32, {"batch"});
    const Value features = max_pool2d(relu(conv2d(images, weight({width, 3, 3, 3}), {}, {{"padding", 1}})),
                                      {{"kernel_size", 2}});
    Value x = transpose(reshape(features, {"batch", 1, width, 35}), {0, 1, 3, 2});
    for (int i = 0; i < blocks; ++i) {
      const Value normal = layer_norm(x, weight({width}), weight({width}));
      x = x + attention(linear(normal, weight({width, width})), normal, normal);
      x = x + gelu(linear(rms_norm(x), weight({width, width}), weight({width})));
    }
    const Value loss =
        cross_entropy(linear(reshape(x, {"batch", 35 * width}), weight({5, 35 * width})), labels);
    graph_.output("loss", loss);
    const std::vector<Value> slopes = gradients(loss, weights_);
    for (std::size_t i = 0; i < slopes.size(); ++i)
      graph_.update(weights_[i], weights_[i] - 0.01 * slopes[i]);
  }

  Program program(const Target& target) const { return graph_.program({.target = target}); }

  Arguments arguments(std::int64_t batch) const {
    const Tensor labels = random_tensor(i32, {batch}, 1);
    for (std::int32_t& label : labels.data<std::int32_t>()) label &= 3;
    Arguments all = given_;
    all.insert(all.end(), {{"images", random_tensor(f32, {batch, 3, 10, 14}, 2)}, {"labels", labels}});
    return all;
  }

 private:
  Value weight(const Shape& shape) {
    const Tensor values = random_tensor(f32, shape, 3 + given_.size());
    for (float& value : values.data<float>()) value /= 8;
    given_.push_back({fmt::format("w{}", given_.size()), values});
    return weights_.emplace_back(graph_.input(given_.back().name, values));
  }

  Graph graph_{"step"};
  std::vector<Value> weights_;
  Arguments given_;
};

void check_training(const std::string& backend, const Target& target, const std::string& processor = "") {
  const Training training(is_full_run() ? 4 : 1);
  const Program program = training.program(target);
  const Client client(program, backend, {.arch = processor});
  const Executable jit = device(backend).compile(program);
  for (const int batch : {1, 3}) {
    const Arguments arguments = training.arguments(batch);
    const TensorMap expected = jit.run(arguments);
    CHECK_GT(expected["loss"].get(0).to_double(), 0);
    CHECK_EQ(difference(client.run(arguments, batch == 1), expected), "");
  }
}

TEST_CASE("a training step on the host" * doctest::skip(is_left_out("cpu"))) {
  check_training("cpu", Target::cpu());
}
TEST_CASE("a training step on NEON" * doctest::skip(is_left_out("cpu"))) {
  check_training("cpu", Target::cpu(4, 32), "cortex-a72");
}
TEST_CASE("a training step through the CUDA driver" * doctest::skip(is_left_out("cuda"))) {
  check_training("cuda", Target::cuda());
}
TEST_CASE("a training step on Vulkan" * doctest::skip(is_left_out("vulkan"))) {
  check_training("vulkan", Target::vulkan());
}

}  // namespace
}  // namespace kiln::test
