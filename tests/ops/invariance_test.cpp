// With invariance, nothing but a result's own operands changes its bits.

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <map>
#include <numeric>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <vector>

#include <doctest/doctest.h>
#include <kiln/kiln.h>

#include "ops/core/tuning.h"
#include "tests/support/builtin_ops.h"
#include "tests/support/checks.h"
#include "tests/support/devices.h"

namespace kiln::test {
namespace {

using detail::TuningTable;

constexpr auto machines = std::to_array(
    {"cpu,lanes=8,registers=16,l2=524288,cores=2", "cpu,lanes=16,registers=32,l2=2097152,cores=64",
     "cpu,lanes=4,registers=32,l2=65536,cores=1", "h100", "vulkan,subgroup=64,cores=4"});

/// Integers are indices below 3, and bytes are small enough that a half float made of two is finite.
Tensor sample(DType type, const Shape& shape, std::uint64_t seed) {
  Tensor tensor = random_tensor(type, shape, seed);
  if (is_float(type) || type == boolean) return tensor;
  const std::vector<std::uint8_t> bytes = random_tensor(u8, shape, seed).to_vector<std::uint8_t>();
  for (std::size_t i = 0; i < bytes.size(); ++i) tensor.set(i, bytes[i] % (type == u8 ? 61 : 3));
  return tensor;
}

/// An op on tensors. A dimension such as `n300` is 300, and may be left to the launch. So may `batch`, which
/// is the first axis of each result.
struct Use {
  std::string id;
  std::vector<std::string> types;  // Of the inputs, in order; empty for one that is left out.
  Attributes attributes = {};

  static constexpr std::int64_t batch = 5;

  /// With only the last `members` of the batch.
  TensorMap tensors(std::int64_t members = batch) const {
    TensorMap all;
    for (const auto& [name, input] : specs()) {
      const auto& spec = std::get<TensorSpec>(input);
      Shape shape;
      bool has_batch = false;
      for (const TensorSpec::Dim& dim : spec.shape) {
        const std::string* word = std::get_if<std::string>(&dim);
        has_batch = has_batch || (word != nullptr && *word == "batch");
        shape.push_back(word == nullptr    ? std::get<0>(dim)
                        : *word == "batch" ? batch
                                           : std::stoi(word->substr(1)));
      }
      Tensor tensor = sample(spec.dtype, shape, all.size());
      if (name == "log_decay")
        tensor =
            registry().run("log", {{"input", registry().run("sigmoid", {{"input", tensor}})["out"]}})["out"];
      all.set(name, has_batch ? tensor.slice(0, batch - members, batch).to_host() : tensor);
    }
    return all;
  }

  OpInputs specs() const {
    OpInputs all;
    for (std::size_t i = 0; i < types.size(); ++i) {
      if (!types[i].empty()) all.emplace(op(id).inputs.at(i).name, TensorSpec::parse(types[i]));
    }
    return all;
  }

  bool has_batch() const { return has(types[0], "batch"); }

