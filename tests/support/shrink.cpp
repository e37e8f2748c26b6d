#include "tests/support/shrink.h"

#include <vector>

namespace kiln::test {

namespace {

// A part is: open, its simplest form, middle, its text, close.
constexpr char open = '\1';
constexpr char middle = '\2';
constexpr char close = '\3';

/// The part that opens at `begin`, with its marks.
std::string_view part_at(std::string_view marked, std::size_t begin) {
  std::size_t end = begin;
  for (int depth = 0; end == begin || depth > 0; ++end)
    depth += (marked[end] == open) - (marked[end] == close);
  return marked.substr(begin, end - begin);
}

/// What may stand in for `part`, the simplest first.
std::vector<std::string> replacements(std::string_view part) {
  const std::string_view head = part.substr(0, part.find(middle) + 1);
  std::vector<std::string> result = {std::string(head.substr(1, head.size() - 2))};
  std::string all_inner;
  for (std::size_t at = part.find(head, 1); at != std::string_view::npos;) {
    const std::string_view inner = part_at(part, at);
    result.emplace_back(inner);
    all_inner += inner;
    at = part.find(head, at + inner.size());
  }
  const bool is_statement = result.front().empty();
  if (is_statement && result.size() > 2) return {"", all_inner};
  return result;
}

}  // namespace

std::string shrinkable(std::string_view text, std::string_view simplest) {
  return open + std::string(simplest) + middle + std::string(text) + close;
}

std::string without_marks(std::string_view marked) {
  std::string text;
  for (std::size_t at = 0; at < marked.size(); ++at) {
    if (marked[at] == open) {
      at = marked.find(middle, at);
    } else if (marked[at] != close) {
      text += marked[at];
    }
  }
  return text;
}

std::string shrink(std::string marked, const std::function<bool(const std::string&)>& still_fails) {
  const auto simplify = [&](std::size_t at) {
    const std::string_view part = part_at(marked, at);
    for (const std::string& replacement : replacements(part)) {
      std::string candidate = std::string(marked).replace(at, part.size(), replacement);
      if (!still_fails(without_marks(candidate))) continue;
      marked = std::move(candidate);
      return true;
    }
    return false;
  };
  // Whole statements go first, since each takes many expressions with it.
  for (std::size_t before = 0; before != marked.size();) {
    before = marked.size();
    for (const std::string& start : {std::string{open, middle}, std::string{open}}) {
      for (std::size_t at = marked.find(start); at != std::string::npos; at = marked.find(start, at)) {
        if (!simplify(at)) ++at;
      }
    }
  }
  return without_marks(marked);
}

}  // namespace kiln::test
