#pragma once

// The mistakes that people make in kernels, made on purpose.

#include <array>
#include <cstddef>
#include <cstdint>
#include <string_view>

#include <kiln/program.h>

namespace kiln::test {

enum class Mutation : std::uint8_t {
  drop_barrier,
  guard_barrier,  ///< Only invocation 0 reaches it.
  drop_guard,     ///< Of an `if`, a `?:`, an `&&`, or an early exit.
  drop_write,     ///< A buffer's fill, or an assignment.
  shift_index,    ///< By one, up or down.
  plain_atomic,
};

inline constexpr std::array<std::string_view, 6> mutation_names = {"drop a barrier", "guard a barrier",
                                                                   "drop a guard",   "drop a write",
                                                                   "shift an index", "make an atomic plain"};

/// In how many ways the program can have this mistake.
std::size_t count_mutants(const Program& program, Mutation mutation);

/// One of those. It is printed and parsed, so its text is what its locations speak of.
Program make_mutant(const Program& program, Mutation mutation, std::size_t number);

}  // namespace kiln::test
