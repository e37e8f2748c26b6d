#pragma once

// A model as it is stored. Every error says how to fetch the right files.

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include <kiln/tensor.h>

struct Config {
  bool is_llama = false;  ///< Otherwise it is a GPT-2.
  int layers = 0;
  int heads = 0;
  int key_heads = 0;
  int width = 0;
  int depth = 0;    ///< The width of a head.
  int hidden = 0;   ///< The width inside a layer's perceptron.
  int context = 0;  ///< The most tokens that it can read.
  int vocabulary = 0;
  std::vector<int> ends = {};  ///< The tokens that end a text: one or more.
  double epsilon = 0;
  bool is_tied = true;                   ///< The table of tokens also scores them.
  std::vector<double> frequencies = {};  ///< Of the rotary positions, for each pair of features.
  bool is_interleaved = false;           ///< Such a pair are neighbours.
};

struct Vocabulary {
  /// How a text is cut into words. SmolLM cuts out each digit, and then does as GPT-2.
  /// SentencePiece does not cut it.
  enum class Words : std::uint8_t { gpt2, smollm, llama3, sentencepiece };
  /// When SentencePiece puts a space ahead of a text, and of what follows an added token.
  enum class Space : std::uint8_t { never, always, if_missing, if_missing_at_start };

  /// By id. They and the merges are in GPT-2's spelling, which has a printable character for each byte, or in
  /// SentencePiece's, which has U+2581 for a space and tokens such as <0x0A> for bytes.
  std::vector<std::string> tokens;
  std::vector<std::pair<std::string, std::string>> merges = {};  ///< The first is made first.
  std::vector<int> added = {};  ///< These are spelled plainly, and never cut.
  Words words = Words::gpt2;
  std::optional<int> first = {};  ///< It goes before every text.
  Space space = Space::never;
  /// By id, in place of `merges`: any two tokens that spell a third are merged, the highest score first.
  std::vector<float> scores = {};
};

struct Weight {
  kiln::Tensor tensor;
  std::string format = {};  ///< That of its blocks, if it is quantised.
};

class Checkpoint {
 public:
  explicit Checkpoint(std::string path) : path_(std::move(path)) {}
  Checkpoint(const Checkpoint&) = delete;
  Checkpoint& operator=(const Checkpoint&) = delete;
  virtual ~Checkpoint() = default;

  const Config& config() const { return config_; }
  virtual Vocabulary vocabulary() const = 0;
  /// By its name in `transformers`, without "transformer." or "model.".
  virtual Weight weight(const std::string& name, const kiln::Shape& shape) const = 0;

  [[noreturn]] void reject(const std::string& problem) const;

 protected:
  /// The usual frequencies, for `config_.depth`.
  std::vector<double> frequencies(double theta) const;
  /// Throws unless the weight stands for floats of that shape.
  Weight checked(const std::string& name, const Weight& weight, const kiln::Shape& shape) const;

  std::string path_;
  Config config_;
};

/// A Hugging Face folder.
std::unique_ptr<Checkpoint> open_folder(const std::string& path);
std::unique_ptr<Checkpoint> open_gguf(const std::string& path);
