#include "backends/export/c_text.h"

#include <algorithm>
#include <array>
#include <functional>
#include <set>

#include <fmt/core.h>

#include "ir/core/names.h"

namespace kiln::exporting {

namespace {

// Callers name the members, so this list and the rule below are frozen.
constexpr std::string_view taken_words =
    " alignas alignof and and_eq asm auto bitand bitor bool break case catch char class co_await co_return"
    " co_yield compl concept const const_cast consteval constexpr constinit continue contract_assert decltype"
    " default delete do double dynamic_cast else enum explicit export extern false float for friend goto if"
    " inline int long mutable namespace new noexcept not not_eq nullptr operator or or_eq private protected"
    " public register reinterpret_cast requires restrict return short signed sizeof static static_assert"
    " static_cast struct switch template this thread_local throw true try typedef typeid typename typeof"
    " typeof_unqual union unsigned using virtual void volatile while xor xor_eq"
    " I complex errno i386 imaginary linux math_errhandling noreturn stderr stdin stdout unix ";

bool starts_badly(const std::string& name) { return name.starts_with('_') || ir::is_digit(name.front()); }

bool is_usable(const std::string& name) {
  const bool has_lower_case = std::ranges::any_of(name, [](char c) { return c >= 'a' && c <= 'z'; });
  const bool like_macro = (name.size() > 2 && !has_lower_case) || name.starts_with("M_");
  const bool like_type = name.ends_with("_t") && (name.starts_with("int") || name.starts_with("uint") ||
                                                  name.starts_with("char") || name == "wchar_t");
  return !starts_badly(name) && !like_macro && !like_type &&
         taken_words.find(" " + name + " ") == std::string_view::npos;
}

}  // namespace

std::string_view c_type(DType type) {
  constexpr auto names = std::to_array<std::string_view>({"bool", "int8_t", "uint8_t", "int16_t", "uint16_t",
                                                          "int32_t", "uint32_t", "int64_t", "uint64_t",
                                                          "uint16_t", "uint16_t", "float", "double"});
  static_assert(names.size() == static_cast<std::size_t>(f64) + 1);
  return names.at(static_cast<std::size_t>(type));
}

std::string c_number(Scalar value) {
  const DType type = value.type();
  const bool is_wide = size_of(type) == 8;
  if (type == boolean) return value.to_string();
  if (is_float(type)) return fmt::format("{:#x}u{}", value.bits(), is_wide ? "ll" : "");
  if (!is_signed(type)) return value.to_string() + (is_wide ? "ull" : "u");
  const char* suffix = is_wide ? "ll" : "";
  if (value.to_int() >= 0) return value.to_string() + suffix;
  // The least integer has no literal.
  if (value.bits() << 1 == (is_wide ? 0 : std::uint64_t{1} << 32))
    return fmt::format("({}{} - 1)", value.to_int() + 1, suffix);
  return fmt::format("({}{})", value.to_int(), suffix);
}

std::string c_string(std::string_view text) {
  constexpr std::size_t half = 2000;  // C99 promises strings of 4,095 characters.
  std::string kept(text);
  if (kept.size() > 2 * half + 3) {
    const auto character_at = [&](std::size_t at) {
      for (int back = 0; back < 3 && (static_cast<unsigned char>(kept[at]) & 0xc0U) == 0x80; ++back) --at;
      return at;
    };
    kept = kept.substr(0, character_at(half)) + "..." + kept.substr(character_at(kept.size() - half));
  }
  std::string result = "\"";
  for (const char c : kept) {
    const auto byte = static_cast<unsigned char>(c);
    if (c == '\n') {
      result += "\\n";
    } else if (byte < 0x20 || byte >= 0x7f) {
      result += fmt::format("\\{:03o}", byte);
    } else {
      // Two question marks could start a trigraph.
      if (c == '"' || c == '\\' || c == '?') result += '\\';
      result += c;
    }
  }
  return result + "\"";
}

std::vector<std::string> c_spellings(std::vector<std::string> names) {
  std::set<std::string> taken(names.begin(), names.end());
  for (std::string& name : names) {
    if (ir::is_identifier(name)) continue;
    std::ranges::replace_if(name, std::not_fn(ir::continues_name), '_');
    const std::string stem = name + "_";
    for (int serial = 2; !taken.insert(name).second; ++serial) name = stem + std::to_string(serial);
  }
  return names;
}

std::vector<std::string> c_members(const std::vector<std::string>& names) {
  std::set<std::string> taken(names.begin(), names.end());
  std::vector<std::string> members;
  for (const std::string& name : names) {
    members.push_back(name);
    if (is_usable(name)) continue;
    const std::string stem = starts_badly(name) ? "m" + name : name + "_";
    members.back() = stem;
    for (int serial = 2; !taken.insert(members.back()).second; ++serial)
      members.back() = stem + std::to_string(serial);
  }
  return members;
}

std::pair<std::string, std::string> c_macro_guards(const std::vector<std::string>& names) {
  // How those macros of C and POSIX start that have lower case and take no arguments.
  constexpr auto starts = std::to_array<std::string_view>(
      {"L_",     "P_",       "PRI",      "SCN",        "SYS_",    "d_fileno", "h_addr",         "h_errno",
       "ifa_",   "ifc_",     "ifr_",     "msg_cbytes", "s6_addr", "sa_",      "sched_priority", "si_",
       "sigev_", "st_atime", "st_ctime", "st_mtime"});
  std::pair<std::string, std::string> guards;
  for (const std::string& name : std::set(names.begin(), names.end())) {
    if (!is_usable(name) ||
        std::ranges::none_of(starts, [&](std::string_view start) { return name.starts_with(start); }))
      continue;
    std::string other = name + "_";
    while (std::ranges::count(names, other) > 0) other += "_";
    guards.first += fmt::format(
        "\n#pragma push_macro(\"{0}\")\n#ifdef {0}\n#undef {0}\n#define {0} {1}\n#endif\n", name, other);
    guards.second += fmt::format("#pragma pop_macro(\"{}\")\n", name);
  }
  return guards;
}

std::string c_list(const std::vector<std::string>& elements) {
  constexpr std::size_t width = 110;
  std::string text = "{";
  std::size_t used = width;
  for (const std::string& element : elements) {
    const bool wraps = used + element.size() + 2 > width;
    text += (wraps ? "\n    " : " ") + element + ",";
    used = (wraps ? 4 : used + 1) + element.size() + 1;
  }
  return text + "\n  }";
}

std::string c_list(const std::vector<std::uint32_t>& numbers) {
  std::vector<std::string> elements;
  elements.reserve(numbers.size());
  for (const std::uint32_t number : numbers) elements.push_back(std::to_string(number));
  return c_list(elements);
}

std::string NumberPool::pointer_to(const std::vector<std::uint32_t>& list) {
  if (list.empty()) return "0";
  const auto [at, is_new] = starts_.try_emplace(list, all_.size());
  if (is_new) all_.insert(all_.end(), list.begin(), list.end());
  return fmt::format("numbers + {}", at->second);
}

std::string NumberPool::declaration() const {
  return all_.empty() ? "" : fmt::format("  static const uint32_t numbers[] = {};\n", c_list(all_));
}

}  // namespace kiln::exporting
