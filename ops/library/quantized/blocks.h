#pragma once

// GGUF's quantised formats. Each is read as runs of 32 weights, though the K formats store eight runs as one
// block.

#include <array>
#include <optional>
#include <string>
#include <vector>

#include <kiln/op.h>

namespace kiln::ops::quantized {

inline constexpr std::int64_t run_size = 32;
inline constexpr std::int64_t half = run_size / 2;

/// Weights `i` and `i + 16` of a run.
struct Pair {
  std::array<Expr, 2> levels;
  Expr scale;
  std::optional<Expr> offset = {};
  std::optional<Expr> second_scale = {};  ///< If the second has its own.

  Expr weight(std::size_t which) const;
};

struct Format;
std::vector<std::string> format_names();

/// An input's rows of blocks, in the call's `format`, which have been checked.
class Blocks {
 public:
  Blocks(const OpCall& call, const std::string& name);

  const Expr& rows() const { return bytes_.shape()[0]; }
  const Expr& blocks() const { return bytes_.shape()[1]; }
  std::int64_t runs_per_block() const;
  Expr runs() const { return runs_per_block() == 1 ? blocks() : blocks() * runs_per_block(); }
  Expr width() const { return runs() * run_size; }

  Pair pair(const Expr& row, const Expr& block, const Expr& run, const Expr& i) const;
  /// `run` counts along the whole row.
  Pair pair(const Expr& row, const Expr& run, const Expr& i) const;
  /// [rows, width]
  View weights() const;

 private:
  const Format* format_;
  View bytes_;
};

}  // namespace kiln::ops::quantized
