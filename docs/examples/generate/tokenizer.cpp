#include "tokenizer.h"

#include <unicode/regex.h>
#include <unicode/utf8.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <memory>
#include <set>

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
std::vector<std::optional<char>> bytes_by_spelling() {
  std::vector<std::optional<char>> bytes(0x200);
  for (UChar32 byte = 0, spare = 0x100; byte < 0x100; ++byte) {
    const bool is_printable = (byte > 0x20 && byte < 0x7f) || (byte > 0xa0 && byte != 0xad);
    bytes[is_printable ? byte : spare++] = static_cast<char>(byte);
  }
  return bytes;
}

std::string with_plain_spaces(std::string text) {
  const std::string_view space = visible_space;
  std::size_t kept = 0;
  for (std::size_t at = 0; at < text.size(); ++kept) {
    const bool is_space = text.compare(at, space.size(), space) == 0;
    text[kept] = is_space ? ' ' : text[at];
    at += is_space ? space.size() : 1;
  }
  return text.substr(0, kept);
}

/// That of a token such as <0x0A>.
std::optional<char> byte_in(const std::string& token) {
  if (token.size() != 6 || !token.starts_with("<0x") || token.find_first_not_of("0123456789ABCDEF", 3) != 5 ||
      token[5] != '>')
    return std::nullopt;
  return static_cast<char>(std::stoi(token.substr(3), nullptr, 16));
}

std::uint64_t both(int left, int right) {
  return static_cast<std::uint64_t>(left) << 32 | static_cast<std::uint64_t>(right);
}

constexpr const char* gpt2_words =
    R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";
/// The same, where a digit stands alone and ends the text before it.
constexpr const char* smollm_words =
    R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+|\s+(?![^\s\p{N}])|\s+)";

