#pragma once

// BPE. The byte-level kind cuts a text into words, and merges the bytes of each word in pairs. SentencePiece
// merges the characters of the whole text, and falls back on the bytes of one that has no token.

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <utility>
#include <vector>

#include "checkpoint.h"

/// The pattern of a word, as a tokenizer.json has it.
inline constexpr const char* llama3_words =
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+)"
    R"(|\s+(?!\S)|\s+)";
inline constexpr const char* unknown_words =
    "the tokeniser is not of the kind that GPT-2, SmolLM, Llama 2 or Llama 3 has";
inline constexpr const char* visible_space = "\u2581";

/// From two tokens with a space between them.
std::pair<std::string, std::string> split_merge(const std::string& both);

class Tokenizer {
 public:
  explicit Tokenizer(const Checkpoint& checkpoint);

  /// Throws unless the text is UTF-8.
  std::vector<int> encode(std::string_view text) const;
  /// A token may start or end inside a character.
  const std::string& bytes_of(int token) const { return bytes_.at(static_cast<std::size_t>(token)); }

 private:
  struct Merge {
    double rank;
    int token;
  };

  void add_scored_merges(const std::vector<float>& scores);
  /// It holds no added token.
  void encode_plain(std::string_view text, bool is_start, std::vector<int>& tokens) const;
  void encode_word(const std::string& word, std::vector<int>& tokens) const;

  std::vector<std::string> bytes_;
  std::unordered_map<std::string, int> ids_;         // By their bytes.
  std::array<std::vector<int>, 256> added_;          // By their first byte.
  std::unordered_map<std::uint64_t, Merge> merges_;  // By both tokens.
  std::unordered_map<char, int> byte_ids_;           // SentencePiece's, which are not in `ids_`.
  Vocabulary::Words words_;
  Vocabulary::Space space_;
  std::optional<int> first_;
};

/// Takes the whole characters from the front of `bytes`, with U+FFFD for what is not UTF-8. If `more` may
/// follow, the start of a character is left.
std::string take_text(std::string& bytes, bool more);
