#pragma once

// A GPT-2 as Hugging Face stores it. Every error says how to fetch the right files.

#include <optional>
#include <string>
#include <utility>
#include <vector>

#include <kiln/files.h>

struct Config {
  int layers = 0;
  int heads = 0;
  int width = 0;
  int hidden = 0;   ///< The width inside a layer's perceptron.
  int context = 0;  ///< The most tokens that it can read.
  int vocabulary = 0;
  int end_of_text = 0;
  double epsilon = 0;
};

/// Both are in GPT-2's spelling, which has a printable character for each byte.
struct Vocabulary {
  std::vector<std::string> tokens;                          ///< By id.
  std::vector<std::pair<std::string, std::string>> merges;  ///< The first is made first.
};

class ModelFolder {
 public:
  explicit ModelFolder(std::string path);

  const Config& config() const { return config_; }
  Vocabulary vocabulary() const;
  /// As f32, and under its name without "transformer.".
  kiln::Tensor weight(const std::string& name, const kiln::Shape& shape) const;

  [[noreturn]] void reject(const std::string& problem) const;

 private:
  bool has(const std::string& file) const;
  std::string text_of(const std::string& file) const;
  void read_config();

  std::string path_;
  Config config_;
  std::optional<kiln::SafetensorsFile> weights_;
};
