// A model as Hugging Face stores it.

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <numbers>
#include <sstream>

#include <fmt/core.h>
#include <kiln/error.h>
#include <kiln/files.h>
#include <nlohmann/json.hpp>

#include "checkpoint.h"
#include "tokenizer.h"

namespace {

using Json = nlohmann::json;

/// Null if it is absent.
const Json& member(const Json& json, const std::string& key) {
  static const Json null;
  return json.contains(key) ? json[key] : null;
}

/// One of a tokeniser's stages, which may be a sequence of them.
Json steps_of(const Json& stage, const std::string& list) {
  return stage.contains(list) ? stage[list] : Json::array({stage});
}

class ModelFolder final : public Checkpoint {
 public:
  explicit ModelFolder(const std::string& path) : Checkpoint(path) {
    const std::string file = has("model.safetensors") ? "model.safetensors" : "model.safetensors.index.json";
    if (!has(file)) reject("there is no model.safetensors");
    try {
      weights_.emplace(path_ + "/" + file);
      read_config(Json::parse(text_of("config.json")));
    } catch (const Json::exception& error) {
      reject(fmt::format("config.json is not a GPT-2's or a Llama's: {}", error.what()));
    } catch (const kiln::Error& error) {
      if (weights_) throw;
      reject(std::filesystem::path(error.diagnostic().location.file).filename().string() +
             " cannot be read: " + error.diagnostic().message);
    }
  }

  Vocabulary vocabulary() const override try {
    const Json json = has("tokenizer.json") || !has("vocab.json") ? Json::parse(text_of("tokenizer.json"))
                                                                  : older_tokenizer();
    Vocabulary result = {.tokens = std::vector<std::string>(static_cast<std::size_t>(config_.vocabulary)),
                         .words = words_of(json)};
    if (result.words == Vocabulary::Words::sentencepiece) result.space = space_of(json);
    const auto id_in = [&](const Json& id) {
      if (!id.is_number_unsigned() || id >= result.tokens.size())
        reject(fmt::format("the tokeniser has a token that the model lacks: {}, of {}", id.dump(),
                           result.tokens.size()));
      return id.get<int>();
    };
    for (const auto& [token, id] : json.at("model").at("vocab").items()) result.tokens[id_in(id)] = token;
    for (const Json& merge : json.at("model").at("merges"))
      result.merges.push_back(merge.is_array() ? std::pair<std::string, std::string>(merge.at(0), merge.at(1))
                                               : split_merge(merge));
    for (const Json& token : member(json, "added_tokens"))
      result.tokens[result.added.emplace_back(id_in(token.at("id")))] = token.at("content");
    if (!json.contains("added_tokens")) result.added = config_.ends;
    for (const Json& step : steps_of(member(json, "post_processor"), "processors")) {
      if (step.contains("single") && step["single"].at(0).contains("SpecialToken"))
        result.first = id_in(step.at("special_tokens")
                                 .at(step["single"][0]["SpecialToken"].at("id").get<std::string>())
                                 .at("ids")
                                 .at(0));
    }
    return result;
  } catch (const Json::exception& error) {
    reject(fmt::format("the tokeniser's files cannot be read: {}", error.what()));
  }

  Weight weight(const std::string& name, const kiln::Shape& shape) const override {
    const std::string key =
        weights_->contains(name) ? name : (config_.is_llama ? "model." : "transformer.") + name;
    if (!weights_->contains(key)) reject(fmt::format("model.safetensors has no `{}`", name));
    return checked(key, {weights_->map(key)}, shape);
  }

 private:
  bool has(const std::string& file) const {
    std::error_code unknown;
    return std::filesystem::is_regular_file(path_ + "/" + file, unknown);
  }

  std::string text_of(const std::string& file) const {
    if (!has(file)) reject("there is no " + file);
    std::ostringstream text;
    if (!(text << std::ifstream(path_ + "/" + file).rdbuf())) reject(file + " is empty, or cannot be read");
    return text.str();
  }

  int whole(const Json& value, const std::string& key, int least, int most) const {
    if (!value.is_number_integer() || value < least || value > most)
      reject(fmt::format("`{}` in config.json must be a whole number from {} to {}", key, least, most));
    return value.get<int>();
  }

  int size(const Json& json, const std::string& key, std::optional<int> usual = {}) const {
    return usual && member(json, key).is_null() ? *usual : whole(member(json, key), key, 1, 1 << 20);
  }

  void expect(const Json& json, const Json& usual) const {
    for (const auto& [key, value] : usual.items()) {
      if (json.contains(key) && json[key] != value)
        reject(fmt::format("`{}` in config.json is not {}, as a {}'s is", key, value.dump(),
                           config_.is_llama ? "Llama" : "GPT-2"));
    }
  }

  void read_config(const Json& json) {
    const std::string type = json.value("model_type", "gpt2");
    if (type != "gpt2" && type != "llama" && type != "mistral")
      reject(R"(`model_type` in config.json is not "gpt2", "llama" or "mistral")");
    config_.is_llama = type != "gpt2";
    config_.is_llama ? read_llama(json) : read_gpt2(json);
    const std::string epsilon = config_.is_llama ? "rms_norm_eps" : "layer_norm_epsilon";
    config_.epsilon = json.value(epsilon, config_.is_llama ? 1e-6 : 1e-5);
    if (config_.epsilon < 0) reject(fmt::format("`{}` in config.json is negative", epsilon));
    config_.vocabulary = size(json, "vocab_size");
    const Json& ends = member(json, "eos_token_id");
    for (const Json& end : ends.is_array() && !ends.empty() ? ends : Json::array({ends}))
      config_.ends.push_back(whole(end, "eos_token_id", 0, config_.vocabulary - 1));
  }

