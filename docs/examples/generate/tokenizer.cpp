#include "tokenizer.h"

#include <unicode/regex.h>
#include <unicode/utf8.h>

#include <memory>
#include <set>
#include <unordered_map>

#include <fmt/core.h>
#include <kiln/error.h>

namespace {

/// The character at `at`, which it then passes. Negative if the bytes there are not one.
UChar32 next_character(std::string_view text, std::size_t& at) {
  UChar32 character = 0;
  U8_NEXT(text.data(), at, text.size(), character);  // NOLINT(bugprone-inc-dec-in-conditions)
  return character;
}

/// A vocabulary spells a byte that is printable in Latin-1 as itself, and the others as U+0100 and on.
std::map<UChar32, char> bytes_by_spelling() {
  std::map<UChar32, char> bytes;
  for (UChar32 byte = 0, spare = 0x100; byte < 0x100; ++byte) {
    const bool is_printable = (byte > 0x20 && byte < 0x7f) || (byte > 0xa0 && byte != 0xad);
    bytes[is_printable ? byte : spare++] = static_cast<char>(byte);
  }
  return bytes;
}

std::vector<std::string> words_of(std::string_view text) {
  // ICU's \s is not quite Unicode's White_Space.
  const icu::UnicodeString pattern =
      uR"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\p{WSpace}\p{L}\p{N}]+)"
      uR"(|\p{WSpace}+(?!\P{WSpace})|\p{WSpace}+)";
  const auto characters = icu::UnicodeString::fromUTF8(text);
  UErrorCode status = U_ZERO_ERROR;
  icu::RegexMatcher matcher(pattern, characters, 0, status);
  matcher.setStackLimit(0, status);
  std::vector<std::string> words;
  while (matcher.find(status) != 0) matcher.group(status).toUTF8String(words.emplace_back());
  if (U_FAILURE(status) != 0) {
    throw kiln::Error(kiln::ErrorCode::invalid_argument,
                      fmt::format("the prompt cannot be cut into words: {}", u_errorName(status)),
                      "give a shorter one.");
  }
  return words;
}

}  // namespace

Tokenizer::Tokenizer(const ModelFolder& folder) : end_of_text_(folder.config().end_of_text) {
  const Vocabulary vocabulary = folder.vocabulary();
  const std::map<UChar32, char> spelled = bytes_by_spelling();
  std::unordered_map<std::string, int> ids;
  for (const std::string& token : vocabulary.tokens) {
    ids[token] = static_cast<int>(bytes_.size());
    std::string& bytes = bytes_.emplace_back();
    for (std::size_t at = 0; at < token.size();) {
      const auto found = spelled.find(next_character(token, at));
      if (found == spelled.end()) folder.reject("the tokeniser's tokens are not spelled as a GPT-2's are");
      bytes += found->second;
    }
  }
  const auto id_of = [&](const std::string& token) {
    if (token.empty() || !ids.contains(token))
      folder.reject("the tokeniser lacks a byte, or a token that it merges");
    return ids[token];
  };
  for (const auto& [character, byte] : spelled) {
    std::string token;
    token_of_byte_[static_cast<unsigned char>(byte)] =
        id_of(icu::UnicodeString(character).toUTF8String(token));
  }
  for (const auto& [left, right] : vocabulary.merges)
    merges_.insert({{id_of(left), id_of(right)}, {merges_.size(), id_of(left + right)}});
  if (bytes_of(end_of_text_).empty()) folder.reject("the tokeniser lacks the token that ends a text");
}

std::vector<int> Tokenizer::encode(std::string_view text) const {
  for (std::size_t at = 0; at < text.size();) {
    if (const std::size_t start = at; next_character(text, at) < 0) {
      throw kiln::Error(kiln::ErrorCode::invalid_argument,
                        fmt::format("the prompt is not UTF-8, at byte {}", start + 1),
                        "convert it, for example with `iconv -f latin1 -t utf-8`.");
    }
  }
  const std::string& separator = bytes_of(end_of_text_);
  std::vector<int> tokens;
  while (true) {
    const std::size_t end = text.find(separator);
    for (const std::string& word : words_of(text.substr(0, end))) encode_word(word, tokens);
    if (end == std::string_view::npos) return tokens;
    tokens.push_back(end_of_text_);
    text.remove_prefix(end + separator.size());
  }
}

void Tokenizer::encode_word(const std::string& word, std::vector<int>& tokens) const {
  std::map<std::size_t, int> parts;                     // By their first byte.
  std::set<std::pair<std::size_t, std::size_t>> queue;  // The rank of a merge, and its left part.
  const auto merge_at = [&](auto left) -> const Merge* {
    if (left == parts.end() || std::next(left) == parts.end()) return nullptr;
    const auto found = merges_.find({left->second, std::next(left)->second});
    return found == merges_.end() ? nullptr : &found->second;
  };
  const auto consider = [&](auto left) {
    if (const Merge* merge = merge_at(left)) queue.insert({merge->rank, left->first});
  };
  for (std::size_t i = 0; i < word.size(); ++i)
    parts[i] = token_of_byte_[static_cast<unsigned char>(word[i])];
  for (auto part = parts.begin(); part != parts.end(); ++part) consider(part);
  while (!queue.empty()) {
    const auto [rank, start] = queue.extract(queue.begin()).value();
    const auto left = parts.find(start);
    const Merge* merge = merge_at(left);
    if (merge == nullptr || merge->rank != rank) continue;  // An earlier merge took one of the two.
    left->second = merge->token;
    parts.erase(std::next(left));
    consider(left);
    if (left != parts.begin()) consider(std::prev(left));
  }
  for (const auto& [start, token] : parts) tokens.push_back(token);
}

std::string take_text(std::string& bytes, bool more) {
  std::size_t end = bytes.size();
  if (more) U8_TRUNCATE_IF_INCOMPLETE(bytes.data(), 0, end);
  std::string text;
  icu::UnicodeString::fromUTF8(bytes.substr(0, end)).toUTF8String(text);
  bytes.erase(0, end);
  return text;
}
