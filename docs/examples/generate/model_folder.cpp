#include "model_folder.h"

#include <filesystem>
#include <fstream>
#include <sstream>

#include <fmt/ranges.h>
#include <kiln/error.h>
#include <nlohmann/json.hpp>

using Json = nlohmann::json;

ModelFolder::ModelFolder(std::string path) : path_(std::move(path)) {
  const std::string file = has("model.safetensors") ? "model.safetensors" : "model.safetensors.index.json";
  if (!has(file)) reject("there is no model.safetensors");
  try {
    weights_.emplace(path_ + "/" + file);
    read_config();
  } catch (const Json::exception& error) {
    reject(fmt::format("config.json is not a GPT-2's: {}", error.what()));
  } catch (const kiln::Error& error) {
    if (weights_) throw;
    reject(std::filesystem::path(error.diagnostic().location.file).filename().string() +
           " cannot be read: " + error.diagnostic().message);
  }
}

void ModelFolder::reject(const std::string& problem) const {
  throw kiln::Error(
      kiln::ErrorCode::invalid_file, problem,
      "fetch the model into a new FOLDER, and give that: `pip install huggingface_hub`, then `hf "
      "download distilbert/distilgpt2 config.json model.safetensors tokenizer.json --local-dir "
      "FOLDER`.",
      {path_});
}

bool ModelFolder::has(const std::string& file) const {
  std::error_code unknown;
  return std::filesystem::is_regular_file(path_ + "/" + file, unknown);
}

std::string ModelFolder::text_of(const std::string& file) const {
  if (!has(file)) reject("there is no " + file);
  std::ostringstream text;
  if (!(text << std::ifstream(path_ + "/" + file).rdbuf())) reject(file + " is empty, or cannot be read");
  return text.str();
}

void ModelFolder::read_config() {
  const Json json = Json::parse(text_of("config.json"));
  const Json usual = {{"model_type", "gpt2"},
                      {"activation_function", "gelu_new"},
                      {"scale_attn_weights", true},
                      {"scale_attn_by_inverse_layer_idx", false},
                      {"tie_word_embeddings", true}};
  for (const auto& [key, value] : usual.items()) {
    if (json.contains(key) && json[key] != value)
      reject(fmt::format("`{}` in config.json is not {}, as a GPT-2's is", key, value.dump()));
  }
  const auto number = [&](const std::string& key, int least = 1, int most = 1 << 20) {
    const Json& value = json.at(key);
    if (!value.is_number_integer() || value < least || value > most)
      reject(fmt::format("`{}` in config.json must be a whole number from {} to {}", key, least, most));
    return value.get<int>();
  };
  config_ = {.layers = number("n_layer"),
             .heads = number("n_head"),
             .width = number("n_embd"),
             .context = number("n_positions"),
             .vocabulary = number("vocab_size"),
             .epsilon = json.value("layer_norm_epsilon", 1e-5)};
  config_.hidden =
      json.contains("n_inner") && !json["n_inner"].is_null() ? number("n_inner") : 4 * config_.width;
  config_.end_of_text = number("eos_token_id", 0, config_.vocabulary - 1);
  if (config_.epsilon < 0) reject("`layer_norm_epsilon` in config.json is negative");
  if (config_.width % config_.heads != 0) reject("`n_head` in config.json does not divide `n_embd`");
}

Vocabulary ModelFolder::vocabulary() const try {
  Json model;
  if (has("tokenizer.json") || !has("vocab.json")) {
    model = std::move(Json::parse(text_of("tokenizer.json")).at("model"));
  } else {
    model["vocab"] = Json::parse(text_of("vocab.json"));
    std::istringstream lines(text_of("merges.txt"));
    for (std::string line; std::getline(lines, line);) {
      if (line.ends_with('\r')) line.pop_back();
      if (!line.empty() && !line.starts_with("#version")) model["merges"].push_back(line);
    }
  }
  Vocabulary result = {std::vector<std::string>(static_cast<std::size_t>(config_.vocabulary)), {}};
  for (const auto& [token, id] : model.at("vocab").items()) {
    if (!id.is_number_unsigned() || id >= result.tokens.size())
      reject(fmt::format("the tokeniser has a token that the model lacks: {}, of {}", id.dump(),
                         result.tokens.size()));
    result.tokens[id.get<std::size_t>()] = token;
  }
  for (const Json& merge : model.at("merges")) {
    if (merge.is_array()) {
      result.merges.emplace_back(merge.at(0), merge.at(1));
    } else {
      const std::string both = merge;
      result.merges.emplace_back(both.substr(0, both.find(' ')), both.substr(both.find(' ') + 1));
    }
  }
  return result;
} catch (const Json::exception& error) {
  reject(fmt::format("the tokeniser's files are not a GPT-2's: {}", error.what()));
}

kiln::Tensor ModelFolder::weight(const std::string& name, const kiln::Shape& shape) const {
  const std::string key = weights_->contains(name) ? name : "transformer." + name;
  if (!weights_->contains(key)) reject(fmt::format("model.safetensors has no `{}`, as a GPT-2 has", name));
  const kiln::Tensor tensor = weights_->read(key);
  if (tensor.shape() != shape || !is_float(tensor.dtype())) {
    reject(fmt::format("`{}` is {}[{}], but config.json calls for floats of shape [{}]", key,
                       name_of(tensor.dtype()), fmt::join(tensor.shape(), ", "), fmt::join(shape, ", ")));
  }
  return tensor.dtype() == kiln::f32 ? tensor : tensor.cast(kiln::f32);
}
