#include "ir/support/messages.h"

#include <algorithm>
#include <numeric>

#include <kiln/error.h>

namespace kiln::ir {

namespace {

/// Edits that turn `a` into `b`, where swapping two neighbours is one edit.
std::size_t edit_distance(std::string_view a, std::string_view b) {
  std::vector<std::size_t> older(b.size() + 1);
  std::vector<std::size_t> old(b.size() + 1);
  std::vector<std::size_t> row(b.size() + 1);
  std::iota(old.begin(), old.end(), 0);
  for (std::size_t i = 1; i <= a.size(); ++i) {
    row[0] = i;
    for (std::size_t j = 1; j <= b.size(); ++j) {
      row[j] = std::min({old[j] + 1, row[j - 1] + 1, old[j - 1] + (a[i - 1] == b[j - 1] ? 0 : 1)});
      if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1]) {
        row[j] = std::min(row[j], older[j - 2] + 1);
      }
    }
    std::swap(older, old);
    std::swap(old, row);
  }
  return old[b.size()];
}

}  // namespace

void bug(const std::string& what) {
  throw Error(ErrorCode::internal, "a bug in kiln: " + what,
              "this is not your mistake; please report it, with the program that caused it.");
}

std::string nearest(std::string_view name, const std::vector<std::string>& candidates) {
  constexpr std::size_t longest = 64;  // Keeps the search linear in the size of the input.
  std::string best;
  if (name.size() > longest) return best;
  std::size_t best_distance = (name.size() + 2) / 3 + 1;
  for (const std::string& candidate : candidates) {
    if (candidate.size() > longest) continue;
    const std::size_t distance = edit_distance(name, candidate);
    if (distance < best_distance && distance < std::max(name.size(), candidate.size())) {
      best = candidate;
      best_distance = distance;
    }
  }
  return best;
}

std::string suggest(std::string_view name, const std::vector<std::string>& candidates) {
  if (const std::string best = nearest(name, candidates); !best.empty())
    return "did you mean `" + best + "`?";
  if (candidates.empty()) return "leave it out: there are none.";
  constexpr std::size_t most = 24;
  std::string text = "use one of ";
  for (std::size_t i = 0; i < std::min(candidates.size(), most); ++i) {
    text += (i == 0 ? "`" : ", `") + candidates[i] + "`";
  }
  return text + (candidates.size() > most ? ", ..." : ".");
}

}  // namespace kiln::ir
