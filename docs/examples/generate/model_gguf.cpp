// A Llama as llama.cpp stores it.

#include <array>
#include <string_view>

#include <fmt/core.h>
#include <kiln/gguf.h>

#include "checkpoint.h"
#include "tokenizer.h"

namespace {

using Strings = std::vector<std::string>;

/// Parts of names in `transformers`, and GGUF's for them.
constexpr auto renamed = std::to_array<std::pair<std::string_view, std::string_view>>({
    {"embed_tokens", "token_embd"},
    {"lm_head", "output"},
    {"layers.", "blk."},
    {"input_layernorm", "attn_norm"},
    {"post_attention_layernorm", "ffn_norm"},
    {"self_attn.o_proj", "attn_output"},
    {"self_attn.", "attn_"},
    {"mlp.", "ffn_"},
    {"_proj", ""},
});

class ModelGguf final : public Checkpoint {
 public:
  explicit ModelGguf(const std::string& path) : Checkpoint(path), file_(path) {
    if (get<std::string>("general.architecture") != "llama")
      reject("`general.architecture` is not \"llama\"");
    if (has("llama.expert_count") && number("llama.expert_count") != 0)
      reject("the model is a mixture of experts");
    if (has("llama.rope.scaling.type") && get<std::string>("llama.rope.scaling.type") != "none")
      reject("`llama.rope.scaling.type` is not \"none\"");
    for (const std::string& name : file_.names()) {
      if (name.ends_with(".bias")) reject("the model has biases, which a Llama has not");
    }
    config_.is_llama = config_.is_interleaved = true;
    config_.layers = whole("llama.block_count");
    config_.heads = whole("llama.attention.head_count");
    config_.key_heads = size("llama.attention.head_count_kv", config_.heads);
    config_.width = whole("llama.embedding_length");
    config_.depth = size("llama.attention.key_length", config_.width / config_.heads);
    config_.hidden = whole("llama.feed_forward_length");
    config_.context = whole("llama.context_length");
    config_.vocabulary = static_cast<int>(get<Strings>("tokenizer.ggml.tokens").size());
    config_.ends = {token("eos")};
    if (has("tokenizer.ggml.eot_token_id")) config_.ends.push_back(token("eot"));
    config_.epsilon = number("llama.attention.layer_norm_rms_epsilon");
    config_.is_tied = !file_.contains("output.weight");
    if (size("llama.rope.dimension_count", config_.depth) != config_.depth)
      reject("rotary positions turn only part of a head");
    config_.frequencies = frequencies(has("llama.rope.freq_base") ? number("llama.rope.freq_base") : 1e4);
    if (!file_.contains("rope_freqs.weight")) return;
    const kiln::Tensor slowing = read("rope_freqs.weight", {config_.depth / 2}).tensor;
    for (std::size_t i = 0; i < slowing.size(); ++i) config_.frequencies[i] /= slowing.get(i).to_double();
  }

  Vocabulary vocabulary() const override {
    Vocabulary result = {.tokens = get<Strings>("tokenizer.ggml.tokens"), .words = words()};
    if (result.words == Vocabulary::Words::sentencepiece) {
      const auto& scores = get<kiln::Tensor>("tokenizer.ggml.scores");
      if (scores.size() != result.tokens.size()) reject("the tokeniser has not one score for each token");
      result.scores = scores.cast(kiln::f32).to_vector<float>();
      if (flag("tokenizer.ggml.add_space_prefix", true)) result.space = Vocabulary::Space::always;
    } else {
      for (const std::string& merge : get<Strings>("tokenizer.ggml.merges"))
        result.merges.push_back(split_merge(merge));
    }
    constexpr int unknown = 2, control = 3, user_defined = 4;
    const auto& kinds = get<kiln::Tensor>("tokenizer.ggml.token_type");
    if (kinds.size() != result.tokens.size()) reject("the tokeniser has not one type for each token");
    for (int id = 0; id < config_.vocabulary; ++id) {
      if (const double kind = kinds.get(id).to_double();
          kind == unknown || kind == control || kind == user_defined)
        result.added.push_back(id);
    }
    if (flag("tokenizer.ggml.add_bos_token", result.words >= Vocabulary::Words::llama3))
      result.first = token("bos");
    return result;
  }

  Weight weight(const std::string& name, const kiln::Shape& shape) const override {
    std::string key = name == "norm.weight" ? "output_norm.weight" : name;
    for (const auto& [theirs, ours] : renamed) {
      if (const std::size_t at = key.find(theirs); at != std::string::npos)
        key.replace(at, theirs.size(), ours);
    }
    return read(key, shape);
  }

 private:
  Vocabulary::Words words() const {
    const auto& model = get<std::string>("tokenizer.ggml.model");
    if (model == "llama") return Vocabulary::Words::sentencepiece;
    if (model != "gpt2") reject(unknown_words);
    const auto& words = get<std::string>("tokenizer.ggml.pre");
    if (words == "gpt-2") return Vocabulary::Words::gpt2;
    if (words == "smollm") return Vocabulary::Words::smollm;
    if (words != "llama-bpe") reject(unknown_words);
    return Vocabulary::Words::llama3;
  }

  Weight read(const std::string& key, const kiln::Shape& shape) const {
    if (!file_.contains(key)) reject(fmt::format("there is no tensor `{}`", key));
    const std::string format = file_.format(key);
    return checked(key, {file_.read(key), format.starts_with('q') ? format : ""}, shape);
  }

  bool has(const std::string& key) const { return file_.metadata().contains(key); }

  template <class T>
  const T& get(const std::string& key) const {
    const T* value = has(key) ? std::get_if<T>(&file_.metadata().at(key)) : nullptr;
    if (value == nullptr) reject(fmt::format("`{}` is missing, or has the wrong type", key));
    return *value;
  }

  double number(const std::string& key) const { return get<kiln::Scalar>(key).to_double(); }
  bool flag(const std::string& key, bool usual) const { return has(key) ? number(key) != 0 : usual; }

  int whole(const std::string& key, int least = 1, int most = 1 << 20) const {
    const double value = number(key);
    if (value >= least && value <= most && value == static_cast<int>(value)) return static_cast<int>(value);
    reject(fmt::format("`{}` must be a whole number from {} to {}", key, least, most));
  }
  int size(const std::string& key, int usual) const { return has(key) ? whole(key) : usual; }
  int token(const std::string& role) const {
    return whole("tokenizer.ggml." + role + "_token_id", 0, config_.vocabulary - 1);
  }

  kiln::GgufFile file_;
};

}  // namespace

std::unique_ptr<Checkpoint> open_gguf(const std::string& path) { return std::make_unique<ModelGguf>(path); }
