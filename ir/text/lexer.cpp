#include "ir/text/lexer.h"

#include <algorithm>
#include <utility>

#include <fmt/core.h>

#include "ir/core/names.h"
#include "ir/core/reject.h"
#include "ir/text/strings.h"

namespace kiln::ir {

namespace {

bool is_one_of(char c, std::string_view set) { return set.find(c) != std::string_view::npos; }

std::size_t word_length(std::string_view text) {
  return static_cast<std::size_t>(std::ranges::find_if_not(text, continues_name) - text.begin());
}

std::string describe(const Token& token) {
  if (token.kind == TokenKind::newline) return "the end of the line";
  return token.kind == TokenKind::end ? "the end of the text" : in_quotes(token.text);
}

/// "UTF-16" or "UTF-32", going by the BOM or by the zeros around a first ASCII character; otherwise "".
std::string_view wide_encoding(std::string_view text) {
  const std::string_view start = text.substr(0, 4);
  const auto zeros = std::ranges::count(start, '\0');
  const bool has_bom =
      start.find("\xff\xfe") != std::string_view::npos || start.find("\xfe\xff") != std::string_view::npos;
  if (zeros == (has_bom ? 2 : 3)) return "UTF-32";
  return has_bom || zeros == 2 ? "UTF-16" : "";
}

}  // namespace

Source make_source(const std::string& name, std::string_view text) {
  if (text.size() > limits::text_bytes) {
    throw Error(ErrorCode::limit_exceeded, "the text is longer than the limit of 64 MiB",
                "use loops in place of repeated statements, or split the program.", {name});
  }
  if (const std::string_view encoding = wide_encoding(text); !encoding.empty()) {
    throw Error(ErrorCode::syntax, fmt::format("the text is {}, and kiln reads UTF-8", encoding),
                fmt::format("save it as UTF-8, or convert it with `iconv -f {} -t UTF-8`.", encoding),
                {name, 1, 1});
  }
  if (text.starts_with("\xef\xbb\xbf")) text.remove_prefix(3);
  return {name, std::make_shared<const std::string>(text), std::make_shared<std::vector<InlinedCall>>()};
}

Lexer::Lexer(const Module& module, std::uint32_t file)
    : module_(&module), rest_(*module.sources[file].text), position_{file, 1, 1, 1} {
  next_ = scan();
}

Lexer Lexer::in_call(std::uint32_t call) const {
  Lexer copy = *this;
  copy.position_.call = copy.next_.where.call = call;
  return copy;
}

Token Lexer::take() {
  last_ = next_;
  return std::exchange(next_, scan());
}

bool Lexer::accept(std::string_view text) {
  if (!at(text)) return false;
  take();
  return true;
}

Token Lexer::expect(std::string_view text) {
  if (!at(text)) unexpected(in_quotes(text), fmt::format("write `{}` here.", text));
  return take();
}

Token Lexer::expect(TokenKind kind, std::string_view what) {
  if (!at(kind)) unexpected(what, fmt::format("write {} here.", what));
  return take();
}

void Lexer::close(const Token& open) {
  const std::string_view closer = open.text == "(" ? ")" : open.text == "[" ? "]" : "}";
  if (accept(closer)) return;
  unexpected(in_quotes(closer), fmt::format("close the `{}` at line {}, column {}.", open.text,
                                            open.where.line, open.where.column));
}

std::string Lexer::expect_string(std::string_view what) {
  if (!at(TokenKind::string)) unexpected(what, fmt::format("write {} here, in double quotes.", what));
  std::string_view text = take().text;
  text = text.substr(1, text.size() - 2);
  std::string value;
  while (!text.empty()) {
    const Escape next = text.front() == '\\' ? *read_escape(text) : Escape{text.front(), 1};
    value += next.value;
    text.remove_prefix(next.length);
  }
  return value;
}

void Lexer::skip_newlines() {
  while (at(TokenKind::newline)) take();
}

Span Lexer::since(Span start) const {
  const Span end = last_.where;
  if (end.line == start.line) start.length = end.column + end.length - start.column;
  return start;
}

void Lexer::unexpected(std::string_view wanted, std::string fix) const {
  reject(*module_, {ErrorCode::syntax, next_.where,
                    fmt::format("expected {}, but found {}", wanted, describe(next_)), std::move(fix)});
}

Token Lexer::scan() {
  for (skip_blanks(); rest_.starts_with('\n') || rest_.starts_with("\r\n"); skip_blanks()) {
    const Token newline{TokenKind::newline, "\n", position_};
    rest_.remove_prefix(rest_.find('\n') + 1);
    ++position_.line;
    position_.column = 1;
    if (open_brackets_ == 0 && !line_continues_) return newline;
  }
  line_continues_ = false;
  if (rest_.empty()) return {TokenKind::end, "", position_};
  const char first = rest_.front();
  if (starts_name(first)) return make(TokenKind::word, word_length(rest_));
  if (is_digit(first)) return make(TokenKind::number, number_length());
  if (first == '`') return quoted_name();
  if (first == '"') return make(TokenKind::string, string_length());
  if (is_one_of(first, "([")) ++open_brackets_;
  if (is_one_of(first, ")]") && open_brackets_ > 0) --open_brackets_;
  line_continues_ = !is_one_of(first, ")]{};");
  return make(TokenKind::punctuation, punctuation_length());
}

void Lexer::skip_blanks() {
  advance(std::min(rest_.find_first_not_of(" \t"), rest_.size()));
  if (rest_.starts_with('#') || rest_.starts_with("//"))
    advance(std::min(rest_.find_first_of("\r\n"), rest_.size()));
  if (rest_ == "\r") advance(1);
}

/// Takes any letters that follow too, so that `1.0f` is one bad number.
std::size_t Lexer::number_length() const {
  const auto ahead = [&](std::size_t i) { return i < rest_.size() ? rest_[i] : '\0'; };
  std::size_t length = word_length(rest_);
  if (is_one_of(ahead(1), "xX")) return length;
  if (ahead(length) == '.' && ahead(length + 1) != '.') {
    if (!is_digit(ahead(length + 1))) {
      fail(length, "a point needs digits on both sides", "write `1.0`, not `1.`.");
    }
    length += 1 + word_length(rest_.substr(length + 1));
  }
  if (is_one_of(ahead(length - 1), "eE") && is_one_of(ahead(length), "+-")) {
    length += 1 + word_length(rest_.substr(length + 1));
  }
  return length;
}

Token Lexer::quoted_name() {
  const std::size_t end = rest_.find_first_of("`\n", 1);
  if (end == std::string_view::npos || rest_[end] != '`' || !is_buffer_name(rest_.substr(1, end - 1))) {
    fail(0, "this backquote does not open a buffer's name",
         "put ASCII letters, digits, `_`, `.`, `/`, `:` and `-` between two backquotes.");
  }
  Token token = make(TokenKind::word, end + 1);
  token.text = token.text.substr(1, end - 1);
  return token;
}

std::size_t Lexer::string_length() const {
  std::size_t length = 1;
  while (length < rest_.size() && !is_one_of(rest_[length], "\r\n")) {
    if (rest_[length] == '"') return length + 1;
    if (rest_[length] != '\\') {
      ++length;
    } else if (const std::optional<Escape> escape = read_escape(rest_.substr(length))) {
      length += escape->length;
    } else {
      fail(length, "unknown escape in a string",
           R"(use \", \\, \n, \r, \t, or \x and two hexadecimal digits.)");
    }
  }
  fail(0, "this string is not closed", R"(end it with `"` on the same line; write a line break as \n.)");
}

std::size_t Lexer::punctuation_length() const {
  const char first = rest_.front();
  const char second = rest_.size() > 1 ? rest_[1] : '\0';
  if (first == second && is_one_of(first, "<>")) return rest_.substr(2).starts_with('=') ? 3 : 2;
  if (first == second && is_one_of(first, "&|.")) return 2;
  if (first == '.' && is_digit(second))
    fail(0, "a point needs digits on both sides", "write `0.5`, not `.5`.");
  if (first == '/' && second == '*')
    fail(0, "there are no block comments", "start a comment with `#` or `//`.");
  if (is_one_of(first, "+-*/%&|^<>=!")) return second == '=' ? 2 : 1;
  if (is_one_of(first, "()[]{},;:?~.")) return 1;
  if (first == '\r') fail(0, "a carriage return stands alone", "end each line with LF or CRLF.");
  const auto byte = static_cast<unsigned char>(first);
  const std::size_t length = utf8_length(rest_);
  if (length == 0) return 1;  // `advance` names the encoding.
  fail(0,
       byte < 0x20 || byte == 0x7f ? fmt::format("unexpected control character 0x{:02x}", byte)
                                   : "unexpected character " + in_quotes(rest_.substr(0, length)),
       length > 1 ? "replace it: outside comments and strings, a program is ASCII." : "remove it.");
}

Token Lexer::make(TokenKind kind, std::size_t bytes) {
  Token token{kind, rest_.substr(0, bytes), position_};
  advance(bytes);
  token.where.length = position_.column - token.where.column;
  return token;
}

void Lexer::advance(std::size_t bytes) {
  for (const std::size_t left = rest_.size() - bytes; rest_.size() > left; ++position_.column) {
    const std::size_t length = utf8_length(rest_);
    if (length == 0) {
      // The line is left out of the report, which must itself be UTF-8.
      throw Error(ErrorCode::syntax,
                  fmt::format("the text is not valid UTF-8: it has the byte 0x{:02x}",
                              static_cast<unsigned char>(rest_.front())),
                  "save it as UTF-8.",
                  {module_->sources[position_.file].name, position_.line, position_.column, 1});
    }
    rest_.remove_prefix(length);
  }
}

void Lexer::fail(std::size_t offset, std::string message, std::string fix) const {
  Lexer there = *this;
  there.advance(offset);
  reject(*module_, {ErrorCode::syntax, there.position_, std::move(message), std::move(fix)});
}

}  // namespace kiln::ir
