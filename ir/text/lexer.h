#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "ir/core/module.h"

namespace kiln::ir {

enum class TokenKind : std::uint8_t { word, number, string, punctuation, newline, end };

struct Token {
  TokenKind kind = TokenKind::end;
  std::string_view text = {};  ///< As written, so a string has its quotes. A name has no backquotes.
  Span where = {};
};

/// `text` without its BOM. Throws if it is too long, or is UTF-16 or UTF-32.
Source make_source(const std::string& name, std::string_view text);

/// Reads tokens one at a time. Newlines that count as spaces are dropped. A copy can look ahead.
class Lexer {
 public:
  /// Over the module's source number `file`.
  Lexer(const Module& module, std::uint32_t file);

  /// A copy whose tokens have this Span::call.
  Lexer in_call(std::uint32_t call) const;

  const Token& peek() const { return next_; }
  bool at(std::string_view text) const { return next_.text == text; }
  bool at(TokenKind kind) const { return next_.kind == kind; }
  /// Whether the last token taken was this one.
  bool after(std::string_view text) const { return last_.text == text; }

  Token take();
  bool accept(std::string_view text);
  Token expect(std::string_view text);
  /// `what` names it in a message: "a name".
  Token expect(TokenKind kind, std::string_view what);
  /// Expects the bracket that closes `open`.
  void close(const Token& open);
  /// Takes a string, and gives its value.
  std::string expect_string(std::string_view what);
  void skip_newlines();

  /// From `start` to the last token taken, or just `start` if that is on another line.
  Span since(Span start) const;

  /// Complains that the next token is not `wanted`.
  [[noreturn]] void unexpected(std::string_view wanted, std::string fix) const;

 private:
  Token scan();
  void skip_blanks();
  Token quoted_name();
  std::size_t number_length() const;
  std::size_t string_length() const;
  std::size_t punctuation_length() const;
  Token make(TokenKind kind, std::size_t bytes);
  /// Moves past `bytes` of the present line, which must be UTF-8.
  void advance(std::size_t bytes);
  /// Complains about the character `offset` bytes ahead.
  [[noreturn]] void fail(std::size_t offset, std::string message, std::string fix) const;

  const Module* module_;
  std::string_view rest_;
  Span position_;
  int open_brackets_ = 0;
  bool line_continues_ = false;
  Token next_;
  Token last_;
};

}  // namespace kiln::ir