  void read_gpt2(const Json& json) {
    expect(json, {{"activation_function", "gelu_new"},
                  {"scale_attn_weights", true},
                  {"scale_attn_by_inverse_layer_idx", false},
                  {"tie_word_embeddings", true}});
    config_.layers = size(json, "n_layer");
    config_.key_heads = config_.heads = size(json, "n_head");
    config_.width = size(json, "n_embd");
    config_.depth = config_.width / config_.heads;
    config_.hidden = size(json, "n_inner", 4 * config_.width);
    config_.context = size(json, "n_positions");
    if (config_.width % config_.heads != 0) reject("`n_head` in config.json does not divide `n_embd`");
  }

  void read_llama(const Json& json) {
    expect(json, {{"hidden_act", "silu"}, {"attention_bias", false}, {"mlp_bias", false}});
    config_.layers = size(json, "num_hidden_layers");
    config_.heads = size(json, "num_attention_heads");
    config_.key_heads = size(json, "num_key_value_heads", config_.heads);
    config_.width = size(json, "hidden_size");
    config_.depth = size(json, "head_dim", config_.width / config_.heads);
    config_.hidden = size(json, "intermediate_size");
    config_.context = size(json, "max_position_embeddings");
    // As far as its window reaches, a Mistral is a Llama.
    config_.context = std::min(config_.context, size(json, "sliding_window", config_.context));
    config_.is_tied = json.value("tie_word_embeddings", false);

    Json rope = {{"rope_theta", json.value("rope_theta", 1e4)}, {"rope_type", "default"}};
    for (const char* key : {"rope_scaling", "rope_parameters"}) {
      if (member(json, key).is_object()) rope.update(json[key]);
    }
    config_.frequencies = frequencies(rope["rope_theta"]);
    const std::string type = rope.value("type", rope["rope_type"].get<std::string>());
    if (type == "default") return;
    if (type != "llama3") reject(R"(`rope_type` in config.json is neither "default" nor "llama3")");
    // Waves that turn only a few times in the original context are slowed down.
    const double factor = rope.at("factor"), few = rope.at("low_freq_factor"),
                 many = rope.at("high_freq_factor");
    if (factor < 1 || few >= many)
      reject("the factors that scale rotary positions in config.json are out of order");
    for (double& frequency : config_.frequencies) {
      const double turns =
          frequency * size(rope, "original_max_position_embeddings") / (2 * std::numbers::pi);
      const double kept = std::clamp((turns - few) / (many - few), 0.0, 1.0);
      frequency *= kept + (1 - kept) / factor;
    }
  }

  Json older_tokenizer() const {
    Json json = {{"model", {{"vocab", Json::parse(text_of("vocab.json"))}}},
                 {"pre_tokenizer", {{"type", "ByteLevel"}}}};
    std::istringstream lines(text_of("merges.txt"));
    for (std::string line; std::getline(lines, line);) {
      if (line.ends_with('\r')) line.pop_back();
      if (!line.empty() && !line.starts_with("#version")) json["model"]["merges"].push_back(line);
    }
    return json;
  }

  /// Llama 2's file has a normaliser for the spaces, and later ones a pre-tokeniser.
  Vocabulary::Space space_of(const Json& json) const {
    using enum Vocabulary::Space;
    const Json &normalizer = member(json, "normalizer"), &cutter = member(json, "pre_tokenizer");
    const Json prepend = {{"type", "Prepend"}, {"prepend", visible_space}};
    const Json replace = {{"type", "Replace"}, {"pattern", {{"String", " "}}}, {"content", visible_space}};
    const Json steps = steps_of(normalizer, "normalizers");
    if (cutter.is_null() && steps == Json::array({prepend, replace})) return always;
    if (cutter.is_null() && steps == Json::array({replace})) return never;
    if (!normalizer.is_null() || member(cutter, "replacement") != visible_space ||
        member(cutter, "split") != false)
      reject(unknown_words);
    const Json& scheme = member(cutter, "prepend_scheme");
    return scheme == "never" ? never : scheme == "first" ? if_missing_at_start : if_missing;
  }

  Vocabulary::Words words_of(const Json& json) const {
    if (member(json.at("model"), "byte_fallback") == true) return Vocabulary::Words::sentencepiece;
    const Json steps = steps_of(member(json, "pre_tokenizer"), "pretokenizers");
    const Json &first = steps.at(0), &last = steps.back();
    if (member(json, "normalizer").is_null() && member(last, "type") == "ByteLevel" &&
        !last.value("add_prefix_space", false)) {
      const bool as_gpt2 = last.value("use_regex", true);
      if (steps.size() == 1 && as_gpt2) return Vocabulary::Words::gpt2;
      if (steps.size() == 2 && as_gpt2 && member(first, "individual_digits") == true)
        return Vocabulary::Words::smollm;
      if (steps.size() == 2 && !as_gpt2 && member(member(first, "pattern"), "Regex") == llama3_words)
        return Vocabulary::Words::llama3;
    }
    reject(unknown_words);
  }

  std::optional<kiln::SafetensorsFile> weights_;
};

}  // namespace

std::unique_ptr<Checkpoint> open_folder(const std::string& path) {
  return std::make_unique<ModelFolder>(path);
}
