#include "model.h"

using kiln::Value;

Value record_llama(Model& model) {
  const Config& c = model.config;
  const auto norm = [&](const Value& x, const std::string& name) {
    return rms_norm(x, model.weight(name + ".weight", {c.width}), {{"eps", c.epsilon}});
  };
  const auto project = [&](const Value& x, const std::string& name, int inputs, int outputs) {
    return model.matrix(name + "_proj.weight", outputs, inputs).times(x);
  };
  const Value frequencies = model.keep("frequencies", kiln::Tensor::of(c.frequencies).cast(kiln::f32));
  const Value angles = cast(kiln::f32, reshape(model.positions, {"count", 1, 1})) * frequencies;
  const Value cosines = cos(angles), sines = sin(angles);
  const auto turned = [&](const Value& x) {
    return kiln::call("rope", {x, cosines, sines}, {{"interleaved", c.is_interleaved}});
  };

  const Model::Matrix table = model.matrix("embed_tokens.weight", c.vocabulary, c.width);
  Value x = table.rows(model.tokens);
  for (int layer = 0; layer < c.layers; ++layer) {
    const std::string name = "layers." + std::to_string(layer);
    Value h = norm(x, name + ".input_layernorm");
    const auto heads = [&](const char* what, int count) {
      return reshape(project(h, name + what, c.width, count * c.depth), {"count", count, c.depth});
    };
    const Value q = turned(heads(".self_attn.q", c.heads));
    const Value k = turned(heads(".self_attn.k", c.key_heads));
    const Value v = heads(".self_attn.v", c.key_heads);
    x = x + project(model.attend(name, q, k, v), name + ".self_attn.o", c.heads * c.depth, c.width);
    h = norm(x, name + ".post_attention_layernorm");
    const Value gate = project(h, name + ".mlp.gate", c.width, c.hidden);
    const Value up = project(h, name + ".mlp.up", c.width, c.hidden);
    x = x + project(silu(gate) * up, name + ".mlp.down", c.hidden, c.width);
  }
  const Value last = norm(reshape(slice(x, 0, {.start = -1}), {c.width}), "norm");
  return (c.is_tied ? table : model.matrix("lm_head.weight", c.vocabulary, c.width)).times(last);
}
