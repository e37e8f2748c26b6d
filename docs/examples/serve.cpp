#include <cstdint>
#include <cstdio>
#include <vector>

#include <kiln/kiln.h>

using kiln::f16;
using kiln::f32;
using kiln::i32;
using kiln::Tensor;
using kiln::Value;

constexpr std::int64_t blocks = 8, block_size = 2, heads = 1, depth = 2;

/// One layer of attention, whose keys are also its values.
kiln::Program layer(const kiln::Target& target) {
  kiln::Graph graph("layer");
  const Value x = graph.input("x", f32, {"batch", "tokens", heads, depth});
  const Value weight = graph.input("layers.0.q_proj.weight", f32, {depth, depth});
  const Value cache = graph.input("layers.0.cache", f16, {blocks * block_size, heads, depth});
  const Value slots = graph.input("slots", i32, {"batch", "tokens"});

  const Value rows = reshape(cast(f16, x), {-1, heads, depth});
  const Value written = scatter(cache, reshape(slots, {-1}), rows, {{"ignore_index", -1}});
  graph.update(cache, written);

  const std::vector<int> heads_first = {0, 2, 1, 3};
  const Value pages = cast(f32, transpose(reshape(written, {blocks, block_size, heads, depth}), heads_first));
  graph.output("out", paged_attention(transpose(linear(x, weight), heads_first), pages, pages,
                                      graph.input("block_table", i32, {"batch", "most_blocks"}),
                                      graph.input("key_length", i32, {"batch"}),
                                      graph.input("query_length", i32, {"batch"}), {{"causal", true}}));
  return graph.program({.target = target});
}

int main() try {
  const kiln::Device device = kiln::Device::open("cpu");
  const auto integers = [&](const std::vector<std::int32_t>& values, const kiln::Shape& shape) {
    return device.upload(Tensor::of(values, shape));
  };
  // With queries of 0, each token gets the mean of its sequence so far.
  const kiln::TensorMap model = {{"layers.0.q_proj.weight", device.zeros(f32, {depth, depth})},
                                 {"layers.0.cache", device.zeros(f16, {blocks * block_size, heads, depth})},
                                 {"lm_head.weight", device.zeros(f32, {100, depth})}};
  const kiln::Program program = layer(device.target());

  // The first sequence has three tokens, in blocks 5 and 1. The second has one, in block 3.
  const Tensor prompts = Tensor::of<float>({1, 1, 2, 2, 6, 6, 10, 10, 0, 0, 0, 0}, {2, 3, heads, depth});
  const kiln::Arguments step = {{"x", device.upload(prompts)},
                                {"slots", integers({10, 11, 2, 6, -1, -1}, {2, 3})},
                                {"block_table", integers({5, 1, 3, -1}, {2, 2})},
                                {"key_length", integers({3, 1}, {2})},
                                {"query_length", integers({3, 1}, {2})}};
  const kiln::Launch launch = device.compile(program).bind(arguments_for(program, model, step));
  launch.start();

  // Each gets one more.
  launch.rebind({{"x", device.upload(Tensor::of<float>({7, 7, 20, 20}, {2, 1, heads, depth}))},
                 {"slots", integers({3, 7}, {2, 1})},
                 {"key_length", integers({4, 2}, {2})},
                 {"query_length", integers({1, 1}, {2})}});
  launch.start();
  const std::vector<float> out = launch.outputs()["out"].to_vector<float>();
  std::printf("means: %g and %g\n", out[0], out[depth]);
} catch (const kiln::Error& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