std::vector<std::string> words_of(std::string_view text, Vocabulary::Words kind) {
  icu::UnicodeString pattern =
      std::array{gpt2_words, smollm_words, llama3_words}.at(static_cast<std::size_t>(kind));
  // ICU's \s is not quite Unicode's White_Space.
  pattern.findAndReplace(R"(\s)", R"(\p{WSpace})").findAndReplace(R"(\S)", R"(\P{WSpace})");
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

std::pair<std::string, std::string> split_merge(const std::string& both) {
  return {both.substr(0, both.find(' ')), both.substr(both.find(' ') + 1)};
}

Tokenizer::Tokenizer(const Checkpoint& checkpoint) {
  const Vocabulary vocabulary = checkpoint.vocabulary();
  words_ = vocabulary.words;
  space_ = vocabulary.space;
  first_ = vocabulary.first;
  const bool has_pieces = words_ == Vocabulary::Words::sentencepiece;
  const std::vector<std::optional<char>> spelled = bytes_by_spelling();
  const auto bytes_in = [&](const std::string& token) {
    if (has_pieces) return with_plain_spaces(token);
    std::string bytes;
    for (std::size_t at = 0; at < token.size();) {
      const UChar32 character = next_character(token, at);
      if (character < 0 || character >= std::ssize(spelled) || !spelled[character])
        checkpoint.reject("the tokeniser's tokens are not spelled as a GPT-2's are");
      bytes += *spelled[character];
    }
    return bytes;
  };
  ids_.reserve(vocabulary.tokens.size());
  merges_.reserve(vocabulary.merges.size());
  const std::set<int> added(vocabulary.added.begin(), vocabulary.added.end());
  for (int id = 0; id < std::ssize(vocabulary.tokens); ++id) {
    const std::string& token = vocabulary.tokens[id];
    if (const std::optional<char> byte = byte_in(token); byte && has_pieces) {
      bytes_.emplace_back(1, *byte);
      byte_ids_[*byte] = id;
      continue;
    }
    bytes_.push_back(added.contains(id) ? token : bytes_in(token));
    if (token.empty()) continue;
    if (added.contains(id)) added_[static_cast<unsigned char>(token[0])].push_back(id);
    ids_.emplace(bytes_.back(), id);
  }
  const auto id_of = [&](const std::string& token) {
    const auto found = ids_.find(bytes_in(token));
    if (found == ids_.end()) checkpoint.reject("the tokeniser lacks a token that it merges");
    return found->second;
  };
  for (const auto& [left, right] : vocabulary.merges)
    merges_.insert(
        {both(id_of(left), id_of(right)), {static_cast<double>(merges_.size()), id_of(left + right)}});
  if (std::ranges::any_of(vocabulary.scores, [](float score) { return std::isnan(score); }))
    checkpoint.reject("the tokeniser has a score that is not a number");
  if (!vocabulary.scores.empty()) add_scored_merges(vocabulary.scores);
  if (has_pieces && byte_ids_.size() != 256) checkpoint.reject("the tokeniser lacks a token for some byte");
  if (bytes_of(checkpoint.config().ends[0]).empty())
    checkpoint.reject("the tokeniser lacks the token that ends a text");
}

void Tokenizer::add_scored_merges(const std::vector<float>& scores) {
  for (const auto& [token, id] : ids_) {
    for (std::size_t cut = 1; cut < token.size(); ++cut) {
      const auto left = ids_.find(token.substr(0, cut));
      const auto right = left == ids_.end() ? left : ids_.find(token.substr(cut));
      if (right != ids_.end()) merges_.insert({both(left->second, right->second), {-scores[id], id}});
    }
  }
}

std::vector<int> Tokenizer::encode(std::string_view text) const {
  for (std::size_t at = 0; at < text.size();) {
    if (const std::size_t start = at; next_character(text, at) < 0) {
      throw kiln::Error(kiln::ErrorCode::invalid_argument,
                        fmt::format("the prompt is not UTF-8, at byte {}", start + 1),
                        "convert it, for example with `iconv -f latin1 -t utf-8`.");
    }
  }
  std::vector<int> tokens;
  if (first_) tokens.push_back(*first_);
  bool is_start = true;
  for (std::size_t at = 0; at < text.size();) {
    std::optional<int> longest;
    for (const int id : added_[static_cast<unsigned char>(text[at])]) {
      if (text.substr(at).starts_with(bytes_of(id)) &&
          (!longest || bytes_of(id).size() > bytes_of(*longest).size()))
        longest = id;
    }
    if (!longest) {
      ++at;
      continue;
    }
    encode_plain(text.substr(0, at), std::exchange(is_start, false), tokens);
    tokens.push_back(*longest);
    text.remove_prefix(std::exchange(at, 0) + bytes_of(*longest).size());
  }
  encode_plain(text, is_start, tokens);
  return tokens;
}

void Tokenizer::encode_plain(std::string_view text, bool is_start, std::vector<int>& tokens) const {
  if (text.empty()) return;
  if (words_ == Vocabulary::Words::sentencepiece) {
    using enum Vocabulary::Space;
    const std::string plain = with_plain_spaces(std::string(text));
    const bool needs_space = space_ == if_missing || (space_ == if_missing_at_start && is_start);
    return encode_word(space_ == always || (needs_space && plain[0] != ' ') ? ' ' + plain : plain, tokens);
  }
  for (const std::string& word : words_of(text, words_)) {
    // Llama 3 has tokens for words that its merges would not reach.
    const auto whole = words_ == Vocabulary::Words::llama3 ? ids_.find(word) : ids_.end();
    whole == ids_.end() ? encode_word(word, tokens) : tokens.push_back(whole->second);
  }
}

void Tokenizer::encode_word(const std::string& word, std::vector<int>& tokens) const {
  std::map<std::size_t, int> parts;                // By their first byte.
  std::set<std::pair<double, std::size_t>> queue;  // The rank of a merge, and its left part.
  const auto merge_at = [&](auto left) -> const Merge* {
    if (left == parts.end() || std::next(left) == parts.end()) return nullptr;
    const auto found = merges_.find(both(left->second, std::next(left)->second));
    return found == merges_.end() ? nullptr : &found->second;
  };
  const auto consider = [&](auto left) {
    if (const Merge* merge = merge_at(left)) queue.insert({merge->rank, left->first});
  };
  for (std::size_t at = 0, end = 0; at < word.size(); at = end) {
    if (byte_ids_.empty())
      ++end;
    else
      next_character(word, end);
    if (const auto found = ids_.find(word.substr(at, end - at)); found != ids_.end()) {
      parts[at] = found->second;
    } else if (!byte_ids_.empty()) {
      for (; at < end; ++at) parts[at] = byte_ids_.at(word[at]);
    }
  }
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