  TensorMap run(const TensorMap& given, const BuildOptions& options, bool at_launch = false,
                const std::string& backend = "reference") const {
    const OpProgram built(op(id), at_launch ? specs() : to_inputs(given), attributes, options);
    return run_on(backend, built.program(), built.arguments(to_inputs(given)));
  }
};

/// Every way in which the library adds, at sizes where its usual tilings differ.
std::vector<Use> sums() {
  const std::string keys = "f32[batch,n2,n150,20]", heads = "f32[batch,n9,40]", gates = "f32[batch,n9]";
  return {
      {"matmul", {"f32[batch,n1100]", "f32[n1100,n37]"}},
      {"matmul", {"f64[batch,n9,n300]", "f64[batch,n3,n300]"}, {{"transpose_rhs", true}}},
      {"matmul", {"f32[n40,n700]", "f32[n700,n40]"}},
      {"linear", {"f32[batch,1300]", "f32[70,1300]", "f32[70]"}},
      {"quantized_linear", {"f32[batch,640]", "u8[37,360]"}, {{"format", "q4_0"}}},
      {"quantized_linear",
       {"f32[batch,1280]", "u8[37,1360]"},
       {{"format", "q8_0"}, {"quantize_input", true}}},
      {"conv2d", {"f32[batch,13,n7,n6]", "f32[18,13,3,3]", "f32[18]"}, {{"padding", 1}}},
      {"conv2d", {"f32[batch,6,n9,n8]", "f32[6,1,3,3]", "f32[6]"}, {{"groups", 6}, {"stride", 2}}},
      {"conv_transpose2d", {"f32[batch,9,n4,n5]", "f32[9,4,3,3]", "f32[4]"}, {{"stride", 2}}},
      {"attention", {"f32[batch,n4,n1,20]", keys, keys}, {{"return_logsumexp", true}}},
      {"attention", {"f32[batch,n2,n21,20]", keys, keys, "f32[n21,n150]"}},
      {"attention",
       {"f32[n1,n140,24]", "f32[n1,n140,24]", "f32[n1,n140,72]"},
       {{"causal", true}, {"window", 50}, {"softcap", 3}}},
      {"softmax", {"f32[batch,n1000]"}},
      {"softmax", {"f32[batch,n300,n9]"}, {{"axis", 1}}},
      {"log_softmax", {"f32[batch,n7,n19]"}},
      {"logsumexp", {"f32[batch,n40,n9000]"}, {{"axes", 2}}},
      {"layer_norm", {"f32[batch,n100]", "f32[n100]", "f32[n100]"}},
      {"rms_norm", {"f32[batch,n3,n576]", "f32[n576]"}},
      {"group_norm", {"f32[batch,6,n5,n9]", "f32[6]", "f32[6]"}, {{"groups", 2}}},
      {"batch_norm", {"f32[n7,3,n50]", "f32[3]", "f32[3]"}, {{"training", true}}},
      {"cross_entropy", {"f32[batch,n700]", "i64[batch]"}, {{"reduction", "none"}, {"label_smoothing", 0.1}}},
      {"cross_entropy", {"f32[n900,n11]", "i64[n900]", "f32[n11]"}},
      {"sum", {"f32[n8300,n9]"}, {{"axes", 0}}},
      {"sum", {"f32[batch,n6,n3,n70]"}, {{"axes", {1, 3}}}},
      {"mean", {"f64[batch,n17000]"}, {{"axes", 1}}},
      {"mse", {"f32[n30,n700]", "f32[n30,n700]"}},
      {"smooth_l1", {"f32[n21000]", "f32[n21000]"}},
      {"huber", {"f32[n21000]", "f32[n21000]"}},
      {"bce_with_logits", {"f32[n21000]", "f32[n21000]"}},
      {"cumsum", {"f32[batch,n4200]"}},
      {"avg_pool2d", {"f32[batch,n1,40,40]"}, {{"kernel_size", 40}}},
      {"scatter_add", {"f32[3,n2]", "i32[n4300]", "f32[n4300,n2]"}, {{"axis", 0}}},
      {"gated_delta", {heads, heads, heads, gates, gates, "f32[batch,40,40]"}},
  };
}

BuildOptions invariant_on(const std::string& machine) {
  return {.target = Target::named(machine), .invariant = true};
}

TensorMap last_members(const TensorMap& results) {
  TensorMap last;
  for (const auto& [name, tensor] : results)
    last.set(name, tensor.slice(0, Use::batch - 1, Use::batch).to_host());
  return last;
}

TEST_CASE("a sum's bits do not depend on the target, the batch, or when its sizes are given") {
  if (is_left_out("cpu")) return;
  for (const Use& use : sums()) {
    INFO(use.id, " of ", use.types[0]);
    const TensorMap all = use.tensors(), one = use.tensors(1);
    const TensorMap expected = use.run(all, invariant_on(machines[0]));
    const TensorMap usual = use.run(all, {.target = Target::named(machines[0])});
    const auto error = compare(expected, usual, {.of_largest = 2e-5});
    CHECK_EQ(error ? error->message : "", "");
    bool usually_differs = false;
    for (const std::string machine : machines) {
      INFO("for ", machine);
      CHECK_EQ(difference(use.run(all, invariant_on(machine)), expected), "");
      if (use.has_batch())
        CHECK_EQ(difference(use.run(one, invariant_on(machine)), last_members(expected)), "");
      CHECK_EQ(difference(use.run(use.has_batch() ? one : all, invariant_on(machine), true),
                          use.has_batch() ? last_members(expected) : expected),
               "");
      usually_differs =
          usually_differs || !difference(use.run(all, {.target = Target::named(machine)}), usual).empty();
    }
    CHECK(usually_differs);
  }
}

TEST_CASE("nor on the device, or on which inputs are constant") {
  for (const Use& use : sums()) {
    const TensorMap given = use.tensors(use.id == "logsumexp" ? 1 : Use::batch);
    const TensorMap expected = use.run(given, invariant_on(machines[0]));
    for (const std::string backend : {"cpu", "cuda"}) {
      if (is_left_out(backend)) continue;
      INFO(use.id, " of ", use.types[0], " on ", backend);
      BuildOptions options = {.target = device(backend).target(), .invariant = true};
      CHECK_EQ(difference(use.run(given, options, false, backend), expected), "");
      if (use.id != "matmul" && !use.id.ends_with("linear") && !use.id.starts_with("conv")) continue;
      options.constant = {op(use.id).inputs[1].name};
      CHECK_EQ(difference(use.run(given, options, false, backend), expected), "");
    }
  }
}

TEST_CASE("nor on a tuning") {
  if (is_left_out("cpu")) return;
  int tried = 0;
  for (const Use& use : sums()) {
    const TensorMap given = use.tensors(1);
    const TensorMap expected = use.run(given, invariant_on(machines[0]));
    for (const std::string machine : {machines[0], machines[3]}) {
      const Target target = Target::named(machine + ",+invariant");
      std::map<std::string, std::vector<std::string>> choices;
      TuningTable watched;
      watched.observer = [&](const std::string& problem, const std::vector<std::string>& configs, bool) {
        choices.emplace(problem, configs);
      };
      std::set<std::string> programs = {OpProgram(op(use.id), to_inputs(given), use.attributes,
                                                  {.target = target, .tuning = watched.share()})
                                            .program()
                                            .to_text()};
      for (const auto& [problem, configs] : choices) {
        for (const std::string& config : std::span(configs).subspan(1)) {
          INFO(problem, ": ", config);
          TuningTable table;
          table.entries[{target.to_string(), problem}] = {config};
          const OpProgram built(op(use.id), to_inputs(given), use.attributes,
                                {.target = target, .tuning = table.share()});
          if (!programs.insert(built.program().to_text()).second) continue;
          CHECK_EQ(difference(evaluate(built.program(), built.arguments(to_inputs(given))), expected), "");
          ++tried;
        }
      }
    }
  }
  CHECK_GT(tried, 100);
}

/// The op's first fixture, with random data and its axes as long as the op and a short test allow.
TensorMap enlarged(const OpDef& def) {
  const Fixture& fixture = def.fixtures[0];
  for (const std::int64_t scale : {1500, 33, 7, 3}) {
    std::map<std::string, Shape> shapes;
    double largest = 0;
    for (const auto& [name, tensor] : fixture.inputs) {
      double size = 1;
      for (const std::int64_t dim : tensor.shape())
        size *= static_cast<double>(shapes[name].emplace_back(dim > 1 ? dim * scale : dim));
      largest = std::max(largest, size);
    }
    // Operands that broadcast would give a far larger result.
    const auto is_like_first = [&](const auto& each) { return each.second == shapes.begin()->second; };
    if (largest > 20'000 || (scale > 100 && !std::ranges::all_of(shapes, is_like_first))) continue;
    TensorMap inputs;
    for (const auto& [name, tensor] : fixture.inputs)
      inputs.set(name, sample(tensor.dtype(), shapes[name], inputs.size()));
    try {
      registry().run(def.id, to_inputs(inputs), fixture.attributes);
      return inputs;
    } catch (const Error&) {
      continue;  // These sizes do not fit together.
    }
  }
  return fixture.inputs;
}

TEST_CASE("every op passes its fixtures, and every forward op has the same bits on every target") {
  if (is_left_out("cpu")) return;
  std::set<std::string> backwards;
  for (const std::string& id : registry().ids()) backwards.insert(op(id).backward);
  for (const std::string& id : registry().ids()) {
    INFO(id);
    for (const std::string base : {"cpu", "cuda"})
      CHECK_NOTHROW(check(op(id), Target::named(base + ",+invariant")));
    if (backwards.contains(id)) continue;
    const Use use = {id, {}, op(id).fixtures[0].attributes};
    const TensorMap given = enlarged(op(id));
    const TensorMap expected = use.run(given, invariant_on(machines[0]));
    for (const std::string machine : {machines[1], machines[3]})
      CHECK_EQ(difference(use.run(given, invariant_on(machine)), expected), "");
  }
}

TEST_CASE("half types keep off the matrix units") {
  const std::string heads = "f16[2,64,32]";
  for (const Use& use :
       {Use{"matmul", {"bf16[64,96]", "bf16[96,64]"}}, Use{"attention", {heads, heads, heads}},
        Use{"conv2d", {"f16[1,32,8,8]", "f16[32,32,3,3]"}}}) {
    INFO(use.id);
    const auto uses_units = [&](bool invariant) {
      const OpProgram built(op(use.id), use.specs(), {},
                            {.target = Target::named("h100"), .invariant = invariant});
      return has(built.program().to_text(), "tile_product");
    };
    CHECK(uses_units(false));
    CHECK_FALSE(uses_units(true));
    CHECK_EQ(
        difference(use.run(use.tensors(), invariant_on("h100")), use.run(use.tensors(), invariant_on("cpu"))),
        "");
  }
}

/// The manual's order for one part.
float in_chains(std::span<const float> terms) {
  std::array<float, 32> chains = {};
  for (std::size_t i = 0; i < terms.size(); ++i) chains.at(i % chains.size()) += terms[i];
  for (std::size_t half = chains.size() / 2; half > 0; half /= 2) {
    for (std::size_t i = 0; i < half; ++i) chains.at(i) += chains.at(i + half);
  }
  return chains[0];
}

TEST_CASE("the orders are those in the manual") {
  constexpr std::size_t length = 300'000, part = 8192;
  const Tensor x = random_tensor(f32, {length}, 1), y = random_tensor(f32, {length}, 2);
  const std::span<const float> terms = x.data<float>(), others = y.data<float>();
  std::vector<float> parts;
  for (std::size_t first = 0; first < length; first += part)
    parts.push_back(in_chains(terms.subspan(first, std::min(part, length - first))));
  float chain = 0;
  for (std::size_t i = 0; i < 20'000; ++i) chain = std::fma(terms[i], others[i], chain);
  // The product underflows to -0, which a tile's padding must not change.
  const Tensor tiny = Tensor::of<float>({1e-30F}), negative = Tensor::of<float>({-1e-30F});
  for (const std::string machine : {"cpu", "cuda"}) {
    const auto result = [&](const char* id, const TensorMap& given) {
      return Use{id, {}}.run(given, invariant_on(machine))["out"].to_vector<float>()[0];
    };
    CHECK_EQ(result("sum", {{"input", x}}), in_chains(parts));
    CHECK_EQ(result("matmul", {{"lhs", x.slice(0, 0, 20'000)}, {"rhs", y.slice(0, 0, 20'000)}}), chain);
    CHECK(std::signbit(result("matmul", {{"lhs", tiny}, {"rhs", negative}})));
  }
}

/// One layer of a language model, which gives a row for each token.
class Layer {
 public:
  static constexpr std::int64_t tokens = 150, width = 96, heads = 4, key_heads = 2, depth = width / heads;

  Layer(const std::string& backend, GraphOptions options, std::int64_t cache, const Attributes& attributes) {
    Graph graph("layer");
    const auto keep = [&](const std::string& name, const Tensor& tensor) {
      tensors_.set(name, device(backend).upload(tensor));
      return graph.input(name, tensor);
    };
    const auto project = [&](const Value& x, const std::string& name, std::int64_t outputs) {
      return linear(x, keep(name, random_tensor(f32, {outputs, width}, tensors_.size()))) * 0.1;
    };
    const Value x = graph.input("x", f32, {"count", width}), start = graph.input("start", i32, {1});
    const Value h = rms_norm(x, keep("norm", random_tensor(f32, {width}, 0)));
    const auto by_head = [&](const std::string& name, std::int64_t count) {
      return transpose(reshape(project(h, name, count * depth), {"count", count, depth}), {1, 0, 2});
    };
    const auto cached = [&](const std::string& name) {
      const Value fresh = by_head(name, key_heads);
      const Value old = keep(name + "_cache", Tensor(f32, {key_heads, cache, depth}));
      Value filled = update_slice(old, fresh, start, {{"axis", 1}});
      graph.update(old, filled);
      return filled;
    };
    const Value q = by_head("q", heads), k = cached("k"), v = cached("v");
    const Value seen = attention(q, k, v, {}, graph.input("end", i32, {1}), attributes);
    const Value y = x + project(silu(reshape(transpose(seen, {1, 0, 2}), {"count", width})), "o", width);
    graph.output("y", log_softmax(y) / sum(y * y, {{"axes", 1}, {"keepdim", true}}));
    options.target = device(backend).target();
    compiled_ = device(backend).compile(graph.program(options));
    backend_ = backend;
  }

  /// The rows of all the tokens, which it reads in chunks of these lengths, over and over.
  TensorMap read(const std::vector<std::int64_t>& chunks) {
    const Tensor x = random_tensor(f32, {tokens, width}, 99), y(f32, {tokens, width});
    for (std::int64_t start = 0, turn = 0; start < tokens; ++turn) {
      const std::int64_t end = std::min(start + chunks[turn % std::ssize(chunks)], tokens);
      const auto give = [&](const char* name, const Tensor& tensor) {
        tensors_.set(name, device(backend_).upload(tensor));
      };
      give("x", x.slice(0, start, end).to_host());
      give("start", Tensor::of<std::int64_t>({start}).cast(i32));
      give("end", Tensor::of<std::int64_t>({end}).cast(i32));
      Launch launch = compiled_.value().bind(tensors_);
      launch.start();
      y.slice(0, start, end).copy_from(launch.outputs()["y"]);
      start = end;
    }
    return {{"y", y}};
  }

 private:
  std::string backend_;
  TensorMap tensors_;
  std::optional<Executable> compiled_;
};

TEST_CASE("a prompt has the bits of step-by-step decoding, with any chunks, cache or fusion") {
  if (is_left_out("cpu")) return;
  for (const Attributes& attributes :
       {Attributes{{"causal", true}}, Attributes{{"causal", true}, {"window", 70}, {"softcap", 5}}}) {
    Layer usual("cpu", {}, 160, attributes), layer("cpu", {.invariant = true}, 160, attributes);
    const TensorMap expected = layer.read({Layer::tokens});
    CHECK_FALSE(compare(expected, usual.read({Layer::tokens}), {.of_largest = 1e-5}).has_value());
    CHECK_NE(difference(usual.read({1}), usual.read({Layer::tokens})), "");
    CHECK_EQ(difference(layer.read({1}), expected), "");
    CHECK_EQ(difference(layer.read({7, 2, 64, 1, 3}), expected), "");
    CHECK_EQ(difference(Layer("cpu", {.fuse = false, .invariant = true}, 2000, attributes).read({33, 1}),
                        expected),
             "");
    if (!is_left_out("cuda"))
      CHECK_EQ(difference(Layer("cuda", {.invariant = true}, 256, attributes).read({83, 1}), expected), "");
  }
}

TEST_CASE("keys that have left the window are not read") {
  const Use use = {
      "attention", {"f32[1,1,8]", "f32[1,200,8]", "f32[1,200,8]"}, {{"causal", true}, {"window", 100}}};
  TensorMap given = use.tensors();
  given.set("key_length", Tensor::of<std::int32_t>({190}));
  const TensorMap expected = use.run(given, invariant_on("cpu"));
  for (const char* name : {"k", "v"})
    std::ranges::fill(given[name].data<float>().first(std::size_t{90} * 8),
                      std::numeric_limits<float>::quiet_NaN());
  for (const char* machine : machines)
    CHECK_EQ(difference(use.run(given, invariant_on(machine)), expected), "");
}

TEST_CASE("a sequence has the same bits alone and in a paged batch of other lengths") {
  constexpr std::int64_t blocks = 20, block = 12, room = 10 * block;
  const Use use = {"attention", {"f32[2,2,30,16]", "f32[20,1,12,16]", "f32[20,1,12,16]"}, {{"causal", true}}};
  TensorMap paged = use.tensors();
  std::vector<std::int32_t> table(blocks);
  std::iota(table.begin(), table.end(), 0);
  std::rotate(table.begin(), table.begin() + blocks / 2, table.end());
  paged.set("block_table", Tensor::of(table, {2, blocks / 2}));
  paged.set("key_length", Tensor::of<std::int32_t>({70, 101}));
  paged.set("query_length", Tensor::of<std::int32_t>({30, 1}));
  const auto decoded = [](const Tensor& rows) { return rows.slice(0, 1, 2).slice(2, 0, 1).to_host(); };
  const auto dense = [&](const char* name) {
    return paged[name].reshape({2, 1, room, 16}).slice(0, 0, 1).slice(2, 0, 101).to_host();
  };
  const TensorMap alone = {{"q", decoded(paged["q"])}, {"k", dense("k")}, {"v", dense("v")}};
  const TensorMap expected = Use{"attention", {}}.run(alone, invariant_on("cpu"));
  for (const char* machine : machines)
    CHECK_EQ(difference({{"out", decoded(use.run(paged, invariant_on(machine))["out"])}}, expected), "");
}

TEST_CASE("the invariant tilings run on Vulkan") {
  if (is_left_out("vulkan")) return;
  for (const Use& use : sums()) {
    if (!std::set<std::string>{"linear", "attention", "softmax", "gated_delta"}.contains(use.id)) continue;
    INFO(use.id, " of ", use.types[0]);
    const TensorMap given = use.tensors(1);
    const auto error = compare(use.run(given, invariant_on("vulkan"), false, "vulkan"),
                               use.run(given, invariant_on("cpu")), {.of_largest = 2e-5});
    CHECK_EQ(error ? error->message : "", "");
  }
}

}  // namespace
}  // namespace kiln::test
