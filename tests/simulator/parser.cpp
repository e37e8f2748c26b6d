#include <algorithm>
#include <cctype>

#include "tests/simulator/decoder.h"

namespace simulator {

namespace {

bool is_in_word(char c) {
  return std::isalnum(static_cast<unsigned char>(c)) != 0 || c == '_' || c == '$' || c == '%' || c == '.';
}

class Parser {
 public:
  Parser(std::string_view text, bool allows_inexact) : text_(text), allows_inexact_(allows_inexact) {
    advance();
  }

  Module run() {
    try {
      header();
      while (!token_.empty()) top_level();
    } catch (const Fault& fault) {
      const std::size_t start =
          std::min(text_.find_first_not_of(" \t", text_.rfind('\n', blamed_) + 1), blamed_);
      refuse("line " + std::to_string(1 + std::ranges::count(text_.substr(0, blamed_), '\n')) + ": " +
             fault.what() + ": " + std::string(text_.substr(start, text_.find('\n', start) - start)));
    }
    return std::move(module_);
  }

 private:
  // Tokens: a word with all its dots, a string, or one other character.

  void advance() {
    while (at_ < text_.size()) {
      if (text_.substr(at_).starts_with("//")) {
        at_ = std::min(text_.find('\n', at_), text_.size());
      } else if (std::isspace(static_cast<unsigned char>(text_[at_])) != 0) {
        line_ += text_[at_++] == '\n' ? 1 : 0;
      } else {
        break;
      }
    }
    const std::size_t start = at_;
    const char first = at_ < text_.size() ? text_[at_++] : '\0';
    if (first == '"') {
      while (at_ < text_.size() && text_[at_] != '"') at_ += text_[at_] == '\\' ? 2 : 1;
      at_ = std::min(at_ + 1, text_.size());
    }
    if (first == '-' || is_in_word(first)) {
      while (at_ < text_.size() && (is_in_word(text_[at_]) || text_.substr(at_).starts_with("::")))
        at_ += text_[at_] == ':' ? 2 : 1;
    }
    token_ = text_.substr(start, at_ - start);
  }

  std::string_view next() {
    if (token_.empty()) refuse("the text ends too soon");
    const std::string_view token = token_;
    blamed_ = at_ - token.size();
    advance();
    return token;
  }

  bool accept(std::string_view token) { return token_ == token && !next().empty(); }

  void expect(std::string_view token) {
    if (next() != token) refuse("`" + std::string(token) + "` is expected");
  }

  std::uint64_t number() { return integer_literal(next()); }

  Type type() {
    const std::string_view name = next();
    const std::optional<Type> found = name.starts_with('.') ? type_named(name.substr(1)) : std::nullopt;
    if (!found) refuse("a type is expected");
    return *found;
  }

  std::vector<std::string_view> list(std::string_view end) {
    std::vector<std::string_view> words = {next()};
    while (accept(",")) words.push_back(next());
    expect(end);
    return words;
  }

  // Declarations.

  void header() {
    expect(".version");
    const std::string_view version = next();
    if (version.size() != 3 || version[1] != '.') refuse("the version is not known");
    module_.version = (version[0] - '0') * 10 + (version[2] - '0');
    expect(".target");
    const std::string_view target = next();
    if (!target.starts_with("sm_")) refuse("the target is not known");
    module_.is_specific = target.ends_with('a');
    module_.target = static_cast<int>(integer_literal(target.substr(3, target.find('a') - 3)));
    expect(".address_size");
    expect("64");
  }

  void top_level() {
    if (accept(".file")) {
      number();
      if (!next().starts_with('"')) refuse("a file's name is expected");
      return;
    }
    if (accept(".section")) {
      while (!accept("}")) next();
      return;
    }
    // A global variable is not declared, so any use of it is refused.
    if (accept(".global")) {
      while (!accept(";")) next();
      return;
    }
    const bool is_extern = accept(".extern");
    if (accept(".shared")) return shared_.push_back(variable(is_extern));
    accept(".visible");
    if (next() != ".entry" || is_extern) refuse("the directive is not known");
    entry();
  }

  std::pair<std::string_view, Variable> variable(bool is_dynamic) {
    if (accept(".align")) number();
    std::size_t bytes = type().bits / 8;
    const std::string_view name = next();
    if (accept("[")) {
      bytes *= is_dynamic ? 0 : number();
      expect("]");
    }
    expect(";");
    return {name, {bytes, is_dynamic}};
  }

