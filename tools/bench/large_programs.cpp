#include "tools/bench/large_programs.h"

#include <cmath>

#include <fmt/core.h>

namespace kiln::bench {

namespace {

/// `line` for each number below `count`, which stands for its `{0}`.
std::string repeated(int count, std::string_view line) {
  std::string text;
  for (int i = 0; i < count; ++i) text += fmt::format(fmt::runtime(line), i);
  return text;
}

std::string program_of(const std::string& body, const std::string& buffers = "buffer y: write u32[n] = 0") {
  return fmt::format(
      "program large {{\n param n: u32\n buffer x: read u32[n]\n {}\n"
      " kernel main workgroup(64) groups(ceil_div(n, 64)) {{\n let i = global_id.x\n if i >= n {{ return }}\n"
      " var s = x[i]\n{} }}\n}}\n",
      buffers, body);
}

std::string returns(int count) {
  return program_of(repeated(count, "if s == {0} {{ return }}\n s = s * 3 + {0}\n") + "y[i] = s\n");
}

std::string loops(int count) {
  return program_of(repeated(count, "for j{0} in 0..n {{\n s = s * 3 + j{0}\n") + repeated(count, "}}\n") +
                    "y[i] = s\n");
}

std::string branches(int count) {
  return program_of(repeated(count, "if s % 5 == {0} % 3 {{ y[i] = s }}\n s = s * 3 + {0}\n"));
}

std::string variables(int count) {
  return program_of(repeated(count, "var v{0} = s + {0}\n") + "for j in 0..x[i] {\n" +
                    repeated(count, "v{0} = v{0} * s + j\n") + "}\n" + repeated(count, "s = s ^ v{0}\n") +
                    "y[i] = s\n");
}

std::string terms(int count) {
  return program_of("let f = f32(s)\n y[i] = u32(f" + repeated(count, " + f * {0}") + ")\n");
}

std::string row_stores(int count) {
  return program_of(fmt::format("unroll for j in 0..{} {{ y[i, j] = s + j }}\n", count),
                    fmt::format("buffer y: write u32[n, {}]", count));
}

std::string network(int weights) {
  const auto width = static_cast<int>(std::lround(std::sqrt(weights / 3.0)));
  return program_of(
      fmt::format(R"(var a: f32[{0}] = f32(s)
    var b: f32[{0}] = 0
    unroll for l in 0..3 {{
      unroll for o in 0..{0} {{
        var t = 0.0
        unroll for j in 0..{0} {{ t = fma(w[l, o, j], a[j], t) }}
        b[o] = max(t, 0.125 * t)
      }}
      unroll for j in 0..{0} {{ a[j] = b[j] }}
    }}
    y[i] = u32(a[0])
)",
                  width),
      fmt::format("buffer w: scratch f32[3, {0}, {0}] = 0.03125\n buffer y: write u32[n]", width));
}

}  // namespace

std::vector<LargeKernel> large_kernels() {
  return {{"early returns", 400, returns},
          {"nested loops", 250, loops},
          {"branches", 4000, branches},
          {"variables across a divergent loop", 5000, variables},
          {"terms in a sum", 40000, terms},
          {"unrolled stores along a row", 128, row_stores},
          {"unrolled weights of a network", 3072, network}};
}

Program transformer(int layers, bool with_gradients, const Target& target) {
  constexpr int width = 576;
  constexpr int head = 64;
  constexpr int hidden = 1536;
  Graph graph("transformer");
  std::vector<Value> weights;
  const auto weight = [&](const std::vector<Dim>& shape) {
    return weights.emplace_back(graph.input(fmt::format("w{}", weights.size()), f32, shape));
  };
  const Value cos = graph.input("cosines", f32, {"tokens", head / 2});
  const Value sin = graph.input("sines", f32, {"tokens", head / 2});
  const Value table = weight({49152, width});
  Value x = embedding(graph.input("ids", i32, {"tokens"}), table);
  for (int layer = 0; layer < layers; ++layer) {
    const Value normed = rms_norm(x, weight({width}));
    const auto heads = [&](int count) {
      return transpose(reshape(linear(normed, weight({count * head, width})), {"tokens", count, head}),
                       {1, 0, 2});
    };
    const Value q = call("rope", {heads(9), cos, sin});
    const Value k = call("rope", {heads(3), cos, sin});
    const Value mixed = attention(q, k, heads(3), {}, {}, {{"causal", true}});
    x = x + linear(reshape(transpose(mixed, {1, 0, 2}), {"tokens", width}), weight({width, width}));
    const Value again = rms_norm(x, weight({width}));
    const Value gate = silu(linear(again, weight({hidden, width})));
    const Value up = linear(again, weight({hidden, width}));
    x = x + linear(gate * up, weight({width, hidden}));
  }
  const Value logits = linear(rms_norm(x, weight({width})), table);
  graph.output("logits", logits);
  if (with_gradients) {
    const std::vector<Value> slopes =
        gradients(cross_entropy(logits, graph.input("next", i32, {"tokens"})), weights);
    for (std::size_t i = 0; i < weights.size(); ++i) graph.update(weights[i], weights[i] - 0.01 * slopes[i]);
  }
  return graph.program({.target = target});
}

Arguments transformer_inputs(const Program& program, std::int64_t tokens, bool with_weights) {
  Arguments arguments;
  for (const BufferInfo& buffer : program.buffers()) {
    if (buffer.access != BufferAccess::read || (buffer.name.starts_with('w') && !with_weights)) continue;
    Shape shape;
    for (const std::string& dim : buffer.dims) shape.push_back(dim == "tokens" ? tokens : std::stoll(dim));
    arguments.push_back({buffer.name, Tensor(buffer.type, shape)});
  }
  return arguments;
}

Program recurrent_net(int steps) {
  constexpr int batch = 32;
  constexpr int width = 64;
  Graph graph("recurrent");
  const Value x = graph.input("x", f32, {steps, batch, width});
  const std::vector<Value> weights = {graph.input("u", f32, {width, width}),
                                      graph.input("w", f32, {width, width})};
  Value state = graph.input("initial", f32, {batch, width});
  for (int t = 0; t < steps; ++t)
    state = tanh(linear(reshape(slice(x, 0, {t, t + 1}), {batch, width}), weights[0]) +
                 linear(state, weights[1]));
  const std::vector<Value> slopes = gradients(sum(state), weights);
  graph.output("grad_u", slopes[0]);
  graph.output("grad_w", slopes[1]);
  return graph.program({.target = Target::cpu()});
}

Program slices_gradient(int slices, int elements) {
  const std::int64_t each = elements / slices;
  Graph graph("slices");
  const Value x = graph.input("x", f32, {each * slices});
  Value loss = graph.constant(f32, 0);
  for (int i = 0; i < slices; ++i) {
    const Value part = slice(x, 0, {i * each, (i + 1) * each});
    loss = loss + sum(part * part);
  }
  graph.output("grad_x", gradients(loss, {x})[0]);
  return graph.program({.target = Target::cpu()});
}

}  // namespace kiln::bench
