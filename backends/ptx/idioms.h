#pragma once

// Groups of lowered statements for which PTX has one instruction.

#include <array>
#include <optional>
#include <span>
#include <unordered_map>

#include "ir/core/module.h"

namespace kiln::ptx {

/// The value of each `let`.
using Definitions = std::unordered_map<const ir::Symbol*, ir::Expr>;

/// The constant of `local_index ^ constant`, which spares a register for each step of a reduction; or null.
ir::Expr flipped_bits(const ir::Expr& source, const Definitions& definitions, const ir::Kernel& kernel);

/// The two f32 atoms that `word` holds once they are rounded to f16 or bf16, the lower first.
std::optional<std::array<ir::Expr, 2>> rounded_pair(const ir::Expr& word, DType half,
                                                    const Definitions& definitions);

/// A vector load, and a vector store of just what it gave.
struct Copy {
  std::span<const ir::Stmt> loads, stores;
};
/// The one that `stmts` start with, if it moves enough for `cp.async`.
std::optional<Copy> copy_at(std::span<const ir::Stmt> stmts);
/// The one that ends the first block of `branch`, after nothing but arithmetic, if the `else` stores zeros
/// instead.
std::optional<Copy> zero_filled_copy(const ir::Stmt& branch);

}  // namespace kiln::ptx