  Dim3 dimensions() {
    Dim3 sizes = {1, 1, 1};
    for (std::size_t axis = 0; axis == 0 || (axis < 3 && accept(",")); ++axis)
      sizes[axis] = static_cast<std::uint32_t>(number());
    return sizes;
  }

  void entry() {
    Kernel& kernel = module_.kernels.emplace_back();
    kernel.name = next();
    Decoder decoder(kernel, module_.target, module_.is_specific, allows_inexact_);
    for (const auto& [name, each] : shared_) decoder.declare_variable(name, Space::shared, each);
    expect("(");
    while (!accept(")")) {
      if (!kernel.params.empty()) expect(",");
      expect(".param");
      const Type declared = type();
      if (accept(".ptr")) accept(".global");
      if (accept(".align")) number();
      decoder.declare_param(next(), declared);
    }
    while (!accept("{")) {
      const std::string_view directive = next();
      if (directive == ".reqntid") {
        kernel.required_threads = dimensions();
      } else if (directive == ".maxntid") {
        const Dim3 most = dimensions();
        kernel.max_threads = std::min(kernel.max_threads, most[0] * most[1] * most[2]);
      } else if (directive == ".minnctapersm" || directive == ".maxnreg") {
        number();
      } else {
        refuse("the directive is not known");
      }
    }
    body(decoder);
    decoder.finish();
  }

  void body(Decoder& decoder) {
    while (!accept("}")) {
      if (accept("{")) {
        body(decoder);
      } else if (accept(".reg")) {
        registers(decoder);
      } else if (token_ == ".shared" || token_ == ".local") {
        const Space space = next() == ".shared" ? Space::shared : Space::local;
        const auto [name, declared] = variable(false);
        decoder.declare_variable(name, space, declared);
      } else if (accept(".loc")) {
        for (int field = 0; field < 3; ++field) number();
      } else if (accept(".pragma")) {
        list(";");
      } else {
        statement(decoder);
      }
    }
  }

  void registers(Decoder& decoder) {
    const Type declared = type();
    do {
      const std::string_view name = next();
      std::optional<std::uint64_t> count;
      if (accept("<")) {
        count = number();
        expect(">");
      }
      decoder.declare_register(name, declared, count);
    } while (accept(","));
    expect(";");
  }

  // Statements.

  void statement(Decoder& decoder) {
    Statement result;
    result.line = line_;
    if (accept("@")) result.guard = operand();
    const std::string_view word = next();
    if (accept(":")) {
      return accept(".branchtargets") ? decoder.declare_table(word, list(";")) : decoder.declare_label(word);
    }
    std::size_t dot = word.find('.');
    result.opcode = word.substr(0, dot);
    while (dot != std::string_view::npos) {
      const std::size_t start = dot + 1;
      dot = word.find('.', start);
      result.modifiers.push_back(word.substr(start, dot - start));
      if (result.modifiers.back() == "shared::cta") result.modifiers.back() = "shared";
    }
    while (!accept(";")) {
      if (!result.operands.empty()) expect(",");
      result.operands.push_back(operand());
    }
    decoder.decode(std::move(result));
  }

  Operand operand() {
    using Kind = Operand::Kind;
    if (accept("!")) return {Kind::negated, {next()}};
    if (accept("{")) return {Kind::vector, list("}")};
    if (accept("[")) {
      Operand address = {Kind::address, {next()}};
      if (accept("+")) address.offset = static_cast<std::int64_t>(number());
      expect("]");
      return address;
    }
    const std::string_view word = next();
    if (accept("|")) return {Kind::pair, {word, next()}};
    return {Kind::word, {word}};
  }

  std::string_view text_;
  bool allows_inexact_;
  std::size_t at_ = 0;
  std::size_t blamed_ = 0;  ///< Where the last token that was taken starts.
  std::uint32_t line_ = 1;
  std::string_view token_;
  Module module_;
  std::vector<std::pair<std::string_view, Variable>> shared_;
};

}  // namespace

Module parse(std::string_view text, bool allows_inexact) { return Parser(text, allows_inexact).run(); }

}  // namespace simulator
