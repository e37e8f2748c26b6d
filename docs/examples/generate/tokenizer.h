#pragma once

// GPT-2's tokeniser: it cuts a text into words, and merges the bytes of each word in pairs.

#include <array>
#include <map>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "model_folder.h"

class Tokenizer {
 public:
  explicit Tokenizer(const ModelFolder& folder);

  /// Throws unless the text is UTF-8.
  std::vector<int> encode(std::string_view text) const;
  /// A token may start or end inside a character.
  const std::string& bytes_of(int token) const { return bytes_.at(static_cast<std::size_t>(token)); }

 private:
  struct Merge {
    std::size_t rank;
    int token;
  };

  void encode_word(const std::string& word, std::vector<int>& tokens) const;

  std::vector<std::string> bytes_;
  std::array<int, 256> token_of_byte_ = {};
  std::map<std::pair<int, int>, Merge> merges_;
  int end_of_text_;
};

/// Takes the whole characters from the front of `bytes`, with U+FFFD for what is not UTF-8. If `more` may
/// follow, the start of a character is left.
std::string take_text(std::string& bytes, bool more);
