#include "model.h"

using kiln::Value;

Value record_gpt2(Model& model) {
  const Config& c = model.config;
  const auto norm = [&](const Value& x, const std::string& name) {
    const Value gain = model.weight(name + ".weight", {c.width});
    return layer_norm(x, gain, model.weight(name + ".bias", {c.width}), {{"eps", c.epsilon}});
  };
  const auto dense = [&](const Value& x, const std::string& name, int inputs, int outputs) {
    const Value product = matmul(x, model.weight(name + ".weight", {inputs, outputs}));
    return product + model.weight(name + ".bias", {outputs});
  };

  const Model::Matrix table = model.matrix("wte.weight", c.vocabulary, c.width);
  Value x = table.rows(model.tokens);
  x = x + embedding(model.positions, model.weight("wpe.weight", {c.context, c.width}));
  for (int layer = 0; layer < c.layers; ++layer) {
    const std::string name = "h." + std::to_string(layer);
    const Value all = dense(norm(x, name + ".ln_1"), name + ".attn.c_attn", c.width, 3 * c.width);
    const std::vector<Value> qkv =
        split(reshape(all, {"count", -1, c.depth}), 1, {c.heads, c.heads, c.heads});
    x = x + dense(model.attend(name, qkv[0], qkv[1], qkv[2]), name + ".attn.c_proj", c.width, c.width);
    const Value hidden = dense(norm(x, name + ".ln_2"), name + ".mlp.c_fc", c.width, c.hidden);
    x = x + dense(gelu(hidden, {{"approximate", "tanh"}}), name + ".mlp.c_proj", c.hidden, c.width);
  }
  return table.times(norm(reshape(slice(x, 0, {.start = -1}), {c.width}), "ln_f"));
}
