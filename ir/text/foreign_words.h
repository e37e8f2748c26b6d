#pragma once

// What to write in place of a word of CUDA, GLSL, C or Python. A guess by spelling would mislead: `float` is
// nearest to `floor`, and `tan` to `tanh`.

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace kiln::ir {

/// Where an unknown word stands.
enum class WordRole : std::uint8_t { value, type, function, statement };

/// A `Fix:` sentence, if the word is known from another language.
std::optional<std::string> foreign_advice(std::string_view word, WordRole role);

}  // namespace kiln::ir
